"""What a deadline, and a signal, do to each kind of wait. Decisions are in `decisions.py`."""

from collections.abc import Callable, Iterator
from datetime import datetime

from stepwell.loop.rules import callbacks, decisions, store_sync, sub_agents, timers
from stepwell.loop.waits import deadlines
from stepwell.schemas import events as ev
from stepwell.schemas.base import Json
from stepwell.schemas.jobs import CHILD_SIGNAL, RECHECK_SIGNAL
from stepwell.schemas.run import RunState

DeadlineRule = Callable[[RunState, str, datetime], Iterator[ev.Event]]

DEADLINE_RULES: dict[str, DeadlineRule] = {
    "review": decisions.review_deadline_passed,
    "callback": callbacks.expired,
    "timer": timers.elapsed,
}
"""By kind of wait. A kind that has no rule here simply expires."""

SIGNAL_RULES: dict[str, Callable[[RunState, Json], list[ev.Event]]] = {
    CHILD_SIGNAL: sub_agents.child_reported,
    RECHECK_SIGNAL: store_sync.recheck_requested,
}
"""By the signal's name. Each is given its body, and raises ValueError to refuse it."""


def deadlines_passed(run: RunState, now: datetime, only: str | None = None) -> Iterator[ev.Event]:
    """Act on each wait whose deadline has passed, or on the one with the id `only`."""
    for deadline, wait in deadlines(run):
        if deadline <= now and only in (None, wait.id):
            yield from DEADLINE_RULES.get(wait.kind, _expired)(run, wait.id, now)


def _expired(run: RunState, wait_id: str, now: datetime) -> Iterator[ev.Event]:
    yield ev.WaitClosed(wait_id=wait_id, closure="expired")
