"""Lists the writes of all runs, each with what any run has since learned of it."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any

from sqlalchemy import ColumnElement, Select, case, exists, func, select, text
from sqlalchemy.ext.asyncio import AsyncConnection

from stepwell.schemas import events as ev
from stepwell.schemas.audit import WRITE_OUTCOMES, LoggedWrite
from stepwell.schemas.base import Json, clean
from stepwell.schemas.summaries import Page
from stepwell.store import lists
from stepwell.store import tables as t
from stepwell.store.database import Database
from stepwell.store.errors import StoreError
from stepwell.store.write_outcomes import Attempted

OF_A_RUN = 100

log = t.write_log
_OPEN = ("in_doubt", "pending", "under_way")


def _another_run_says(outcome: str) -> ColumnElement[bool]:
    other = log.alias()
    return exists().where(other.c.key == log.c.key, ~other.c.own, other.c.outcome == outcome)


_CAME_LATE = exists().where(
    t.late_commits.c.run_id == log.c.run_id, t.late_commits.c.write_key == log.c.key
)
_OUTCOME = case(
    (log.c.outcome.in_(("failed", "undone")), log.c.outcome),
    (_another_run_says("undone"), "undone"),
    (log.c.outcome == "made", "made"),
    (_another_run_says("made") | _CAME_LATE, "made"),
    (_another_run_says("failed"), "failed"),
    else_=log.c.outcome,
)


def selected() -> Select[*tuple[Any, ...]]:
    """Rows for `described`."""
    return select(log, _OUTCOME.label("latest")).where(log.c.outcome != "skipped", log.c.tool != "")


async def page(
    db: Database,
    filters: lists.Filters,
    outcome: str | None,
    since: datetime | None,
    until: datetime | None,
    limit: int,
    cursor: str | None,
) -> Page[LoggedWrite]:
    if outcome not in (None, *WRITE_OUTCOMES):
        raise ValueError(f"outcome: must be one of {', '.join(WRITE_OUTCOMES)}")
    query = selected().where(log.c.own, *lists.equal(log, filters._replace(agent=None)))
    if filters.agent is not None:  # A parent has a row for each write that its sub-agents made.
        other = log.alias()
        named = func.lower(other.c.agent) == func.lower(clean(filters.agent))
        of_it = (other.c.run_id == log.c.run_id) | ~other.c.own
        query = query.where(exists().where(other.c.key == log.c.key, named, of_it))
    order = [log.c.at, log.c.run_id, log.c.key]
    if outcome:
        query = query.where(_OUTCOME.in_([outcome]))
    if outcome in _OPEN:
        query = query.where(text(t.OPEN_WRITE.replace("outcome", "write_log.outcome")))
    if since:
        query = query.where(log.c.at >= since)
    if until:
        query = query.where(log.c.at < until)
    found, following = await lists.page(db, lists.newest_first(query, order, cursor), order, limit)
    async with db.reading() as connection:
        return Page[LoggedWrite](items=await described(db, connection, found), cursor=following)


async def of_run(db: Database, run_id: str) -> list[LoggedWrite]:
    query = selected().where(log.c.run_id == clean(run_id)).order_by(log.c.at.desc())
    async with db.reading() as connection:
        found = (await connection.execute(query.limit(OF_A_RUN))).mappings().all()
        return await described(db, connection, found[::-1])


async def undone_in(db: Database, run_ids: Sequence[str]) -> set[str]:
    """The keys of those that `of_run` would give as undone."""
    query = selected().where(log.c.run_id.in_([clean(each) for each in run_ids]))
    async with db.reading() as connection:
        found = await connection.execute(lists.first_of_each_run(query, log.c.at.desc(), OF_A_RUN))
        return {row["key"] for row in found.mappings() if row["latest"] == "undone"}


async def described(
    db: Database, connection: AsyncConnection, rows: Sequence[Any]
) -> list[LoggedWrite]:
    """A row that cannot be read keeps its plain columns."""
    found = []
    for row in rows:
        found.append(write := LoggedWrite(**{**row, "outcome": row["latest"]}))
        with suppress(StoreError, ValueError):
            body = db.codec.read(Attempted, row["body"])
            write.approved_by, write.arguments = body.approved_by, body.arguments
            write.detail = body.detail if write.outcome == body.outcome else None
            if body.arguments is None:
                write.arguments = await _asked_with(db, connection, write, body.seq)
    return found


async def _asked_with(
    db: Database, connection: AsyncConnection, write: LoggedWrite, seq: int
) -> Json | None:
    """The event that begins an attempt has no arguments, so those of a write that failed are before it."""
    e = t.events.c
    named = (e.call == write.call) & e.type.in_(("gated", "edited"))
    query = select(e.body).filter_by(run_id=write.run_id, superseded=0)
    query = query.where(e.seq < seq, named | e.type.in_(("decided", "call_issued")))
    for body in await connection.scalars(query.order_by(e.seq.desc()).limit(10)):
        event = db.codec.event(body)
        if isinstance(event, ev.Decided):
            return next((c.arguments for c in event.calls if c.id == write.call), None)
        if isinstance(event, ev.CallIssued) and event.call.id == write.call:
            return event.call.arguments
        if isinstance(event, ev.Edited):
            return event.arguments
        if isinstance(event, ev.Gated) and event.arguments is not None and not event.edit:
            return event.arguments
    return None
