"""Indexes, from their stored events, the runs that an older Stepwell has written."""

from typing import cast

from sqlalchemy import select, text
from sqlalchemy.ext.asyncio import AsyncConnection

from stepwell.schemas.result import Interruption
from stepwell.store import indexes, rows
from stepwell.store import tables as t
from stepwell.store.database import LONG_SECONDS, Database
from stepwell.store.errors import StoreError
from stepwell.store.projection import Projection, RunRow

RUNS_AT_ONCE = 25


async def catch_up(db: Database) -> int:
    """How many runs it has indexed. One that cannot be read stays behind."""
    behind = select(t.runs.c.run_id).where(text(t.NOT_INDEXED)).order_by(t.runs.c.run_id)
    count, last = 0, ""
    while True:
        async with db.reading(LONG_SECONDS) as connection:
            following = behind.where(t.runs.c.run_id > last).limit(RUNS_AT_ONCE)
            run_ids = list(await connection.scalars(following))
        if not run_ids:
            return count
        async with db.writing(run_ids, LONG_SECONDS) as connection:
            runs = (await rows.load_runs(connection, run_ids)).values()
            found = [each for run in runs if (each := await _projected(db, connection, run))]
            removed = await indexes.remove(connection, [each.run for each in found])
            await rows.save(db, connection, found, removed)
        count, last = count + len(found), run_ids[-1]


async def _projected(db: Database, connection: AsyncConnection, run: RunRow) -> Projection | None:
    query = select(t.events.c.body).filter_by(run_id=run.run_id, superseded=0)
    bodies = await connection.scalars(query.where(t.events.c.seq < run.next_seq).order_by("seq"))
    projection = Projection(RunRow(run.run_id, run.started_at, run.started_at), is_whole=True)
    try:
        for body in bodies:
            projection.apply(db.codec.event(body))
    except (StoreError, ValueError):
        return None
    if run.interrupted and run.ended_at:
        projection.interrupt(cast(Interruption, run.status), run.error, run.ended_at)
    projection.run = run
    return projection
