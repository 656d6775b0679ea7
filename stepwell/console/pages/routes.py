"""The routes of the pages: the inbox, a review, a run, and the list of runs."""

import asyncio
import re
import secrets
from contextlib import suppress
from datetime import UTC, date, datetime, time
from functools import partial
from typing import Any, get_args
from urllib.parse import parse_qsl, quote

from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse

from stepwell.console.access import CurrentPerson
from stepwell.console.pages import language
from stepwell.console.pages.decision_form import decision_from
from stepwell.console.pages.responses import render
from stepwell.console.pages.review_page import ReviewPage
from stepwell.console.pages.timeline import actions_of, evidence_of, timeline_of
from stepwell.console.prefix import link
from stepwell.console.problems import Problem, problem_of
from stepwell.console.service import CurrentService, ReviewView, may_open
from stepwell.schemas import events as ev
from stepwell.schemas.errors import StepwellError
from stepwell.schemas.result import Interruption, RunStatus
from stepwell.schemas.undo import UNDO_PREFIX

STATUSES = (*get_args(RunStatus), *get_args(Interruption))
LIVE = ("running", "waiting")
PAGE_SIZE = 50
STORE_SECONDS = 0.5
"""A run's page comes from its history, and does not wait long for what the store adds."""

_UNDO_RUN = re.compile(rf"{UNDO_PREFIX}[0-9a-f]{{20}}")

router = APIRouter(include_in_schema=False)


@router.get("/")
async def inbox(
    request: Request, person: CurrentPerson, service: CurrentService, cursor: str | None = None
) -> Response:
    found = await service.reviews(person, limit=PAGE_SIZE, cursor=cursor)
    return render(request, "inbox", found=found, cursor=cursor, live=True)


@router.get("/runs")
async def runs(request: Request, person: CurrentPerson, service: CurrentService) -> Response:
    asked = {name: value for name, value in request.query_params.items() if value}
    names = ("agent", "user", "tenant", "status", "tool", "cursor")
    filters: dict[str, Any] = {name: asked.get(name) for name in names}
    for name, hour in (("since", time.min), ("until", time.max)):
        if name in asked:
            filters[name] = datetime.combine(date.fromisoformat(asked[name]), hour, UTC)
    found = await service.runs(person, limit=PAGE_SIZE, **filters)
    return render(request, "runs", found=found, asked=asked, statuses=STATUSES)


@router.get("/run")
async def run(
    request: Request,
    person: CurrentPerson,
    service: CurrentService,
    id: str,
    page: int | None = None,
    undo: str = "",
) -> Response:
    """`undo` names a run that the form has just started."""
    view = await service.run(person, id)
    trace, conversation = view.trace, None
    with suppress(Problem, StepwellError, TimeoutError):  # A reviewer sees only this run.
        conversation = await asyncio.wait_for(service.conversation(person, id), STORE_SECONDS)
    web_ui = request.app.state.settings.temporal_ui_url
    namespace = service.client.temporal.namespace
    path = f"namespaces/{quote(namespace, safe='')}/workflows/{quote(id, safe='')}"
    return render(
        request,
        "run",
        trace=trace,
        conversation=conversation,
        started=next((e for e in trace.events[:1] if isinstance(e, ev.Started)), None),
        timeline=timeline_of(
            trace.events, page, language.Translator(language.language_of(request))
        ),
        actions=actions_of(trace.events),
        replies=[e.text for e in trace.events if isinstance(e, ev.Replied) and e.text],
        handoffs=[e for e in trace.events if isinstance(e, ev.HandedOff)],
        not_undone=[e for e in trace.events if isinstance(e, ev.NotUndone)],
        may_resume=view.may_resume,
        undoable=view.undoable,
        undo_run=undo if view.undoable and _UNDO_RUN.fullmatch(undo) else None,
        evidence=evidence_of(trace.events),
        may_open=partial(may_open, person, trace),
        web_ui=web_ui and f"{web_ui.rstrip('/')}/{path}",
        live=trace.status in LIVE,
    )


@router.post("/resume")
async def resume(
    request: Request, person: CurrentPerson, service: CurrentService, run: str
) -> Response:
    return RedirectResponse(link(request, "/run", id=await service.resume(person, run)), 303)


@router.post("/undo")
async def undo(
    request: Request, person: CurrentPerson, service: CurrentService, run: str
) -> Response:
    """It leads back to the ended run, since whoever asks need not be one who may see the new one."""
    typed = parse_qsl((await request.body()).decode(errors="replace"))
    started = await service.undo(person, run, [value for name, value in typed if name == "write"])
    return RedirectResponse(link(request, "/run", id=run, undo=started), 303)


@router.get("/review")
async def review(
    request: Request,
    person: CurrentPerson,
    service: CurrentService,
    run: str,
    id: str,
    decision: str | None = None,
) -> Response:
    """`decision` names one that was sent. What became of it is read from the trace."""
    found = await service.review(person, run, id)
    if not decision:
        return _review_page(request, found)
    view = ReviewPage.of(found)
    judged = view.judged(person.user, decision) if view else None
    sent = view.fate(judged) if view else "late"
    return _review_page(request, found, sent=sent, judged=judged)


@router.post("/review")
async def decide(
    request: Request, person: CurrentPerson, service: CurrentService, run: str, id: str
) -> Response:
    """A decision that was not taken gets its form back, with all that was typed."""
    body = (await request.body()).decode(errors="replace")
    typed = dict(parse_qsl(body, keep_blank_values=True))
    found = await service.review(person, run, id)
    if (view := ReviewPage.of(found)) is None:
        return _review_page(request, found, 409, typed=typed, fate="late")
    decision, problems = decision_from(view, typed)
    if problems:
        fate = "unreadable" if found.is_open else "late"
        return _review_page(request, found, 422, typed=typed, fate=fate, problems=problems)
    try:
        receipt = await service.decide(person, run, id, decision)
    except Exception as error:
        problem = problem_of(error)
        if problem.status not in (422, 503):
            raise
        # With the same nonce, a decision that did arrive is not counted again.
        fate = "unsent" if problem.status == 503 else "refused"
        again = {"typed": typed, "nonce": typed.get("nonce", ""), "reason": problem.message}
        return _review_page(request, found, problem.status, fate=fate, **again)
    if receipt.applied or receipt.queued:
        sent = link(request, "/review", run=run, id=id, decision=decision.decision_id)
        return RedirectResponse(sent, 303)
    found = await service.review(person, run, id)
    fate = "refused" if found.is_open else "late"
    return _review_page(request, found, 409, typed=typed, fate=fate, reason=receipt.reason)


def _review_page(request: Request, found: ReviewView, status: int = 200, **values: Any) -> Response:
    view = ReviewPage.of(found)
    blank: dict[str, Any] = dict.fromkeys(("fate", "reason", "sent", "judged"))
    blank |= {"typed": {}, "problems": {}, "nonce": secrets.token_hex(16)}
    live = view is not None and (found.is_open or view.trace.status == "running")
    return render(request, "review", status, found=found, view=view, live=live, **blank | values)
