"""Compaction: what leaves a context that has outgrown the model's window.

Compaction is rare and large, since each one costs the provider's prompt cache. Whole groups go
(a reply with its observations), and the instructions, the task and the state always stay.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import assert_never

from stepwell.loop import context
from stepwell.loop.rules.describe import describe
from stepwell.loop.state import short_form
from stepwell.schemas import events as ev
from stepwell.schemas import limits
from stepwell.schemas.base import clip
from stepwell.schemas.calls import Call
from stepwell.schemas.run import RunState

REPLY_TOKENS = 16_000
KEPT_SHARE = 0.35
CONCLUSIONS_SHARE = 0.12
CONCLUSIONS_TOKENS = 8000
AFTER_OVERFLOW = 0.7
SHORTEST_CLIP = 200
AROUND_A_CLIP = 60
SHORTENED = "(Earlier steps were shortened.)"


@dataclass(frozen=True)
class Cut:
    """How many of the latest entries a compaction keeps, and how short it cuts their results."""

    keep: int
    clip: int | None
    room: int
    """Tokens for the conclusions."""
    window: int | None = None

    @property
    def wants_summary(self) -> bool:
        """Not where there is hardly room for one, nor where only long results are cut."""
        return self.room >= 100 and self.clip is None


def _size(run: RunState) -> int:
    return run.context_tokens + context.count_tokens(short_form(run.state))


def _capacity(run: RunState) -> int:
    """In our own tokens, with room left for the reply."""
    window = run.spec.models[0].context_tokens
    usable = int((window - min(window // 4, REPLY_TOKENS)) / run.scale)
    return min(usable, run.window or usable, limits.CONTEXT_BYTES // context.BYTES_PER_TOKEN)


def due(run: RunState) -> Cut | None:
    """The cut to make before the next model call, if the context is too large."""
    return _cut(run, _capacity(run), None) if is_full(run) else None


def is_full(run: RunState) -> bool:
    return _size(run) > _capacity(run) or len(run.context) > limits.CONTEXT_ENTRIES


def after_overflow(run: RunState) -> Cut | None:
    """The cut to make after the provider refused a prompt. It assumes a smaller window."""
    capacity = int(min(_capacity(run), _size(run)) * AFTER_OVERFLOW)
    return _cut(run, capacity, capacity)


def _cut(run: RunState, capacity: int, window: int | None) -> Cut | None:
    """None if no cut would help."""
    entries = run.context
    task = context.task_of(entries)
    fixed = context.tokens_of(entries[0]) + (context.tokens_of(task) if task else 0)
    free = max(capacity - fixed - (_size(run) - run.context_tokens), 0)
    room = min(int(free * CONCLUSIONS_SHARE), CONCLUSIONS_TOKENS)
    keep, length = fitting(entries, int(free * KEPT_SHARE), free - room)
    before = [entry for entry in entries[1:] if not isinstance(entry, ev.Recap | ev.StateChanged)]
    after = context.shortened(entries, keep, length)
    saved = sum(map(context.tokens_of, before)) - sum(map(context.tokens_of, after))
    helps = saved > 0 or len(entries) > limits.CONTEXT_ENTRIES
    return Cut(keep, length, room, window) if helps else None


def fitting(entries: Sequence[ev.Entry], wanted: int, most: int) -> tuple[int, int | None]:
    """How many of the latest entries fit in `wanted` tokens, and how short their results must be.

    The latest group stays if it fits in `most`, with its results cut if need be.
    """
    keep = tokens = 0
    for count, entry in enumerate(reversed(entries), 1):
        tokens += context.tokens_of(entry)
        if not isinstance(entry, ev.Decided | ev.Said):
            continue
        if keep and (tokens > wanted or count > limits.CONTEXT_ENTRIES // 2):
            break
        keep = count
        if tokens > most and isinstance(entry, ev.Decided):
            return _clip_to_fit(entries[-count:], most)
    return keep, None


def _clip_to_fit(group: Sequence[ev.Entry], most: int) -> tuple[int, int | None]:
    results = [entry for entry in group if isinstance(entry, ev.Observed)]
    rest = sum(context.tokens_of(entry) for entry in group if not isinstance(entry, ev.Observed))
    each = ((most - rest) // max(len(results), 1) - AROUND_A_CLIP) * context.BYTES_PER_TOKEN
    return (len(group), each) if each >= SHORTEST_CLIP else (0, None)


def conclusions(entries: Sequence[ev.Entry], keep: int, room: int) -> str:
    """A summary made without a model: one line for each of the latest entries that leave."""
    task = context.task_of(entries)
    lines: list[str] = []
    for entry in reversed(entries[: len(entries) - keep]):
        for line in reversed([] if entry is task else _lines(entry)):
            room -= context.count_tokens(line) + 1
            if room < 0:
                return "\n".join([SHORTENED, *reversed(lines)])
            lines.append(line)
    return "\n".join([SHORTENED, *reversed(lines)])


def _lines(entry: ev.Entry) -> list[str]:
    match entry:
        case ev.Observed(observation=seen) if seen.status not in ("held", "noted"):
            call = describe(Call(tool=seen.tool, arguments=seen.arguments), 60)
            mark = "untrusted" if seen.untrusted else seen.status
            return [f"[{seen.id}] {call} {mark}: {_one_line(seen.text, 100)}"]
        case ev.Said():
            return [
                f"{'(Imported) ' * bool(entry.imported)}The user said: {_one_line(entry.text, 400)}"
            ]
        case ev.Decided(calls=[], text=str(text)):
            return [f"{'(Imported) ' * bool(entry.imported)}You said: {_one_line(text, 200)}"]
        case ev.Recap():
            return [line for line in entry.conclusions.splitlines() if line != SHORTENED]
        case (
            ev.Observed()
            | ev.Decided()
            | ev.Started()
            | ev.Told()
            | ev.StateChanged()
            | ev.UnknownEvent()
        ):
            return []
        case _:
            assert_never(entry)


def _one_line(text: str, length: int) -> str:
    return clip(" ".join(text[: length * 2].split()), length)


def compacted(run: RunState, cut: Cut, summary: str | None) -> ev.Compacted:
    if summary and context.count_tokens(summary) <= cut.room:
        text = f"{SHORTENED}\n{summary}"
    else:
        text = conclusions(run.context, cut.keep, cut.room)
    return ev.Compacted(keep=cut.keep, clip=cut.clip, conclusions=text, window=cut.window)
