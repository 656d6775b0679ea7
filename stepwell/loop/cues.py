"""A prompt's last words: what to do next. Part of the prompt's version.

If the state has the last word, a small model only copies it out. It follows a short order, and not
one that hangs on an "if", so it is the prompt's rules that say when to pass a cue over.
"""

from collections.abc import Sequence
from itertools import takewhile

from stepwell.loop.context import observations
from stepwell.schemas import events as ev
from stepwell.schemas.calls import Observation
from stepwell.schemas.spec import AgentSpec
from stepwell.schemas.state import State

Turn = Sequence[ev.Entry]
"""What has happened since the user last spoke."""


def turn_of(entries: Sequence[ev.Entry]) -> Turn:
    return list(takewhile(lambda entry: not isinstance(entry, ev.Said), reversed(entries)))[::-1]


def replies_sent_back(turn: Turn) -> int:
    """How many replies in a row, up to the latest, were words that the runtime did not take."""
    replies = (entry for entry in reversed(turn) if isinstance(entry, ev.Decided))
    return len(list(takewhile(lambda reply: not reply.calls, replies)))


def due(
    spec: AgentSpec, state: State, seen: list[Observation], turn: Turn, *, whole: bool
) -> str | None:
    """A tool without which no answer can pass. None after a setback, which may rule it out."""
    if _wrapping_up(turn):
        return None
    if spec.plan and (state.replan or not state.plan):
        return "update_plan"
    if seen and (seen[-1].status not in ("ok", "noted", "held") or seen[-1].note):
        return None
    names = [step.tool for step in state.plan if step.status == "todo" and step.tool]
    if whole:
        names += [n for n in spec.required if not any(s.tool == n and s.is_evidence for s in seen)]
    return tool.alias if names and (tool := spec.tool(names[0])) else None


def cue(spec: AgentSpec, due: str | None, turn: Turn) -> str:
    if due:
        return f"You cannot answer yet. Call {due} now."
    if _wrapping_up(turn) or all(tool.risk == "control" or tool.archive for tool in spec.tools):
        return "Call final_answer now." if spec.typed else "Answer the user now."
    if not any(isinstance(entry, ev.Decided) for entry in turn):
        return "Do what the user has just asked. Call the tool for it now."
    if alias := _missed(turn) or _too_early(spec, turn):
        return (
            f"Your call to {alias} did not run. "
            "Unless the results rule it out, reply with that call alone, and no other words."
        )
    if spec.typed:
        return (
            "Reply with a tool call alone, and no other words. "
            "If the task is done, call final_answer."
        )
    seen = observations(turn)
    if seen and seen[-1].status == "denied":
        return (
            "That was denied. If it says what to do, do that. If not, tell the user why, briefly."
        )
    if seen and seen[-1].status == "ok" and (tool := _write(spec, seen[-1])):
        return f"The call to {tool} is done. Unless something else is left, answer the user now."
    return "If the user's request needs another tool call, make it now. If not, answer the user."


def _wrapping_up(turn: Turn) -> bool:
    return any(isinstance(entry, ev.Told) and entry.about == "budget" for entry in turn)


def _missed(turn: Turn) -> str | None:
    return turn[-1].missed_call if isinstance(turn[-1], ev.Told) else None


def _too_early(spec: AgentSpec, turn: Turn) -> str | None:
    """The turn's one write, if it did not run and the latest reply has brought new results."""
    writes = [seen for seen in observations(turn) if _write(spec, seen)]
    if len(writes) != 1 or writes[0].status not in ("held", "denied"):
        return None
    *earlier, latest = [entry for entry in turn if isinstance(entry, ev.Decided)]
    asked_by = latest if writes[0].status == "held" else earlier[-1] if earlier else None
    read = {call.id for call in latest.calls} & {s.id for s in observations(turn) if s.is_evidence}
    recent = asked_by and any(call.id == writes[0].id for call in asked_by.calls)
    return _write(spec, writes[0]) if read and recent else None


def _write(spec: AgentSpec, seen: Observation) -> str | None:
    tool = spec.tool(seen.tool)
    return tool.alias if tool and tool.writes else None
