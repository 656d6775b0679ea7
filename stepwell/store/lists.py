"""Lists runs and open reviews. A page is a range of an index, so all pages cost the same."""

import base64
import json
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple

from sqlalchemy import (
    Column,
    ColumnElement,
    FromClause,
    Select,
    Table,
    and_,
    func,
    select,
    tuple_,
    union,
)

from stepwell.schemas.base import clean
from stepwell.schemas.reviews import PendingReview, Rule
from stepwell.schemas.summaries import Page, ReviewSummary, RunSummary
from stepwell.store import tables as t
from stepwell.store.database import Database
from stepwell.store.errors import StoreError
from stepwell.store.projection import ANY_ROLE

MOST_ITEMS = 1000
MOST_ROLES = 400
NAMES = frozenset({"agent", "user_id", "tool"})

Order = Sequence[Column[Any]]


class Filters(NamedTuple):
    """The values that the columns of these names must have."""

    agent: str | None = None
    user_id: str | None = None
    status: str | None = None
    tenant: str | None = None
    """Empty: only the rows that have none."""
    tool: str | None = None
    stop_reason: str | None = None
    waits_for: str | None = None
    opened_before: datetime | None = None
    due_after: datetime | None = None
    reviewed: bool = False
    """Only the runs that have a closed review."""
    any_case: frozenset[str] = frozenset()
    """These columns match in any letter case, which no index serves."""


class Backlog(NamedTuple):
    reviews: int
    oldest: datetime


async def runs(
    db: Database,
    filters: Filters,
    tool: str | None,
    since: datetime | None,
    until: datetime | None,
    limit: int,
    cursor: str | None,
) -> Page[RunSummary]:
    query = select(t.runs).where(*equal(t.runs, filters))
    if filters.reviewed:
        closed = t.reviews.c.run_id == t.runs.c.run_id, t.reviews.c.closure.is_not(None)
        query = query.where(select(t.reviews.c.run_id).where(*closed).exists())
    sorter = t.runs
    if tool is not None:
        query = query.join(t.run_tools, t.run_tools.c.run_id == t.runs.c.run_id)
        query = query.where(_is(t.run_tools.c.tool, tool, "tool" in filters.any_case))
        # Walk the shorter index. Few runs are one user's or one tenant's, or have a status other
        # than this.
        if filters.user_id is None and not filters.tenant and filters.status in (None, "completed"):
            sorter = t.run_tools
    order = [sorter.c.started_at, sorter.c.run_id]
    if since:
        query = query.where(sorter.c.started_at >= since)
    if until:
        query = query.where(sorter.c.started_at < until)
    found, following = await page(db, newest_first(query, order, cursor), order, limit)
    return Page[RunSummary](items=[RunSummary(**row) for row in found], cursor=following)


async def reviews(
    db: Database, roles: Sequence[str] | None, filters: Filters, limit: int, cursor: str | None
) -> Page[ReviewSummary]:
    order = _urgency(t.reviews)
    if roles is None:
        query = _most_urgent(select(t.reviews).where(*_open(filters)), order, cursor)
    else:
        keys = _for_roles(roles, filters, limit, cursor)
        query = select(t.reviews).join(keys, _same_review(keys)).order_by(*order)
    found, following = await page(db, query, order, limit)
    return Page[ReviewSummary](items=[await _summary(db, row) for row in found], cursor=following)


async def _summary(db: Database, row: Any) -> ReviewSummary:
    """A row that cannot be read is marked, so that it hides no other."""
    about = {name: row[name] for name in ("agent", "user_id", "tenant")}
    try:
        return ReviewSummary(review=db.codec.review(row["body"]), **about)
    except StoreError as error:
        why = str(error)
    except ValueError:
        why = "A stored row cannot be read. It is damaged."
    plain = {
        name: row[name] for name in ("run_id", "kind", "tool", "call", "opened_at", "expires_at")
    }
    rules = await _rules_from_roles(db, row["run_id"], row["review_id"])
    review = PendingReview(id=row["review_id"], reason=why, rules=rules, **plain)
    return ReviewSummary(review=review, unreadable=why, **about)


async def _rules_from_roles(db: Database, run_id: str, review_id: str) -> list[Rule]:
    """As much of a review's rules as the plain columns tell. No decision is judged by these."""
    held = t.review_roles.c
    query = select(held.role).where(held.run_id == run_id, held.review_id == review_id)
    async with db.reading() as connection:
        roles = sorted(await connection.scalars(query))
    return [Rule(roles=[] if role == ANY_ROLE else [role]) for role in roles] or [Rule(by="user")]


async def backlogs(db: Database, agents: Sequence[str]) -> dict[str, Backlog]:
    """The number of open reviews and the oldest one's time, for each of these agents that has any."""
    query = (
        select(t.reviews.c.agent, func.count(), func.min(t.reviews.c.opened_at))
        .where(t.reviews.c.closed_at.is_(None), t.reviews.c.agent.in_(agents))
        .group_by(t.reviews.c.agent)
    )
    async with db.reading() as connection:
        found = await connection.execute(query)
    return {agent: Backlog(count, oldest) for agent, count, oldest in found}


