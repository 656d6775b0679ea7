"""Purges ended runs from the store."""

from datetime import UTC, datetime

from sqlalchemy import ColumnElement, Table, delete, func, or_, select, text, update
from sqlalchemy.ext.asyncio import AsyncConnection

from stepwell.schemas.summaries import PurgeReport
from stepwell.store import blobs, callbacks, indexes, rows, tallies, uploads
from stepwell.store import tables as t
from stepwell.store.database import LONG_SECONDS, Database
from stepwell.store.lists import of_tenant

RUNS_AT_ONCE = 100
"""Few enough that workers never wait long for the lock."""

_BY_RUN = [table for table in t.metadata.sorted_tables if "run_id" in table.c]


async def purge(
    db: Database, before: datetime | None, user_id: str | None, tenant: str | None
) -> PurgeReport:
    if user_id is not None:
        tenant = tenant or ""  # The same id in a tenant is another person.
    matching = _owned(t.runs, user_id, tenant)
    ended: ColumnElement[bool] = t.runs.c.ended_at.is_not(None)
    if before:
        matching.append(t.runs.c.started_at < before)
        ended = t.runs.c.ended_at < before
    oldest = select(t.runs.c.run_id).where(*matching, ended).order_by(t.runs.c.started_at)
    live = select(func.count()).select_from(t.runs).where(*matching, t.runs.c.ended_at.is_(None))
    purged = 0
    while True:
        async with db.reading(LONG_SECONDS) as connection:
            run_ids = list(await connection.scalars(oldest.limit(RUNS_AT_ONCE)))
        if not run_ids:
            break
        async with db.writing(run_ids, LONG_SECONDS) as connection:
            # Asked again under the lock, since a reset may have revived one of them.
            still = await connection.scalars(oldest.where(t.runs.c.run_id.in_(run_ids)))
            purged += await _remove(db, connection, list(still))
    old = [t.uploads.c.at < before] if before else []
    await uploads.remove(db, [*_owned(t.uploads, user_id, tenant), *old])
    await uploads.remove(db, [t.uploads.c.at < datetime.now(UTC) - uploads.LIFETIME])
    if user_id is not None or tenant:
        await _remove_replaced(db, before, user_id, tenant)
    if user_id is not None or (tenant and not before):
        await _remove_notes(db, before, user_id, tenant)
    async with db.writing(seconds=LONG_SECONDS) as connection:
        expired = t.limit_uses.c.expires_at < datetime.now(UTC)
        await connection.execute(delete(t.limit_uses).where(expired))
        await callbacks.remove_unclaimed(connection)
        await connection.execute(delete(t.tallies).filter_by(amount=0))
        if tenant and user_id is None and not before:
            await _remove_empty_tallies(connection, tenant)
    async with db.reading(LONG_SECONDS) as connection:
        return PurgeReport(purged=purged, live=await connection.scalar(live) or 0)


async def _remove_empty_tallies(connection: AsyncConnection, tenant: str) -> None:
    """Rows of different workers may only add up to nothing."""
    if not await connection.scalar(select(t.runs.c.run_id).filter_by(tenant=tenant).limit(1)):
        await connection.execute(delete(t.tallies).filter_by(tenant=tenant))


def _owned(table: Table, user_id: str | None, tenant: str | None) -> list[ColumnElement[bool]]:
    of_user = [] if user_id is None else [table.c.user_id == user_id]
    return [*of_user, *of_tenant(table, tenant)]


async def _remove_notes(
    db: Database, before: datetime | None, user_id: str | None, tenant: str | None
) -> None:
    table = t.tenant_notes if tenant else t.notes
    theirs = delete(table).where(*_owned(table, user_id, tenant or None))
    async with db.writing(seconds=LONG_SECONDS) as connection:
        await connection.execute(theirs.where(table.c.at < before) if before else theirs)


async def _remove(db: Database, connection: AsyncConnection, run_ids: list[str]) -> int:
    runs = await rows.load_runs(connection, run_ids)
    tombstones = [
        {"run_digest": rows.run_digest(run.run_id), "ended_at": run.updated_at}
        for run in runs.values()
    ]
    await db.put(connection, t.tombstones, tombstones, replace=True)
    await blobs.release(db, connection, run_ids)
    await tallies.add(db, connection, await indexes.remove(connection, runs.values()))
    for table in _BY_RUN:
        await connection.execute(delete(table).where(table.c.run_id.in_(run_ids)))
    await _empty_reservations(connection, t.writes.c.started_by.in_(run_ids))
    return len(runs)


async def _empty_reservations(connection: AsyncConnection, *which: ColumnElement[bool]) -> None:
    """Their rows stay, to refuse a repeat. One in doubt keeps its body until it is settled."""
    theirs = update(t.writes).where(*which)
    await connection.execute(theirs.values(purged=True))
    settled = theirs.where(text(f"NOT {t.UNSETTLED}"))
    await connection.execute(settled.values(body=None, started_by=None))


async def _remove_replaced(
    db: Database, before: datetime | None, user_id: str | None, tenant: str | None
) -> None:
    """The events and writes of their runs whose ids other users' runs have since taken."""
    old = t.supersessions
    query = select(old.c.run_id, old.c.number, t.runs.c.started_at)
    query = query.join(t.runs, t.runs.c.run_id == old.c.run_id)
    changed_hands = or_(
        t.runs.c.user_id.is_distinct_from(old.c.user_id),
        t.runs.c.tenant.is_distinct_from(old.c.tenant),
    )
    query = query.where(*_owned(old, user_id, tenant), changed_hands)
    async with db.reading(LONG_SECONDS) as connection:
        found = await connection.execute(query.where(old.c.at < before) if before else query)
    for run_id, number, taken_at in found:
        async with db.writing([run_id], LONG_SECONDS) as connection:
            await connection.execute(delete(t.events).filter_by(run_id=run_id, superseded=number))
            await connection.execute(delete(old).filter_by(run_id=run_id, number=number))
            theirs = t.writes.c.started_by == run_id, t.writes.c.started_at < taken_at
            await _empty_reservations(connection, *theirs)
            frees = delete(t.write_frees).filter_by(run_id=run_id)
            await connection.execute(frees.where(t.write_frees.c.at < taken_at))
