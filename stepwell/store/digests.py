"""Says of listed runs what each was about and did, and of a reviewer what they have decided."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from sqlalchemy import ColumnElement, Select, and_, exists, select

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


async def of_runs(
    db: Database, runs: Sequence[RunSummary], *, with_reviews: bool = True
) -> list[RunDigest]:
    """What cannot be read is left out."""
    found = {run.run_id: RunDigest(run=run) for run in runs}
    e, log = t.events.c, t.write_log.c
    said = select(e.run_id, e.body).where(e.run_id.in_(found), e.superseded == 0)
    said = said.where(e.seq < FIRST_EVENTS, e.type.in_(("started", "said"))).order_by(e.seq.desc())
    writes = lists.first_of_each_run(
        write_log.selected().where(log.run_id.in_(found)), log.at, SHOWN
    )
    async with db.reading() as connection:
        for run_id, body in await connection.execute(said):
            with suppress(StoreError, ValueError):
                if isinstance(event := db.codec.event(body), ev.Said):
                    found[run_id].request = clip(event.text, REQUEST_CHARACTERS)
                elif isinstance(event, ev.Started) and event.parent:
                    found[run_id].parent = event.parent.run_id
        rows = (await connection.execute(writes)).mappings().all()
        for write in await write_log.described(db, connection, rows):
            found[write.run_id].writes.append(write)
        if with_reviews:
            for row in (await connection.execute(_latest_reviews(list(found)))).mappings():
                with suppress(StoreError, ValueError):
                    found[row["run_id"]].reviews.insert(0, _review(db, row))
    return list(found.values())


def _latest_reviews(run_ids: list[str]) -> Select[Any]:
    reviews = select(t.reviews).where(t.reviews.c.run_id.in_(run_ids), _was_asked(t.reviews))
    return lists.first_of_each_run(reviews, t.reviews.c.opened_at.desc(), SHOWN)


def _review(db: Database, row: Any) -> LoggedReview:
    return LoggedReview(**row, review=db.codec.review(row["body"]))


async def decided_by(
    db: Database, reviewer: User, limit: int, cursor: str | None
) -> Page[PastDecision]:
    """Newest first."""
    d, r, log = t.decisions.c, t.reviews.c, t.write_log.c
    order = [d.at, d.run_id, d.review_id]
    later = t.reviews.alias()
    again = exists().where(
        later.c.run_id == r.run_id, later.c.call == r.call, later.c.kind == "action"
    )
    again = again.where(later.c.opened_at > r.opened_at, _was_asked(later))
    query = select(t.reviews, d.at, d.decision, again.label("asked_again")).select_from(t.decisions)
    query = query.join(t.reviews, and_(r.run_id == d.run_id, r.review_id == d.review_id))
    query = query.where(d.reviewer == clean(reviewer.id))
    query = query.where(d.reviewer_tenant == clean(reviewer.tenant or ""))
    rows, following = await lists.page(db, lists.newest_first(query, order, cursor), order, limit)
    items = []
    for row in rows:
        with suppress(StoreError, ValueError):
            items.append(PastDecision(**row, review=_review(db, row)))
    reviews = [item.review.review for item in items]
    of_calls = log.run_id.in_({r.run_id for r in reviews}) & log.call.in_({r.call for r in reviews})
    wanted = write_log.selected().where(log.own, of_calls | log.key.in_({r.key for r in reviews}))
    async with db.reading() as connection:
        logged = (await connection.execute(wanted.order_by(log.at))).mappings().all()
        writes = await write_log.described(db, connection, logged)
    by_call, by_key = {(w.run_id, w.call): w for w in writes}, {w.key: w for w in writes}
    for item, review in zip(items, reviews, strict=True):
        if review.key:
            item.write = by_key.get(review.key)
        elif review.call and not item.asked_again:
            item.write = by_call.get((review.run_id, review.call))
    return Page[PastDecision](items=items, cursor=following)


def _was_asked(reviews: Any) -> ColumnElement[bool]:
    """All but those that only confirm an edit: see `ReviewRow`."""
    c = reviews.c
    found: ColumnElement[bool] = c.closure.is_distinct_from("approved") | (
        c.closed_at != c.opened_at
    )
    return found
