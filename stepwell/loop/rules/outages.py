"""Which failures of a model a run waits out, for how long, and how often it asks meanwhile."""

import math
from collections.abc import Iterable, Iterator
from datetime import timedelta

from stepwell.schemas import events as ev
from stepwell.schemas.run import RunState
from stepwell.schemas.spec import ModelSpec
from stepwell.schemas.waits import Wait

OPTIONAL = ("intake", "summary", "interim")
"""The purposes without which a run can go on."""

PAUSES = (1, 2, 4, 4, 4, 4, 8, 15, 30)
"""Short for half a minute, so that a brief outage costs little more than its length."""
BACKED_OFF = 60
JITTER = 0.25
"""It only lengthens a pause, so that neither `Retry-After` nor once a minute is undercut."""


def would_wait(run: RunState, purpose: ev.Purpose, model: ModelSpec) -> bool:
    return bool(model.retry_for) and purpose not in OPTIONAL and not run.simulation


def wait_for(run: RunState, models: Iterable[ModelSpec], reason: str) -> Wait:
    return Wait(
        id=f"provider-{run.seq}",
        kind="provider",
        run_id=run.run_id,
        ended_by="provider",
        since=run.now,
        deadline=run.now + timedelta(seconds=max(model.retry_for or 0 for model in models)),
        uses_time_budget=True,
        reason=reason,
    )


def closed(run: RunState, wait: Wait, closure: str) -> Iterator[ev.WaitClosed]:
    """Its deadline may have closed it already, while the last request was under way."""
    if any(each.id == wait.id for each in run.other_waits):
        yield ev.WaitClosed(wait_id=wait.id, closure=closure)


def pause(tries: int, left: float, asked: float | None, chance: float) -> float:
    """The seconds before the next request. The last falls on the deadline, `left` seconds away.

    Args:
        tries: How many requests the wait has made.
        asked: The pause that the server asked for.
        chance: A random number from 0 to 1.
    """
    usual = PAUSES[tries] if tries < len(PAUSES) else BACKED_OFF
    seconds = max(usual, asked or 0) * (1 + JITTER * chance)
    if seconds + _shortest(tries + 1) > left:
        seconds = left
    return max(seconds, asked or 0, _shortest(tries), 0.001)


def _shortest(tries: int) -> float:
    return 0 if tries < len(PAUSES) else BACKED_OFF


def most_requests(left: float) -> int:
    """More than fit in this many seconds. It ends a wait whose attempts never reach the model."""
    return len(PAUSES) + math.ceil(max(left, 0) / BACKED_OFF) + 2
