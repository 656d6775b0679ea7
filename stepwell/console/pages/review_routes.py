"""The routes of one review's page."""

import asyncio
import secrets
from contextlib import suppress
from typing import Any
from urllib.parse import parse_qsl

from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse

from stepwell.console import inbox
from stepwell.console.access import CurrentPerson, Person
from stepwell.console.listing import CurrentListing, Listing
from stepwell.console.pages import inbox_filters
from stepwell.console.pages.decision_form import decision_from, is_sent_by
from stepwell.console.pages.responses import render
from stepwell.console.pages.review_page import ReviewPage
from stepwell.console.prefix import link
from stepwell.console.problems import problem_of
from stepwell.console.service import CurrentService, ReviewView
from stepwell.schemas.errors import StepwellError
from stepwell.schemas.request import same_person
from stepwell.schemas.reviews import PendingReview

STORE_SECONDS = 3

router = APIRouter()


@router.get("/review")
async def review(
    request: Request,
    person: CurrentPerson,
    service: CurrentService,
    listing: CurrentListing,
    run: str,
    id: str,
    decision: str | None = None,
) -> Response:
    """`decision` names one that was sent. What became of it is read from the trace."""
    found = await service.review(person, run, id)
    view = ReviewPage.of(found)
    if not (decision and is_sent_by(decision, person)):
        mine = (each for each in found.queued if same_person(each.reviewer, person.user))
        decision = next((each.decision_id or "?" for each in mine if found.is_open), None)
    if view and found.closed:
        writes = await listing.writes_of(found.review.run_id)
        view.outcomes = {write.key: write.outcome for write in writes}
    if not decision:
        return _review_page(request, found, view)
    judged = view.judged(person.user, decision) if view else None
    sent = view.fate(judged) if view else "late"
    following = await _following(request, person, listing, found.review)
    return _review_page(request, found, view, sent=sent, judged=judged, following=following)


async def _following(
    request: Request, person: Person, listing: Listing, review: PendingReview
) -> PendingReview | None:
    """The next in the inbox that this person has not approved, or after the last, the first."""
    filters = inbox_filters.filters_of(inbox_filters.asked_in(request))
    with suppress(StepwellError, TimeoutError):  # The receipt matters more.
        async with asyncio.timeout(STORE_SECONDS):
            for cursor in (inbox.cursor_after(review), None):
                for item in (await listing.reviews(person, filters, limit=10, cursor=cursor)).items:
                    approvers = [each.reviewer.id for each in item.review.approvals]
                    if not (
                        item.review.id == review.id or item.unreadable or person.id in approvers
                    ):
                        return item.review
    return None


@router.post("/review")
async def decide(
    request: Request, person: CurrentPerson, service: CurrentService, run: str, id: str
) -> Response:
    """A decision that was not taken gets its form back, with all that was typed."""
    body = (await request.body()).decode(errors="replace")
    typed = dict(parse_qsl(body, keep_blank_values=True))
    found = await service.review(person, run, id)
    if (view := ReviewPage.of(found)) is None:
        return _review_page(request, found, view, 409, typed=typed, fate="late")
    decision, problems = decision_from(view, typed, person)
    if problems:
        fate = "unreadable" if found.is_open else "late"
        return _review_page(request, found, view, 422, typed=typed, fate=fate, problems=problems)
    try:
        receipt = await service.decide(person, run, id, decision)
    except Exception as error:
        problem = problem_of(error)
        if problem.status not in (422, 503):
            raise
        # With the same nonce, a decision that did arrive is not counted again.
        fate = "unsent" if problem.status == 503 else "refused"
        again = {"typed": typed, "nonce": typed.get("nonce", ""), "reason": problem.message}
        return _review_page(request, found, view, problem.status, fate=fate, **again)
    if receipt.applied or receipt.queued:
        asked = inbox_filters.asked_in(request)
        sent = link(request, "/review", run=run, id=id, **asked, decision=decision.decision_id)
        return RedirectResponse(sent, 303)
    found = await service.review(person, run, id)
    fate = "refused" if found.is_open else "late"
    view = ReviewPage.of(found)
    return _review_page(request, found, view, 409, typed=typed, fate=fate, reason=receipt.reason)


def _review_page(
    request: Request, found: ReviewView, view: ReviewPage | None, status: int = 200, **values: Any
) -> Response:
    blank: dict[str, Any] = dict.fromkeys(("fate", "reason", "sent", "judged", "following"))
    blank |= {"typed": {}, "problems": {}, "nonce": secrets.token_hex(16)}
    blank["asked"] = inbox_filters.asked_in(request)
    live = view is not None and (found.is_open or view.trace.status == "running")
    return render(request, "review", status, found=found, view=view, live=live, **blank | values)
