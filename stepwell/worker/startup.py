"""Makes agents ready to serve: their models, tools, dependencies and specifications."""

import inspect
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager, AsyncExitStack
from functools import partial
from typing import Any

from stepwell.activities import agent_spec
from stepwell.activities.runtime import ServedAgent
from stepwell.agents import internal
from stepwell.agents.agent import Agent
from stepwell.agents.tools import Tool, ToolSource
from stepwell.models.endpoints import Endpoints
from stepwell.schemas.spec import Tuning


async def prepare_agents(
    agents: Sequence[Agent], deps: Any, tuning: Tuning, stack: AsyncExitStack
) -> dict[str, ServedAgent]:
    """Prepare the agents and their sub-agents. What is opened for them closes with the stack."""
    endpoints = Endpoints()
    stack.push_async_callback(endpoints.close)
    served, opened = {}, dict[int, Any]()
    discovered: dict[ToolSource, list[Tool[..., Any]]] = {}
    for declared in with_sub_agents(agents):
        agent = await with_discovered_tools(declared, discovered, stack)
        own = [endpoints.open(model, agent.name) for model in agent.models]
        side = endpoints.open(agent.side_model, agent.name) if agent.side_model else None
        spec = agent_spec.spec_of(
            agent, [each.spec for each in own], side.spec if side else None, tuning
        )
        internal.require_secrets(agent)
        source = agent.deps if deps is None else deps
        if id(source) not in opened:
            opened[id(source)] = await open_deps(source, stack)
        served[agent.name] = ServedAgent(
            agent,
            spec,
            agent_spec.tools_of(agent),
            own,
            side,
            opened[id(source)],
            endpoint_pool=endpoints,
        )
    agent_spec.check_sub_agents({name: each.spec for name, each in served.items()})
    for tool in (tool for each in served.values() for tool in each.spec.tools):
        if tool.handoff in served:
            served[tool.handoff].takes_handoffs = True
    return served


def with_sub_agents(agents: Sequence[Agent]) -> list[Agent]:
    """The agents, and all that they call or hand off to. A listed one replaces its namesake."""
    found = list(agents)
    for agent in found:
        for below in internal.agents_named_by(agent):
            other = next((each for each in found if each.name == below.name), None)
            if other is None:
                found.append(below)
            elif other is not below and other not in agents:
                raise ValueError(f"Two different sub-agents are named {other.name}.")
    return found


async def with_discovered_tools(
    agent: Agent, discovered: dict[ToolSource, list[Tool[..., Any]]], stack: AsyncExitStack
) -> Agent:
    """The agent with its MCP servers' tools. Agents that list one source share a connection to it."""
    for source in internal.tool_sources(agent):
        if source not in discovered:
            discovered[source] = await stack.enter_async_context(internal.open_source(source))
    return internal.with_tools(
        agent, [tool for source in internal.tool_sources(agent) for tool in discovered[source]]
    )


async def open_deps(source: Any, stack: AsyncExitStack) -> Any:
    """The value of `deps`: a function is called as a factory, and anything else is used as it is."""
    if not (inspect.isroutine(source) or isinstance(source, partial)):
        return source
    made = source()
    if isinstance(made, AbstractAsyncContextManager):
        return await stack.enter_async_context(made)
    if isinstance(made, AbstractContextManager):
        return stack.enter_context(made)
    return await made if inspect.isawaitable(made) else made
