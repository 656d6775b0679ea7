"""The queries and checkpoints of the sweep in `history.store_sync`, so that each does little work."""

from collections.abc import Collection
from datetime import UTC, datetime
from typing import NamedTuple, get_args

from sqlalchemy import func, or_, select

from stepwell.schemas.result import Interruption
from stepwell.store import rows
from stepwell.store import tables as t
from stepwell.store.database import LONG_SECONDS, Database
from stepwell.store.projection import RunRow


class StoredRun(NamedTuple):
    run: RunRow | None
    mark: str | None
    """How far the history had got when it was last read."""
    purged: datetime | None
    """When a purged run with this id ended."""


async def known(db: Database, run_ids: Collection[str]) -> dict[str, StoredRun]:
    query = select(t.checks.c.run_id, t.checks.c.mark).where(t.checks.c.run_id.in_(run_ids))
    async with db.reading() as connection:
        runs = await rows.load_runs(connection, run_ids)
        marks = {row.run_id: row.mark for row in await connection.execute(query)}
        purged = await rows.load_tombstones(connection, set(run_ids) - runs.keys())
    return {each: StoredRun(runs.get(each), marks.get(each), purged.get(each)) for each in run_ids}


async def live_runs(db: Database, namespace: str, quiet: datetime, limit: int | None) -> list[str]:
    """The open runs with no event since `quiet`, beginning with the one longest unchecked."""
    origin = t.runs.c.origin
    query = (
        select(t.runs.c.run_id)
        .outerjoin(t.checks, t.checks.c.run_id == t.runs.c.run_id)
        .where(t.runs.c.status.in_(["running", "waiting"]), t.runs.c.updated_at < quiet)
        .where(or_(origin.is_(None), origin.startswith(f"{namespace}/", autoescape=True)))
        .order_by(func.coalesce(t.checks.c.at, t.runs.c.updated_at))
    )
    async with db.reading(LONG_SECONDS) as connection:
        return list(await connection.scalars(query.limit(limit)))


async def note_checked(db: Database, marks: dict[str, str]) -> None:
    if not marks:
        return
    now = datetime.now(UTC)
    async with db.writing(marks) as connection:
        runs = await rows.load_runs(connection, marks)  # A purged run leaves no id behind.
        notes = [{"run_id": run_id, "mark": marks[run_id], "at": now} for run_id in runs]
        await db.put(connection, t.checks, notes, replace=True)


async def last_sweep(db: Database, scope: str) -> datetime | None:
    async with db.reading() as connection:
        at: datetime | None = await connection.scalar(select(t.sweeps.c.at).filter_by(scope=scope))
    return at


async def note_sweep(db: Database, scope: str, at: datetime) -> None:
    async with db.writing() as connection:
        await db.put(connection, t.sweeps, [{"scope": scope, "at": at}], replace=True)


async def interrupted(
    db: Database, namespace: str, agents: list[str]
) -> list[tuple[str, datetime]]:
    """These agents' runs that closed with no result, and whose atomic groups are yet to be checked."""
    runs, checks = t.runs.c, t.group_checks.c
    query = (
        select(runs.run_id, runs.ended_at)
        .outerjoin(t.group_checks, checks.run_id == runs.run_id)
        .where(runs.status.in_(get_args(Interruption)), runs.agent.in_(agents))
        .where(runs.origin.startswith(f"{namespace}/", autoescape=True))
        .where(checks.ended_at.is_distinct_from(runs.ended_at))
    )
    async with db.reading(LONG_SECONDS) as connection:
        return [(row.run_id, row.ended_at) for row in await connection.execute(query.limit(200))]


async def note_groups_checked(db: Database, run_id: str, ended_at: datetime) -> None:
    async with db.writing([run_id]) as connection:
        row = {"run_id": run_id, "ended_at": ended_at}
        await db.put(connection, t.group_checks, [row], replace=True)
