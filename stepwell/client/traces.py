"""A run's trace: from its history, or from the store once Temporal has dropped that."""

from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from temporalio.client import Client

from stepwell.client import history
from stepwell.client.errors import RunNotFound
from stepwell.client.history import History
from stepwell.loop import ending, fold
from stepwell.schemas.events import CommittedLate, for_readers
from stepwell.schemas.result import Usage
from stepwell.schemas.state import State
from stepwell.schemas.trace import Trace

if TYPE_CHECKING:
    from stepwell.store import Store


async def find(temporal: Client, store: Callable[[], "Store | None"], run_id: str) -> History:
    """Raises RunNotFound if neither place has the run from its beginning."""
    found = None
    with suppress(RunNotFound):
        found = await history.read(temporal, run_id)
        if not found.previous:
            return found
    archive = store()
    stored = await archive.events(run_id) if archive else []
    summary = await archive.run(run_id) if archive and found is None else None
    if found and stored and found.events and len(stored) >= found.events[0].seq:
        found.events[:0] = stored[: found.events[0].seq]
        return found
    if summary is None:
        raise RunNotFound(run_id)
    record = History(events=stored, error=summary.error)
    if summary.status in ("failed", "terminated", "timed_out"):
        record.interruption = summary.status
    return record


def trace_of(run_id: str, record: History) -> Trace:
    run, user = fold.rebuild(record.events), record.request.get("user")
    asked_agent, asked_user = record.request.get("agent"), isinstance(user, dict) and user.get("id")
    interruption = None if run and run.result else record.interruption
    return Trace(
        run_id=run_id,
        agent=run.spec.name if run else _text(asked_agent),
        user_id=run.user.id if run else _text(asked_user),
        parent=run.parent if run else None,
        status=interruption or (fold.status_word(run) if run else "running"),
        error=record.error,
        state=run.state if run else State(),
        usage=run.usage if run else Usage(),
        pending_reviews=run.pending_reviews if run and not record.interruption else [],
        result=ending.final_result(run) if run else None,
        events=[for_readers(event) for event in record.events],
    )


async def late_commits(trace: Trace, store: Callable[[], "Store | None"]) -> list[CommittedLate]:
    """Looked for only where a write was in doubt or in flight. A store that is down gives none."""
    kinds = {event.type for event in trace.events}
    ended = trace.status not in ("running", "waiting")
    if not ended or ("write_started" if trace.result is None else "write_doubted") not in kinds:
        return []
    from stepwell.store import StoreError

    with suppress(StoreError):
        return await archive.late_commits(trace.run_id) if (archive := store()) else []
    return []


def _text(value: object) -> str | None:
    return value if isinstance(value, str) else None
