"""Hints: a line on what to do next, for a model that has shown that it needs one.

The wording is that of version 1's cues, which were tuned on a 3B model.
"""

from collections.abc import Sequence
from itertools import pairwise

from stepwell.loop.context import observations
from stepwell.loop.state import short_form
from stepwell.prompts import parts
from stepwell.prompts.v1 import cues
from stepwell.schemas import events as ev
from stepwell.schemas.base import loads
from stepwell.schemas.spec import ToolSpec
from stepwell.schemas.state import State


def needed(entries: Sequence[ev.Entry], state: State) -> bool:
    """Whether to hint: a reply was sent back, or a call was invalid or too early.

    An agent with no state gets no other notes, so it is hinted only when its reply is sent back.
    """
    if cues.replies_sent_back(entries):
        return True
    return bool(short_form(state)) and _missed(entries)


def just_missed(entries: Sequence[ev.Entry]) -> bool:
    last = next((n for n in reversed(range(len(entries))) if entries[n].type == "decided"), None)
    return last is not None and _missed(entries[last:])


def _missed(entries: Sequence[ev.Entry]) -> bool:
    return any(seen.status in ("invalid", "held") for seen in observations(entries)) or any(
        isinstance(reply, ev.Decided) and not reply.calls and isinstance(after, ev.Told)
        for reply, after in pairwise(entries)
    )


def due(entries: Sequence[ev.Entry], state: State) -> str | None:
    """The read or plan without which no answer can pass."""
    spec = parts.spec_of(entries)
    alias = cues.due(spec, state, entries, whole=not parts.some_results_hidden(entries))
    return None if any(tool.hidden and tool.alias == alias for tool in spec.tools) else alias


def called_in_text(entries: Sequence[ev.Entry]) -> ToolSpec | None:
    """The tool whose call was the whole of the latest reply. Shown that reply, a small model repeats it."""
    reply, told = entries[-2:] if len(entries) > 1 else (None, None)
    if not (isinstance(reply, ev.Decided) and isinstance(told, ev.Told) and told.missed_call):
        return None
    try:
        alone = isinstance(loads(reply.text or ""), dict)
    except ValueError:
        return None
    tools = (tool for tool in parts.spec_of(entries).tools if tool.alias == told.missed_call)
    return next(tools) if alone else None


def hint(entries: Sequence[ev.Entry], due: str | None) -> str:
    cue = cues.cue(parts.spec_of(entries), due, entries)
    if cues.replies_sent_back(entries) and "If not, answer the user" in cue:
        # The answer that was sent back stays in the prompt, where a small model copies it.
        mend = "If not, leave out what was wrong with it, and answer the user"
        return f"Do not repeat that answer. {cue.replace('If not, answer the user', mend)}"
    return cue