def of_tenant(table: FromClause, tenant: str | None) -> list[ColumnElement[bool]]:
    """The conditions for one tenant's rows. Empty means the rows with none, and None means all."""
    if tenant is None:
        return []
    return [table.c.tenant == clean(tenant) if tenant else table.c.tenant.is_(None)]


def _for_roles(roles: Sequence[str], filters: Filters, limit: int, cursor: str | None) -> Any:
    """The keys of one page for each role. The page that is wanted lies among them."""
    if isinstance(roles, str) or len(roles) > MOST_ROLES:
        raise ValueError(f"roles: must be a list of at most {MOST_ROLES} names")
    held = t.review_roles
    order = _urgency(held if filters.user_id is None and not filters.tenant else t.reviews)
    query = select(held.c.run_id, held.c.review_id)
    if equal(t.reviews, filters):
        query = query.join(t.reviews, _same_review(held)).where(*_open(filters))
    query = _most_urgent(query, order, cursor).limit(limit + 1)
    pages = [query.where(held.c.role == clean(role)).subquery() for role in {ANY_ROLE, *roles}]
    return union(*map(select, pages)).subquery()


def _same_review(other: Any) -> ColumnElement[bool]:
    return and_(t.reviews.c.run_id == other.c.run_id, t.reviews.c.review_id == other.c.review_id)


def _urgency(table: Table) -> Order:
    return [table.c.due_at, table.c.opened_at, table.c.run_id, table.c.review_id]


def first_of_each_run(
    query: Select[*tuple[Any, ...]], order: Any, most: int
) -> Select[*tuple[Any, ...]]:
    place = func.row_number().over(partition_by=query.selected_columns.run_id, order_by=order)
    numbered = query.add_columns(place.label("place")).subquery()
    return select(numbered).where(numbered.c.place <= most).order_by(numbered.c.place)


def newest_first(
    query: Select[*tuple[Any, ...]], order: Order, cursor: str | None
) -> Select[*tuple[Any, ...]]:
    if cursor:
        query = query.where(tuple_(*order) < _parse_cursor(cursor, order))
    return query.order_by(*(column.desc() for column in order))


def _most_urgent(query: Select[*tuple[Any, ...]], order: Order, cursor: str | None) -> Any:
    if cursor:
        query = query.where(tuple_(*order) > _parse_cursor(cursor, order))
    return query.order_by(*order)


def _open(filters: Filters) -> list[ColumnElement[bool]]:
    return [t.reviews.c.closed_at.is_(None), *equal(t.reviews, filters)]


def equal(table: Table, filters: Filters) -> list[ColumnElement[bool]]:
    names = ("agent", "user_id", "status", "tool", "stop_reason", "waits_for")
    wanted = [(name, value) for name in names if (value := getattr(filters, name)) is not None]
    found = [_is(table.c[name], value, name in filters.any_case) for name, value in wanted]
    if filters.opened_before:
        found.append(table.c.opened_at < filters.opened_before)
    if filters.due_after:
        found.append(table.c.due_at > filters.due_after)
    return [*found, *of_tenant(table, filters.tenant)]


def _is(column: Any, value: str, any_case: bool) -> ColumnElement[bool]:
    found: ColumnElement[bool] = column == clean(value)
    return func.lower(column) == func.lower(clean(value)) if any_case else found


async def page(
    db: Database, query: Select[*tuple[Any, ...]], order: Order, limit: int
) -> tuple[Sequence[Any], str | None]:
    check_limit(limit)
    async with db.reading() as connection:
        found = (await connection.execute(query.limit(limit + 1))).mappings().all()
    if len(found) <= limit:
        return found, None
    return found[:limit], cursor_of([found[limit - 1][column.name] for column in order])


def check_limit(limit: int) -> None:
    if not 1 <= limit <= MOST_ITEMS:
        raise ValueError(f"limit: must be from 1 to {MOST_ITEMS}")


def cursor_of(last: Sequence[Any]) -> str:
    text = json.dumps(last, default=datetime.isoformat, separators=(",", ":"))
    return base64.urlsafe_b64encode(text.encode()).decode().rstrip("=")


def _parse_cursor(cursor: str, order: Order) -> tuple[Any, ...]:
    try:
        values = json.loads(base64.urlsafe_b64decode(cursor + "=="))
        return tuple(
            datetime.fromisoformat(value).astimezone(UTC)
            if isinstance(column.type, t.UtcDateTime)
            else clean(value)
            for column, value in zip(order, values, strict=True)
        )
    except (ValueError, TypeError, AttributeError, OverflowError, RecursionError):
        raise ValueError("cursor: is not one that this list gave") from None
