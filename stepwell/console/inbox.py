"""The open reviews that one person may decide, in pages.

The store lists by role, and by the run's user. Both lists have one order and share their cursors,
so they are read side by side, a window at a time, and the review's own rules have the last word.
"""

import base64

from pydantic import AwareDatetime

from stepwell.console.access import Person
from stepwell.schemas.base import Wire
from stepwell.schemas.request import User
from stepwell.schemas.reviews import PendingReview
from stepwell.schemas.summaries import Page, ReviewSummary
from stepwell.store import lists
from stepwell.store.database import Database
from stepwell.store.rows import NEVER

WINDOW = 200
SPARE = 20
"""The first window is this much longer than the page, for reviews that the rules leave out."""

Urgency = tuple[AwareDatetime, AwareDatetime, str, str]


class Cursor(Wire):
    window: str | None = None
    after: Urgency | None = None


async def page(
    db: Database,
    person: Person,
    filters: lists.Filters,
    limit: int,
    cursor: str | None,
) -> Page[ReviewSummary]:
    place = _parse_cursor(cursor) if cursor else Cursor()
    size = min(limit + SPARE, WINDOW)
    window, items = place.window, list[ReviewSummary]()
    while True:
        found, following = await _window(db, person.user, filters, window, size)
        for item in found:
            if place.after and _urgency(item) <= place.after:
                continue
            if item.user_id is None or person.barred(item.review, item.user_id, item.tenant):
                continue
            if len(items) == limit:
                return Page[ReviewSummary](items=items, cursor=cursor_after(items[-1].review))
            items.append(item)
        if following is None:
            return Page[ReviewSummary](items=items)
        window, size = following, WINDOW


async def _window(
    db: Database, user: User, filters: lists.Filters, cursor: str | None, size: int
) -> tuple[list[ReviewSummary], str | None]:
    """The next window of both lists, merged as far as both have been read, and its cursor."""
    pages, own_tenant = (
        [await lists.reviews(db, user.roles, filters, size, cursor)],
        user.tenant or "",
    )
    if filters.tenant in (None, own_tenant):
        own = filters._replace(user_id=user.id, tenant=own_tenant)
        pages.append(await lists.reviews(db, None, own, size, cursor))
    merged = {_urgency(item): item for each in pages for item in each.items}
    ends = [(_urgency(each.items[-1]), each.cursor) for each in pages if each.cursor]
    end, following = min(ends) if ends else (None, None)
    return [merged[key] for key in sorted(merged) if end is None or key <= end], following


def _urgency(item: ReviewSummary) -> Urgency:
    return _urgency_of(item.review)


def cursor_after(review: PendingReview) -> str:
    place = Cursor(window=lists.cursor_of(_urgency_of(review)), after=_urgency_of(review))
    return base64.urlsafe_b64encode(place.to_bytes()).decode().rstrip("=")


def _urgency_of(review: PendingReview) -> Urgency:
    return review.expires_at or NEVER, review.opened_at, review.run_id, review.id


def _parse_cursor(cursor: str) -> Cursor:
    try:
        return Cursor.model_validate_json(base64.urlsafe_b64decode(cursor + "=="))
    except ValueError:
        raise ValueError("cursor: is not one that this list gave") from None
