"""How the rest of Stepwell reads what users declare. No other package touches their private members.

The members are private so that an editor offers users only what they may rely on.
"""

from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from typing import Any

from stepwell.agents.agent import Agent, AgentTool
from stepwell.agents.context import Context, Statements
from stepwell.agents.model import Model
from stepwell.agents.tools import Tool, ToolSource
from stepwell.agents.verdicts import Review
from stepwell.agents.webhook import Webhook
from stepwell.masking import Masker
from stepwell.schemas.reviews import Rule


def masker_of(agent: Agent) -> Masker:
    return agent._masker


def required_tools(agent: Agent) -> list[str]:
    return agent._required


def shows_drafts(agent: Agent) -> bool:
    """A guardrail judges a whole answer, and could not take back what had been streamed."""
    return agent.stream and not any(each.on == "answer" for each in agent.guardrails)


def tool_sources(agent: Agent) -> list[ToolSource]:
    return agent._sources


def open_source(source: ToolSource) -> AbstractAsyncContextManager[list[Tool[..., Any]]]:
    return source._open()


def with_tools(agent: Agent, found: Sequence[Tool[..., Any]]) -> Agent:
    """A copy that has these tools in place of its sources."""
    return agent._with_tools(found)


def sub_agent_of(tool: Tool[..., Any]) -> Agent | None:
    return tool.agent if isinstance(tool, AgentTool) else None


def agents_named_by(agent: Agent) -> list[Agent]:
    """Its sub-agents, and those that it was given to hand off to."""
    below = filter(None, map(sub_agent_of, agent.tools.values()))
    return [*below, *(each for each in agent.handoffs if isinstance(each, Agent))]


def undos_of(agent: Agent) -> dict[str, Tool[..., Any]]:
    """By the name of the write."""
    return agent._undos


def require_secrets(agent: Agent) -> None:
    """Raises ValueError if one of the agent's webhooks has no secret."""
    for notifier in agent.notifiers:
        if isinstance(notifier, Webhook):
            notifier._secret()


def idle_timeout_of(model: Model) -> float:
    return model._longest_silence


def rule_of(review: Review) -> Rule:
    return review._rule


def statements_of(ctx: Context[Any]) -> Statements:
    return ctx._said


def archive_in(ctx: Context[Any]) -> object:
    return ctx._archive
