"""Brings a run's atomic groups level with what it did before it was reset.

A write that it had undone stays undone. A write of a group, or an undo, that was in flight is
settled before the run builds on it or ends.
"""

from collections.abc import Iterator

from stepwell.loop import atomic
from stepwell.loop.rules import held_writes, resets, runtime_calls, tool_calls, undo
from stepwell.schemas import events as ev
from stepwell.schemas.calls import Unsettled
from stepwell.schemas.run import OpenCall, RunState
from stepwell.schemas.undo import GroupWrite

NOT_RUN = "This call was not run. Before this run was set back, it had begun to undo writes that go with it."
UNDONE = "The write was undone before this run was set back."
IN_DOUBT = "It was under way when this run was set back, and has to be settled."


def undone_before(run: RunState) -> list[str]:
    """The keys of the writes that the run takes to stand, though it had undone them."""
    found = run.ledger.before_reset
    keys = (found and found.undone) or ()
    return [write.key for write in run.ledger.group_writes or () if write.key in keys]


def record_undone(run: RunState) -> Iterator[ev.Event]:
    yield from hold_calls(run)
    for key in reversed(undone_before(run)):
        for call in [c for c in run.calls if c.undoes and c.undoes.key == key]:
            if held_writes.has_not_begun(run, call):
                yield from tool_calls.abandon(run, call, UNDONE)
        for review in [each for each in run.reviews if each.undoes == key]:
            yield ev.ReviewClosed(review_id=review.id, closure="abandoned", comment=UNDONE)
        yield from undo.undone(run, key, "before the reset")


def _undos_in_flight(run: RunState) -> dict[str, str]:
    return (run.ledger.before_reset and run.ledger.before_reset.undoing) or {}


def being_undone(run: RunState) -> list[GroupWrite]:
    """The writes whose undo was in flight at the reset, and is yet to be settled."""
    undos = _undos_in_flight(run)
    keys = {undos.get(write.key) for write in resets.in_doubt(run)}
    keys |= {call.undoes.key for call in run.calls if call.undoes and undos}
    return [write for write in run.ledger.group_writes or () if write.key in keys]


def to_settle(run: RunState) -> list[Unsettled]:
    undos = _undos_in_flight(run)
    own = (write for write in resets.in_doubt(run) if write.run_id == run.run_id)
    found = [w for w in own if w.key in undos or atomic.is_grouped(run.spec, w.tool)]
    return [] if run.recovery else found


def _not_begun(run: RunState) -> list[OpenCall]:
    grouped = (c for c in run.calls if atomic.is_grouped(run.spec, c.call.tool) and not c.issued)
    return [call for call in grouped if held_writes.has_not_begun(run, call)]


def must_hold_calls(run: RunState) -> bool:
    """Whether a call might build on a write whose undo is in flight."""
    return any(w.key in _undos_in_flight(run) for w in to_settle(run)) and bool(_not_begun(run))


def hold_calls(run: RunState) -> Iterator[ev.Event]:
    for call in _not_begun(run):
        yield from tool_calls.abandon(run, call, NOT_RUN)


def adopt(run: RunState) -> Iterator[ev.Event]:
    """Call it while no call is open."""
    write = to_settle(run)[0]
    yield from runtime_calls.adopt(run, write, IN_DOUBT, _undos_in_flight(run).get(write.key))
