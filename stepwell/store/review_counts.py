"""Counts open reviews by who may decide them, without reading each."""

from collections import Counter
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import func, or_, select

from stepwell.schemas.base import clean
from stepwell.schemas.reviews import Audience, PendingReview
from stepwell.store import lists
from stepwell.store import tables as t
from stepwell.store.database import Database
from stepwell.store.errors import StoreError


class Alike(NamedTuple):
    """Open reviews that the same people may decide."""

    audience: Audience
    agent: str | None
    tool: str | None
    is_of_the_user: bool
    """Their runs' user has the given id."""
    tenant: str | None
    """Set only for those."""
    total: int


async def open_reviews(
    db: Database, tenant: str | None, user_id: str, now: datetime, opened_before: datetime | None
) -> list[Alike]:
    """One whose time is up is left out, though no worker may have closed it yet."""
    r = t.reviews.c
    wanted = [r.closed_at.is_(None), r.due_at > now, *lists.of_tenant(t.reviews, tenant)]
    wanted += [r.opened_at < opened_before] if opened_before else []
    theirs = r.user_id == clean(user_id)
    alike = (r.audience, r.agent, r.tool)
    counted = select(*alike, func.count()).where(*wanted, ~theirs).group_by(*alike)
    singly = select(*alike, r.body, r.user_id, r.tenant).where(*wanted)
    found = Counter[tuple[str, str | None, str | None, bool, str | None]]()
    async with db.reading() as connection:
        groups = (await connection.execute(counted)).all()
        found.update({(a, agent, tool, False, None): n for a, agent, tool, n in groups if a})
        older = any(group.audience is None for group in groups)  # An older worker stored them.
        for row in await connection.execute(
            singly.where(or_(theirs, r.audience.is_(None)) if older else theirs)
        ):
            with suppress(StoreError, ValueError):
                audience = row.audience or _audience(db.codec.review(row.body))
                own = row.user_id == user_id
                found[audience, row.agent, row.tool, own, row.tenant if own else None] += 1
    parsed = {text: Audience.model_validate_json(text) for text in {key[0] for key in found}}
    return [Alike(parsed[key[0]], *key[1:], total) for key, total in found.items()]


def _audience(review: PendingReview) -> str:
    return Audience.of(review).as_text()
