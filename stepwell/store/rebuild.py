"""Rebuilds a run's rows from its history. Stored events that disagree are kept, as superseded."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta
from itertools import count, takewhile
from typing import Any, Protocol

from sqlalchemy import bindparam, delete, func, select, update
from sqlalchemy.ext.asyncio import AsyncConnection

from stepwell.schemas import events as ev
from stepwell.schemas.result import Interruption
from stepwell.store import indexes, rows
from stepwell.store import tables as t
from stepwell.store.audit import Encoded, encoded, label, row_of
from stepwell.store.codec import Codec
from stepwell.store.database import LONG_SECONDS, Database
from stepwell.store.projection import Projection, RunRow

CLOSING = timedelta(minutes=1)
"""How long the store may know of a run's end before its history shows it."""


class RecordedRun(Protocol):
    """What Temporal holds of a run."""

    @property
    def events(self) -> Sequence[ev.Event]: ...
    @property
    def request(self) -> Mapping[str, Any]: ...
    @property
    def previous(self) -> str | None:
        """Set if the run's early executions are past retention."""

    @property
    def started_at(self) -> datetime | None: ...
    @property
    def closed_at(self) -> datetime | None: ...
    @property
    def interruption(self) -> Interruption | None: ...
    @property
    def error(self) -> str | None: ...


async def restore(db: Database, run_id: str, history: RecordedRun) -> bool:
    """Make a run's rows agree with its history, and say whether they changed."""
    recorded = {event.seq: encoded(db.codec, event) for event in history.events}
    async with db.writing([run_id], LONG_SECONDS) as connection:
        purged = (await rows.load_tombstones(connection, [run_id])).get(run_id)
        if purged and _began(history) <= purged:
            return False
        before = (await rows.load_runs(connection, [run_id])).get(run_id)
        stored = await _bodies(connection, run_id)
        contradicted = _contradicted(db.codec, stored, recorded, _is_complete(history, before))
        if contradicted:
            await _supersede(db, connection, run_id, contradicted, before)
        kept = {seq: body for seq, body in stored.items() if seq not in contradicted}
        added = [row_of(run_id, item) for seq, item in recorded.items() if seq not in kept]
        projection = _projected(db.codec, run_id, history, kept)
        if not contradicted and not added and projection.run == before:
            return False
        await db.put(connection, t.events, added)
        for table in (t.reviews, t.review_roles, t.run_tools):
            await connection.execute(delete(table).where(table.c.run_id == run_id))
        removed = await indexes.remove(connection, [before] if before else [])
        await rows.save(db, connection, [projection], removed)
    return True


async def abandon(db: Database, run_id: str, error: str) -> bool:
    """Close a live run that has no history any more. Whether there was one."""
    async with db.writing([run_id]) as connection:
        run = (await rows.load_runs(connection, [run_id])).get(run_id)
        if run is None or run.ended_at:
            return False
        projection = Projection(run)
        await rows.load_open_reviews(db, connection, {run_id: projection})
        projection.interrupt("terminated", error, datetime.now(UTC))
        await rows.save(db, connection, [projection])
    return True


async def _bodies(connection: AsyncConnection, run_id: str) -> dict[int, str]:
    query = select(t.events.c.seq, t.events.c.body).filter_by(run_id=run_id, superseded=0)
    return {row.seq: row.body for row in await connection.execute(query)}


def _began(history: RecordedRun) -> datetime:
    return history.events[0].at if history.events else history.started_at or datetime.now(UTC)


def _is_complete(history: RecordedRun, run: RunRow | None) -> bool:
    """Whether stored events past the history's last are wrong, and not merely ahead of it."""
    if history.previous and not history.events:
        return False  # There is no telling where this history's part of the run begins.
    if history.closed_at:
        return True
    if run is None or run.ended_at is None or run.interrupted:
        return False
    return run.ended_at < max(_began(history), datetime.now(UTC) - CLOSING)


def _contradicted(
    codec: Codec, stored: Mapping[int, str], recorded: Mapping[int, Encoded], is_complete: bool
) -> set[int]:
    both = stored.keys() & recorded.keys()
    wrong = {seq for seq in both if not codec.same_event(stored[seq], recorded[seq].body)}
    if wrong or is_complete:
        last = max(recorded, default=-1)
        wrong.update(seq for seq in stored if seq > last)
    return wrong


async def _supersede(
    db: Database, connection: AsyncConnection, run_id: str, seqs: set[int], replaced: RunRow | None
) -> None:
    latest = select(func.max(t.supersessions.c.number)).filter_by(run_id=run_id)
    number = (await connection.scalar(latest) or 0) + 1
    note = {"run_id": run_id, "number": number, "at": datetime.now(UTC)}
    if replaced:
        note |= {"user_id": replaced.user_id, "tenant": replaced.tenant}
    await db.put(connection, t.supersessions, [note])
    mark = update(t.events).filter_by(run_id=run_id, superseded=0, seq=bindparam("old"))
    await connection.execute(mark.values(superseded=number), [{"old": seq} for seq in seqs])


def _projected(
    codec: Codec, run_id: str, history: RecordedRun, kept: Mapping[int, str]
) -> Projection:
    """Events before the history's first are past retention, so a gap among them is stepped over."""
    recorded = history.events
    first, after = (recorded[0].seq, recorded[-1].seq + 1) if recorded else (0, 0)
    earlier = [codec.event(kept[seq]) for seq in sorted(kept) if seq < first]
    ahead = [codec.event(kept[seq]) for seq in takewhile(kept.__contains__, count(after))]
    projection = Projection(_requested(run_id, history), is_whole=True)
    projection.run.last_seq = max([after - 1, *kept])
    for event in (*earlier, *recorded, *ahead):
        projection.apply(event)
    if history.interruption:
        at = history.closed_at or projection.run.updated_at
        error = None if codec.keys else history.error  # Its column is plain.
        projection.interrupt(history.interruption, error, at)
    return projection


def _requested(run_id: str, history: RecordedRun) -> RunRow:
    """The row of a run with no events. Its request may be malformed."""

    def text(body: object, name: str) -> str | None:
        value = body.get(name) if isinstance(body, Mapping) else None
        return label(value) if isinstance(value, str) else None

    run = RunRow(run_id, _began(history), _began(history))
    run.agent = text(history.request, "agent")
    run.user_id = text(history.request.get("user"), "id")
    run.tenant = text(history.request.get("user"), "tenant")
    return run
