"""Loading and saving projections, with one statement a table however many runs there are."""

import hashlib
from collections.abc import Collection, Mapping, Sequence
from datetime import UTC, datetime

from sqlalchemy import bindparam, delete, select
from sqlalchemy.ext.asyncio import AsyncConnection

from stepwell.schemas.reviews import Audience
from stepwell.store import indexes
from stepwell.store import tables as t
from stepwell.store.audit import Row, label
from stepwell.store.database import Database
from stepwell.store.projection import Projection, ReviewRow, RunRow, roles_of
from stepwell.store.tallies import Changes

NEVER = datetime(9000, 1, 1, tzinfo=UTC)
INDEXED_CHARACTERS = 300
"""PostgreSQL refuses an index entry of a few kilobytes."""

_IDS = bindparam("ids", expanding=True, type_=t.runs.c.run_id.type)
_RUNS = select(t.runs).where(t.runs.c.run_id.in_(_IDS))
_TOMBSTONES = select(t.tombstones).where(t.tombstones.c.run_digest.in_(_IDS))
_OPEN_REVIEWS = select(t.reviews.c.run_id, t.reviews.c.body).where(
    t.reviews.c.run_id.in_(_IDS), t.reviews.c.closure.is_(None)
)
_FORGET_ROLES = delete(t.review_roles).where(
    t.review_roles.c.run_id == bindparam("run"), t.review_roles.c.review_id == bindparam("review")
)


def run_digest(run_id: str) -> str:
    return hashlib.sha256(run_id.encode()).hexdigest()


async def load_runs(connection: AsyncConnection, run_ids: Collection[str]) -> dict[str, RunRow]:
    found = await connection.execute(_RUNS, {"ids": list(run_ids)})
    return {row["run_id"]: RunRow(**row) for row in found.mappings()}


async def load_tombstones(
    connection: AsyncConnection, run_ids: Collection[str]
) -> dict[str, datetime]:
    """For each id that a purged run had, when that run ended."""
    if not run_ids:
        return {}
    named = {run_digest(run_id): run_id for run_id in run_ids}
    found = await connection.execute(_TOMBSTONES, {"ids": list(named)})
    return {named[row.run_digest]: row.ended_at for row in found}


async def load_open_reviews(
    db: Database, connection: AsyncConnection, into: Mapping[str, Projection]
) -> None:
    if into:
        for row in await connection.execute(_OPEN_REVIEWS, {"ids": list(into)}):
            review = db.codec.review(row.body)
            into[row.run_id].reviews[review.id] = ReviewRow(review)


async def save(
    db: Database,
    connection: AsyncConnection,
    changed: Sequence[Projection],
    removed: Changes | None = None,
) -> None:
    await indexes.update(db, connection, changed, removed)
    await db.put(connection, t.runs, [vars(each.run) for each in changed], replace=True)
    tools = [
        {"run_id": each.run.run_id, "tool": tool, "started_at": each.run.started_at}
        for each in changed
        for tool in each.tools
    ]
    await db.put(connection, t.run_tools, tools)
    refs = [{"run_id": each.run.run_id, "digest": one} for each in changed for one in each.blobs]
    if refs:
        await db.lock_blobs(connection, to_delete=False)
        await db.put(connection, t.blob_refs, refs)
    reviews = [(each.run, each.reviews[one]) for each in changed for one in each.changed_reviews]
    if reviews:
        await _save_reviews(db, connection, reviews)


async def _save_reviews(
    db: Database, connection: AsyncConnection, reviews: list[tuple[RunRow, ReviewRow]]
) -> None:
    rows = [_review_row(db, run, row) for run, row in reviews]
    await db.put(connection, t.reviews, rows, replace=True)
    keys = [{"run": run.run_id, "review": row.review.id} for run, row in reviews]
    await connection.execute(_FORGET_ROLES, keys)
    roles = [
        {**_urgency(run, row), "role": role}
        for run, row in reviews
        if row.closed_at is None
        for role in roles_of(row.review)
    ]
    await db.put(connection, t.review_roles, roles)


def _urgency(run: RunRow, row: ReviewRow) -> Row:
    return {
        "run_id": run.run_id,
        "review_id": row.review.id,
        "due_at": row.review.expires_at or NEVER,
        "opened_at": row.review.opened_at,
    }


def _review_row(db: Database, run: RunRow, row: ReviewRow) -> Row:
    audience = None if row.closed_at else Audience.of(row.review).as_text()
    return {
        "audience": audience if len(audience or "") <= INDEXED_CHARACTERS else None,
        **_urgency(run, row),
        "agent": run.agent,
        "user_id": run.user_id,
        "tenant": run.tenant,
        "kind": row.review.kind,
        "tool": label(row.review.tool),
        "call": row.review.call,
        "expires_at": row.review.expires_at,
        "closed_at": row.closed_at,
        "closure": row.closure,
        "closed_by": row.closed_by,
        "body": db.codec.encode(row.review),
    }
