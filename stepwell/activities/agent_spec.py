"""Builds the `AgentSpec`: an agent as the data that a run pins."""

import inspect
from typing import Any

from stepwell.activities.tools import archive, memory
from stepwell.agents import internal
from stepwell.agents.agent import Agent, handoff_tool, name_of_target
from stepwell.agents.schema import plain_schema, short_schema
from stepwell.agents.tools import Tool
from stepwell.agents.undo import UndoFunction, needs_result, takes_result
from stepwell.agents.verdicts import Review
from stepwell.loop.ids import digest
from stepwell.loop.rules.budgets import unpriced
from stepwell.loop.rules.builtin_tools import BUILTIN_TOOLS, OPTIONAL_TOOLS, HandOff
from stepwell.loop.rules.reviews import outcome_rules
from stepwell.schemas import limits
from stepwell.schemas.base import clean
from stepwell.schemas.spec import (
    HUMAN,
    PROMPT_VERSION,
    RULES_VERSION,
    AgentSpec,
    ModelSpec,
    ToolSpec,
    Tuning,
    alias_of,
)
from stepwell.schemas.undo import UndoSpec


def tools_of(agent: Agent) -> dict[str, Tool[..., Any]]:
    added = [*archive.TOOLS, *(memory.TOOLS if agent.memory else ())]
    added += internal.undos_of(agent).values()
    return agent.tools | {tool.name: tool for tool in added}


def spec_of(
    agent: Agent, models: list[ModelSpec], side_model: ModelSpec | None, tuning: Tuning
) -> AgentSpec:
    """Raises ValueError if it is too large, or its budget cannot be kept."""
    tools = tools_of(agent)
    aliases = _aliases([*tools, *BUILTIN_TOOLS, *map(handoff_tool, agent.handoffs)])
    offered = {
        "give_up": True,
        "ask_user": agent.ask_user,
        "update_plan": agent.plan,
        "final_answer": agent.output is not None,
        "wait": agent.wait is not None,
        "withdraw": agent.reply_while_waiting,
    }
    spec = AgentSpec(
        name=agent.name,
        instructions=clean(agent.instructions) if isinstance(agent.instructions, str) else "",
        tools=[_tool(agent, tool, aliases[name]) for name, tool in tools.items()]
        + [_control(agent, name) for name, wanted in offered.items() if wanted]
        + [_handoff(each, aliases[handoff_tool(each)]) for each in agent.handoffs],
        models=models,
        side_model=side_model,
        stream=internal.shows_drafts(agent),
        budget=agent.budget,
        intake=agent.intake,
        plan=agent.plan,
        reflect=agent.reflect,
        hold_writes=agent.hold_writes,
        typed=agent.output is not None,
        required=internal.required_tools(agent),
        answer_attempts=agent.answer_attempts,
        notifiers=len(agent.notifiers),
        tuning=tuning,
        prompt_version=PROMPT_VERSION,
        rules_version=RULES_VERSION,
        wait=agent.wait,
        atomic=agent.atomic or None,
        reply_while_waiting=agent.reply_while_waiting or None,
    )
    if (size := len(spec.to_bytes())) > limits.SPEC_BYTES:
        raise ValueError(
            f"The instructions and tool schemas of agent {agent.name} take {size:,} bytes, over "
            f"the limit of {limits.SPEC_BYTES // limits.MB} MB. Move reference text into a tool."
        )
    if problem := unpriced(spec, spec.budget):
        raise ValueError(problem)
    return spec


def check_sub_agents(specs: dict[str, AgentSpec]) -> None:
    """A sub-agent, or one that is handed a run, spends from its budget, and so may need prices."""
    for spec in specs.values():
        if absent := [name for name in _named_by(spec) if name not in specs]:
            raise ValueError(
                f"Agent {spec.name} hands off to {absent[0]!r}, which this worker does not serve. "
                'Add it to the worker. A person is "human".'
            )
    for spec in specs.values():
        below = [spec.name]
        for name in below:
            below += [each for each in _named_by(specs[name]) if each not in below]
            if problem := unpriced(specs[name], spec.budget):
                raise ValueError(problem)


def _named_by(spec: AgentSpec) -> list[str]:
    return [name for t in spec.tools if (name := t.agent or t.handoff) and t.handoff != HUMAN]


def _aliases(names: list[str]) -> dict[str, str]:
    """A name that providers accept stays as it is. Others that would collide get a suffix."""
    aliases = {name: name for name in names if alias_of(name) == name}
    taken = set(aliases)
    for name in names:
        if name not in aliases:
            alias = alias_of(name)
            if alias in taken or not any(letter.isalnum() for letter in alias):
                alias = f"{alias[:55]}_{digest(name, length=8)}"
            aliases[name] = alias
            taken.add(alias)
    return aliases


def _tool(agent: Agent, tool: Tool[..., Any], alias: str) -> ToolSpec:
    schema, own, undos = tool.signature.schema, tool in archive.TOOLS, internal.undos_of(agent)
    only_an_undo = tool.name not in agent.tools and tool in undos.values()
    return ToolSpec(
        name=tool.name,
        alias=alias,
        description=clean(tool.signature.description),
        parameters=short_schema(schema) if own else schema,
        risk=tool.risk,
        timeout=tool.timeout,
        attempts=tool.attempts,
        inline=tool.inline,
        idempotent=tool.idempotent,
        repeatable=tool.repeatable,
        settles=tool.settles,
        agent=below.name if (below := internal.sub_agent_of(tool)) else None,
        archive=own,
        hidden=only_an_undo or None,
        statement=tool.statement,
        undo=_undo(tool, undos[tool.name]) if tool.name in undos else None,
    )


def _undo(write: Tool[..., Any], undo: Tool[..., Any]) -> UndoSpec:
    names = [name for name in write.signature.names if name in undo.signature.names]
    spec = UndoSpec(tool=undo.name, takes=names, needs_result=needs_result(undo) or None)
    if takes_result(undo):
        spec.result = "beside" if isinstance(undo, UndoFunction) else "argument"
    reviews = [each for each in (undo.review, write.review) if isinstance(each, Review)]
    spec.rules = outcome_rules([*map(internal.rule_of, reviews)])[:1] or None
    return spec


def _handoff(target: Agent | str, alias: str) -> ToolSpec:
    name, about = name_of_target(target), target.description if isinstance(target, Agent) else None
    to = "a person" if name == HUMAN else f"agent {name}"
    return ToolSpec(
        name=handoff_tool(target),
        alias=alias,
        description=clean(
            f"Pass the conversation to {to}, who then answers. {about or ''}".strip()
        ),
        parameters=short_schema(plain_schema(HandOff.model_json_schema())),
        risk="control",
        handoff=name,
    )


def _control(agent: Agent, name: str) -> ToolSpec:
    arguments = (BUILTIN_TOOLS | OPTIONAL_TOOLS)[name]
    description, schema = inspect.getdoc(arguments) or "", arguments.model_json_schema()
    if name == "wait":
        description += f" At most {agent.wait:.0f} seconds in all."
    del schema["description"]
    if name == "final_answer" and agent.output:
        output = agent.output.json_schema()
        schema["$defs"] = output.pop("$defs", {})
        schema["properties"]["output"] = output
    else:
        schema = short_schema(plain_schema(schema))
    return ToolSpec(
        name=name,
        alias=name,
        description=description,
        parameters=plain_schema(schema),
        risk="control",
    )
