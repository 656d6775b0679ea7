"""The routes of the inbox: its list, several reviews decided together, and past decisions."""

import asyncio
import secrets
from collections import Counter
from dataclasses import dataclass
from typing import Annotated
from urllib.parse import parse_qsl

from fastapi import APIRouter, Query, Request, Response

from stepwell.console.access import CurrentPerson, Person
from stepwell.console.listing import CurrentListing
from stepwell.console.pages import inbox_filters
from stepwell.console.pages.decision_form import decision_from
from stepwell.console.pages.responses import render
from stepwell.console.pages.review_page import ReviewPage
from stepwell.console.problems import Problem, problem_of
from stepwell.console.service import CurrentService, ReviewView, Service

PAGE_SIZE = 50

router = APIRouter()


@router.get("/")
async def inbox(
    request: Request, person: CurrentPerson, listing: CurrentListing, cursor: str | None = None
) -> Response:
    asked = inbox_filters.asked_in(request)
    filters = inbox_filters.filters_of(asked)
    found = await listing.reviews(person, filters, limit=PAGE_SIZE, cursor=cursor)
    everything = await listing.open_reviews(person)
    old = (
        await listing.open_reviews(person, filters.opened_before) if "age" in asked else everything
    )
    matching = [
        g for g in old if filters.tool in (None, g.tool) and filters.agent in (None, g.agent)
    ]
    choices: dict[str, Counter[str]] = {"tool": Counter(), "agent": Counter()}
    for name, counts in choices.items():
        counts.update({asked[name]: 0} if name in asked else {})
        for group in everything:
            counts.update({value: group.total} if (value := getattr(group, name)) else {})
    return render(
        request,
        "inbox",
        found=found,
        cursor=cursor,
        asked=asked,
        ages=inbox_filters.AGES,
        choices=choices,
        total=sum(group.total for group in everything),
        matching=sum(group.total for group in matching),
        live=True,
    )


@router.get("/decided")
async def decided(
    request: Request, person: CurrentPerson, listing: CurrentListing, cursor: str | None = None
) -> Response:
    found = await listing.decided(person, PAGE_SIZE, cursor)
    return render(request, "decided", found=found, cursor=cursor)


@dataclass
class Picked:
    """One of several reviews that are decided together."""

    pick: str
    found: ReviewView
    view: ReviewPage | None
    fate: str | None = None
    reason: str | None = None
    decision_id: str | None = None

    @property
    def is_due(self) -> bool:
        found = self.found
        return bool(self.view and found.is_open and not (found.barred or self.view.has_expired))


@router.get("/reviews")
async def together(
    request: Request,
    person: CurrentPerson,
    service: CurrentService,
    pick: Annotated[list[str] | None, Query()] = None,
) -> Response:
    return _page(request, await _picked(person, service, pick or []))


@router.post("/reviews")
async def decide_together(
    request: Request, person: CurrentPerson, service: CurrentService
) -> Response:
    """Each is a decision of its own, with its own receipt. Sent again, each counts once."""
    fields = parse_qsl((await request.body()).decode(errors="replace"), keep_blank_values=True)
    typed = dict(fields)
    if typed.get("pane") not in ("approve", "reject"):
        raise ValueError("This form names no decision. Reload the page, and send it again.")
    picked = await _picked(person, service, [value for name, value in fields if name == "pick"])
    if typed["pane"] == "reject" and not typed.get("comment", "").strip():
        return _page(request, picked, 422, lacks_reason=True)
    await asyncio.gather(*(_decide(person, service, each, typed) for each in picked))
    return _page(request, picked, is_sent=True)


async def _picked(person: Person, service: Service, picks: list[str]) -> list[Picked]:
    """A pick is a review's id, a space, and its run's id."""
    picks = list(dict.fromkeys(picks))
    if not 1 <= len(picks) <= PAGE_SIZE:
        raise Problem(422, "pick_some", f"Choose from 1 to {PAGE_SIZE} reviews.")
    named = [pick.partition(" ") for pick in picks]
    found = await asyncio.gather(*(service.review(person, run, id) for id, _, run in named))
    kinds = {(each.review.tool, each.review.kind, each.review.subject) for each in found}
    if len(kinds) > 1 or kinds.pop()[1:] != ("action", "call"):
        raise Problem(422, "pick_one_tool", "Only calls of one tool can be decided together.")
    return [
        Picked(pick, each, ReviewPage.of(each)) for pick, each in zip(picks, found, strict=True)
    ]


async def _decide(person: Person, service: Service, item: Picked, typed: dict[str, str]) -> None:
    review = item.found.review
    if item.view is None:
        item.fate = "late"
        return
    decision, _ = decision_from(item.view, typed, person)
    try:
        receipt = await service.decide(person, review.run_id, review.id, decision)
        item.found = await service.review(person, review.run_id, review.id)
    except Exception as error:  # One failure must not hide the others' receipts.
        problem = problem_of(error)
        item.fate, item.reason = "unsent" if problem.status >= 500 else "refused", problem.message
        return
    item.view, item.decision_id = ReviewPage.of(item.found), decision.decision_id
    if item.view and (receipt.applied or receipt.queued):
        item.fate = item.view.fate(item.view.judged(person.user, decision.decision_id or ""))
        if receipt.applied and item.fate in ("queued", "late"):  # History may lag behind a receipt.
            item.fate = "taken"
    else:
        item.fate, item.reason = "refused" if item.found.is_open else "late", receipt.reason


def _page(
    request: Request,
    picked: list[Picked],
    status: int = 200,
    *,
    is_sent: bool = False,
    lacks_reason: bool = False,
) -> Response:
    values = {"is_sent": is_sent, "lacks_reason": lacks_reason, "nonce": secrets.token_hex(16)}
    return render(request, "together", status, picked=picked, **values)
