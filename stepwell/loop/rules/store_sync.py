"""Keeps the store in step with a run: the writes that it has settled, and its open reviews.

Other runs learn from the store that a person is being asked, and this run learns there that one of
its reviews is no longer needed.
"""

from collections.abc import Iterator

from stepwell.loop import atomic
from stepwell.loop.rules import obstacles
from stepwell.schemas import events as ev
from stepwell.schemas.base import Json
from stepwell.schemas.jobs import Synced, WatchedReview
from stepwell.schemas.reservations import Settlement
from stepwell.schemas.reviews import PendingReview
from stepwell.schemas.run import RunState, StoreSync

SETTLED = "The write has been settled elsewhere."
TRIES_TO_FREE = 300
"""Some two days."""


def state(run: RunState) -> StoreSync:
    return run.ledger.sync or StoreSync()


def watched(run: RunState) -> list[WatchedReview]:
    if run.stopping:
        return []
    return [each for review in run.reviews if (each := _watched(run, review))]


def _watched(run: RunState, review: PendingReview) -> WatchedReview | None:
    if review.kind == "outcome":
        held = next((w.reservation for w in run.ledger.unsettled if w.key == review.key), None)
        return WatchedReview(id=review.id, kind="outcome", reservation=held) if held else None
    call = run.open_call(review.call) if review.subject == "call" else None
    seen = call.clearance.reservation if call and call.clearance else None
    return (
        WatchedReview(id=review.id, kind="action", reservation=seen) if seen and seen.id else None
    )


def has_settlements(run: RunState) -> bool:
    return bool(run.ledger.sync and run.ledger.sync.unstored) and not _given_up(run)


def is_due(run: RunState) -> bool:
    if not (run.reviews or run.ledger.sync) or _given_up(run):
        return False
    sync, reviews = state(run), [review.id for review in watched(run)]
    changed = bool(reviews) and sync.checked != sync.rechecks
    return bool(sync.unstored) or changed or reviews != sync.watching


def _given_up(run: RunState) -> bool:
    """A run that is stopping waits for no outage. A recovery run settles what it leaves.

    But none looks at a row that is made, so only this run can free the key of what it has undone.
    """
    tries = TRIES_TO_FREE if undone_in(run) else 1
    return run.stopping is not None and state(run).failures >= tries


def undone_in(run: RunState) -> list[Settlement]:
    """Of the writes that the run has undone, and that the store still has as made."""
    return [each for each in state(run).unstored if each.undone]


def pause_before_stopping(run: RunState) -> float:
    """Seconds until a run that is stopping, and so opens no wait, tries the store again."""
    failures = state(run).failures
    if not (run.stopping and failures) or _given_up(run):
        return 0
    return obstacles.pause(failures - 1)


def synced(run: RunState, found: Synced, sent: StoreSync) -> Iterator[ev.Event]:
    """`sent` is the state as the activity began, since decisions and signals came meanwhile."""
    yield ev.ReservationsSynced(
        related=found.related, stored=len(sent.unstored), rechecks=sent.rechecks
    )
    for review in list(run.reviews):
        call = run.open_call(review.call)
        if review.id in found.settled:  # The write is then looked up again, and its row answers.
            yield ev.ReviewClosed(review_id=review.id, closure="abandoned", comment=SETTLED)
        elif (made := found.made.get(review.id)) and call and call.clearance:
            comment = f"Run {made.run_id} has made" if made.run_id else "Another run has made"
            comment += " the write with this key."
            yield ev.ReviewClosed(review_id=review.id, closure="abandoned", comment=comment)
            yield from obstacles.found_made(run, call, made, call.clearance.fingerprint)


def failed(run: RunState, error: str) -> Iterator[ev.Event]:
    tries = state(run).failures
    yield ev.ReservationsSynced(error=error)
    if not run.stopping:
        yield obstacles.wait(run, "database", tries)


def recheck_requested(run: RunState, body: Json) -> list[ev.Event]:
    waits = [wait for wait in run.other_waits if wait.kind in obstacles.WAITS]
    closed = [ev.WaitClosed(wait_id=wait.id, closure="woken") for wait in waits]
    return [] if run.result else [ev.RecheckRequested(), *closed]


def holders(run: RunState) -> list[str]:
    """Those of the reservations that this run is sure to settle or ask a person about, or may undo."""
    held = [call.reservation for call in run.calls if call.key and call.phase != "done"]
    held += [settlement.reservation for settlement in state(run).unstored]
    held += [write.reservation for write in atomic.unfinished(run)]
    held += [review.reservation for review in watched(run)]
    return [each.holder for each in held if each and each.holder]
