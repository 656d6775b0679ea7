"""Finds the runs that have all of a query's terms, newest first.

It walks the index of the rarest term, and looks the others up. So a page costs the same in a large
store as in a small one, unless all the terms are common and seldom come together.
"""

from collections import Counter
from contextlib import suppress
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Select, func, literal, or_, select, union_all
from sqlalchemy.ext.asyncio import AsyncConnection

from stepwell.schemas.base import clean, dumps
from stepwell.schemas.request import User
from stepwell.schemas.reviews import PendingReview
from stepwell.schemas.summaries import Page, RunSummary
from stepwell.store import lists, search_terms
from stepwell.store import tables as t
from stepwell.store.database import Database
from stepwell.store.errors import StoreError
from stepwell.store.projection import ANY_ROLE

QUERY_CHARACTERS = 200
MOST_TERMS = 12
"""Of a query with more, the longest count."""
FEW = 500

Query = Select[*tuple[Any, ...]]


class Scope(NamedTuple):
    tenant: str | None = None
    viewer: User | None = None
    """Only their own runs, those that they have decided in, and those with a review for them."""
    has_default_role: bool = False
    """They may decide the reviews that name nobody."""


async def runs(
    db: Database, words: str, scope: Scope, limit: int, cursor: str | None
) -> Page[RunSummary]:
    if len(words) > QUERY_CHARACTERS:
        raise ValueError(f"query: must be at most {QUERY_CHARACTERS} characters")
    lists.check_limit(limit)
    terms = sorted(search_terms.of_query(clean(words)), key=lambda term: (-len(term), term))
    if not terms:
        return Page[RunSummary](items=[])
    if scope.tenant:
        terms.insert(0, search_terms.of_tenant(clean(scope.tenant)))
    secrets = search_terms.secrets_of(db.codec)
    wanted = [
        {
            search_terms.digest(mark + term, s): bool(mark)
            for mark in ("", search_terms.FOR_STAFF)
            for s in secrets
        }
        for term in terms[:MOST_TERMS]
    ]
    async with db.reading() as connection:
        counts = await _counts(connection, [digest for each in wanted for digest in each])
        wanted = [{d: staff for d, staff in each.items() if counts[d]} for each in wanted]
        rarest = min(wanted, key=lambda each: sum(counts[d] for d in each))
        if not rarest:
            return Page[RunSummary](items=[])
        query = select(t.runs).where(*lists.of_tenant(t.runs, scope.tenant))
        query = query.where(
            *(_has(each, scope) for each in wanted if each is not rarest or scope.viewer)
        )
        few = None
        if scope.viewer:
            query = query.where(_is_visible(scope.viewer, scope.has_default_role))
            if sum(counts[d] for d in rarest) >= FEW:
                few = await _few_visible(connection, scope.viewer, scope.has_default_role)
        if few is None:
            walks = [_walk(query, digest, cursor) for digest in rarest]
        else:
            walks = [_newest(query.where(t.runs.c.run_id.in_(few)), t.runs, cursor)]
        found = {
            (row["started_at"], row["run_id"]): row
            for walk in walks
            for row in (await connection.execute(walk.limit(limit + 1))).mappings()
        }
    keys = sorted(found, reverse=True)
    following = lists.cursor_of(keys[limit - 1]) if len(keys) > limit else None
    return Page[RunSummary](items=[RunSummary(**found[k]) for k in keys[:limit]], cursor=following)


async def _counts(connection: AsyncConnection, digests: list[int]) -> Counter[int]:
    """Up to FEW each."""
    term = t.search_terms.c.term
    some = [select(term).where(term == each).limit(FEW).subquery() for each in digests]
    counted = [select(literal(n), func.count()).select_from(each) for n, each in enumerate(some)]
    found = await connection.execute(union_all(*counted))
    return Counter({digests[n]: count for n, count in found})


def _has(digests: dict[int, bool], scope: Scope) -> ColumnElement[bool]:
    other, run = t.search_terms.alias(), t.runs.c
    of_the_run = select(other.c.term).where(
        other.c.started_at == run.started_at, other.c.run_id == run.run_id
    )
    any_term = _any(of_the_run.where(other.c.term.in_(digests)))
    if scope.viewer is None:
        return any_term
    plain = _any(
        of_the_run.where(other.c.term.in_([d for d, staff in digests.items() if not staff]))
    )
    return or_(plain, any_term & (run.user_id != clean(scope.viewer.id)))


def _any(query: Query) -> ColumnElement[bool]:
    """As EXISTS, which PostgreSQL may turn into a join that reads every row of a common term."""
    return query.limit(1).correlate(t.runs).scalar_subquery().is_not(None)


def _walk(query: Query, digest: int, cursor: str | None) -> Query:
    terms = t.search_terms
    joined = query.select_from(terms).join(t.runs, t.runs.c.run_id == terms.c.run_id)
    return _newest(joined.where(terms.c.term == digest), terms, cursor)


def _newest(query: Query, table: Any, cursor: str | None) -> Query:
    return lists.newest_first(query, [table.c.started_at, table.c.run_id], cursor)


def _sources(viewer: User, has_default_role: bool) -> list[Query]:
    """The ids of the runs that someone may see. It is a few too many: see `reasons_to_see`."""
    own, held, r = t.runs.alias(), t.review_roles.c, t.reviews.c
    roles = [*map(clean, viewer.roles), *[ANY_ROLE] * has_default_role]
    name, tenant = clean(viewer.id), viewer.tenant or ""
    return [
        select(own.c.run_id).where(own.c.user_id == name, *lists.of_tenant(own, tenant)),
        _decided_in(viewer),
        select(held.run_id).where(held.role.in_(roles)),
        select(r.run_id).where(
            r.closed_at.is_(None), r.audience.contains(dumps(name), autoescape=True)
        ),
    ]


def _decided_in(viewer: User) -> Query:
    theirs = {"reviewer": clean(viewer.id), "reviewer_tenant": clean(viewer.tenant or "")}
    return select(t.decisions.c.run_id).filter_by(**theirs)


def _is_visible(viewer: User, has_default_role: bool) -> ColumnElement[bool]:
    sources = _sources(viewer, has_default_role)
    return or_(*(_any(each.where(each.selected_columns[0] == t.runs.c.run_id)) for each in sources))


async def _few_visible(
    connection: AsyncConnection, viewer: User, has_default_role: bool
) -> list[str] | None:
    found = list(
        await connection.scalars(union_all(*_sources(viewer, has_default_role)).limit(FEW))
    )
    return found if len(found) < FEW else None


async def reasons_to_see(
    db: Database, viewer: User, run_ids: list[str]
) -> tuple[set[str], list[tuple[str, PendingReview]]]:
    """Those of these runs in which someone has decided, and their open reviews that can be read."""
    decided, r = _decided_in(viewer).where(t.decisions.c.run_id.in_(run_ids)), t.reviews.c
    still_open = select(r.run_id, r.body).where(r.run_id.in_(run_ids), r.closed_at.is_(None))
    reviews = []
    async with db.reading() as connection:
        for run_id, body in await connection.execute(still_open):
            with suppress(StoreError, ValueError):
                reviews.append((run_id, db.codec.review(body)))
        return set(await connection.scalars(decided)), reviews
