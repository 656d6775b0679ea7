"""Says of listed runs what each was about and did, and of a reviewer what they have decided."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from sqlalchemy import Select, and_, func, select, tuple_

from stepwell.schemas import events as ev
from stepwell.schemas.audit import LoggedReview, PastDecision, RunDigest
from stepwell.schemas.base import clean, clip
from stepwell.schemas.request import User
from stepwell.schemas.summaries import Page, RunSummary
from stepwell.store import lists, write_log
from stepwell.store import tables as t
from stepwell.store.database import Database
from stepwell.store.errors import StoreError

SHOWN = 10
FIRST_EVENTS = 12
"""The request is among these."""
REQUEST_CHARACTERS = 300


async def of_runs(db: Database, runs: Sequence[RunSummary]) -> list[RunDigest]:
    """What cannot be read is left out."""
    found = {run.run_id: RunDigest(run=run) for run in runs}
    e, log, r = t.events.c, t.write_log.c, t.reviews.c
    said = select(e.run_id, e.body).where(e.run_id.in_(found), e.superseded == 0)
    said = said.where(e.seq < FIRST_EVENTS, e.type == "said").order_by(e.seq.desc())
    writes = _first(write_log.selected().where(log.run_id.in_(found)), log.run_id, log.at)
    reviews = _first(select(t.reviews).where(r.run_id.in_(found)), r.run_id, r.opened_at.desc())
    async with db.reading() as connection:
        for run_id, body in await connection.execute(said):
            with suppress(StoreError, ValueError):
                if isinstance(event := db.codec.event(body), ev.Said):
                    found[run_id].request = clip(event.text, REQUEST_CHARACTERS)
        rows = (await connection.execute(writes)).mappings().all()
        for write in await write_log.described(db, connection, rows):
            found[write.run_id].writes.append(write)
        for row in (await connection.execute(reviews)).mappings():
            with suppress(StoreError, ValueError):
                found[row["run_id"]].reviews.insert(0, _review(db, row))
    return list(found.values())


def _first(query: Select[*tuple[Any, ...]], run_id: Any, order: Any) -> Select[*tuple[Any, ...]]:
    place = func.row_number().over(partition_by=run_id, order_by=order).label("place")
    numbered = query.add_columns(place).subquery()
    return select(numbered).where(numbered.c.place <= SHOWN).order_by(numbered.c.place)


def _review(db: Database, row: Any) -> LoggedReview:
    return LoggedReview(**row, review=db.codec.review(row["body"]))


async def decided_by(
    db: Database, reviewer: User, limit: int, cursor: str | None
) -> Page[PastDecision]:
    """Newest first."""
    d, r, log = t.decisions.c, t.reviews.c, t.write_log.c
    order = [d.at, d.run_id, d.review_id]
    query = select(t.reviews, d.at, d.decision).select_from(t.decisions)
    query = query.join(t.reviews, and_(r.run_id == d.run_id, r.review_id == d.review_id))
    query = query.where(d.reviewer == clean(reviewer.id))
    query = query.where(d.reviewer_tenant == clean(reviewer.tenant or ""))
    if cursor:
        query = query.where(tuple_(*order) < lists.parse_cursor(cursor, order))
    rows, following = await lists.page(db, query.order_by(*(c.desc() for c in order)), order, limit)
    of_calls = write_log.selected().where(
        log.run_id.in_({row["run_id"] for row in rows}), log.call.in_({row["call"] for row in rows})
    )
    async with db.reading() as connection:
        logged = (await connection.execute(of_calls.order_by(log.at))).mappings().all()
        writes = {(w.run_id, w.call): w for w in await write_log.described(db, connection, logged)}
    items = []
    for row in rows:
        with suppress(StoreError, ValueError):
            write, review = writes.get((row["run_id"], row["call"])), _review(db, row)
            items.append(
                PastDecision(at=row["at"], decision=row["decision"], review=review, write=write)
            )
    return Page[PastDecision](items=items, cursor=following)
