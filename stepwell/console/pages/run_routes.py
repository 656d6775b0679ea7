"""The routes of a run's page and of a conversation's, and of their buttons."""

import asyncio
import re
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from urllib.parse import parse_qsl, quote

from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse

from stepwell.console import rights
from stepwell.console.access import CurrentPerson, Person
from stepwell.console.listing import CurrentListing, Listing
from stepwell.console.pages import language, timeline
from stepwell.console.pages.responses import render
from stepwell.console.prefix import link
from stepwell.console.problems import Problem
from stepwell.console.service import CurrentService, RunView, Service
from stepwell.loop.rules.stop_conditions import usual_advice
from stepwell.schemas import events as ev
from stepwell.schemas.audit import LoggedWrite
from stepwell.schemas.errors import StepwellError
from stepwell.schemas.summaries import Turn
from stepwell.schemas.trace import Trace
from stepwell.schemas.undo import UNDO_PREFIX

LIVE = ("running", "waiting")
TURNS_PER_PAGE = 20
STORE_SECONDS = 0.5
"""A run's page comes from its history, and does not wait long for what the store adds."""

_UNDO_RUN = re.compile(rf"{UNDO_PREFIX}[0-9a-f]{{20}}")

router = APIRouter()


@router.get("/run")
async def run(
    request: Request,
    person: CurrentPerson,
    service: CurrentService,
    listing: CurrentListing,
    id: str,
    page: int | None = None,
    undo: str = "",
) -> Response:
    """`undo` names a run that the form has just started."""
    try:
        view = await service.run(person, id, partial(timeline.window, page))
    except Problem as problem:
        # A reviewer sees a parent only while its sub-agent's review is open.
        if problem.status != 404 or not (review := await service.review_in_place_of(person, id)):
            raise
        return RedirectResponse(link(request, "/review", run=review.run_id, id=review.id), 303)
    trace, turns, writes = view.trace, list[Turn](), await _writes(listing, view)
    with suppress(Problem, StepwellError, TimeoutError):  # A reviewer sees only this run.
        async with asyncio.timeout(STORE_SECONDS):
            turns = (await service.conversation(person, id)).turns
    continued = [turn.run.run_id for turn in turns if turn.run.after == id]
    undone = {write.key for write in writes if write.outcome == "undone"}
    settled = {write.key for write in writes if write.outcome in ("made", "failed", "undone")}
    t = language.translator_of(request)
    return render(
        request,
        "run",
        trace=trace,
        counts=view.counts,
        turns=turns,
        continued=continued,
        started=next((e for e in trace.events[:1] if isinstance(e, ev.Started)), None),
        timeline=timeline.timeline_of(trace.events, page, t, sum(view.counts.values()), view.shown),
        actions=timeline.actions_of(trace.events, undone),
        unmade=[write for write in writes if write.outcome not in ("made", "undone")],
        unsettled=[
            w for w in (trace.result.unsettled if trace.result else ()) if w.key not in settled
        ],
        replies=[e.text for e in trace.events if isinstance(e, ev.Replied) and e.text],
        handoffs=[e for e in trace.events if isinstance(e, ev.HandedOff)],
        not_undone=[e for e in trace.events if isinstance(e, ev.NotUndone)],
        advice=_advice(trace, t, is_staff=not rights.owns(person, trace) or person.is_auditor),
        waited=_waited(trace),
        may_resume=view.may_resume and not continued,
        may_cancel=view.may_cancel,
        undoable=[write for write in view.undoable if write.key not in undone],
        undo_run=undo if view.undoable and _UNDO_RUN.fullmatch(undo) else None,
        evidence=timeline.evidence_of(trace.events),
        may_open=partial(rights.may_open, person, trace),
        web_ui=_web_ui(request, person, service, trace),
        live=trace.status in LIVE,
    )


def _wrote(view: RunView) -> bool:
    return bool(view.counts.keys() & {"write_started", "acted"})


async def _writes(listing: Listing, view: RunView) -> list[LoggedWrite]:
    """The store hears of a terminated run only at the next sweep."""
    writes = await listing.writes_of(view.trace.run_id) if _wrote(view) else []
    for write in writes:
        if (
            view.trace.result is None
            and view.trace.status not in LIVE
            and write.outcome in ("under_way", "pending")
        ):
            write.outcome = "in_doubt"
    return writes


def _web_ui(request: Request, person: Person, service: Service, trace: Trace) -> str | None:
    address = request.app.state.settings.temporal_ui_url
    if not address or (
        rights.owns(person, trace) and not (person.is_auditor or person.is_operator)
    ):
        return None
    namespace, run_id = (
        quote(x, safe="") for x in (service.client.temporal.namespace, trace.run_id)
    )
    return f"{address.rstrip('/')}/namespaces/{namespace}/workflows/{run_id}"


def _waited(trace: Trace) -> float:
    """A run's own clock stands still between its events."""
    is_waiting = any(not wait.uses_time_budget for wait in trace.waits)
    if not (is_waiting and trace.events):
        return trace.usage.waited_seconds
    latest = max(trace.events[-1].at, *(wait.since for wait in trace.waits))
    return trace.usage.waited_seconds + max((datetime.now(UTC) - latest).total_seconds(), 0)


def _advice(trace: Trace, t: language.Translator, *, is_staff: bool) -> str | None:
    """The runtime's own advice is for programmers. The model's, from `give_up`, is shown as it is."""
    if not (trace.result and (stop := trace.result.stop).next):
        return None
    if stop.next != usual_advice(stop.reason):
        return stop.next
    seen = (e.observation.status for e in reversed(trace.events) if isinstance(e, ev.Observed))
    if (
        stop.reason == "no_data"
        and next((s for s in seen if s in ("error", "failed")), "") == "failed"
    ):
        return t("advice.outage")
    if stop.who == "operator" and not is_staff and trace.status == "blocked":
        return t("advice.handed_over" if stop.reason == "handoff" else "advice.not_yours")
    return t.word("advice", stop.reason)


@router.get("/conversation")
async def conversation(
    request: Request,
    person: CurrentPerson,
    service: CurrentService,
    listing: CurrentListing,
    id: str,
    page: int | None = None,
) -> Response:
    """By default, the page that has the run with this id."""
    turns = (await service.conversation(person, id)).turns
    pages = -(-len(turns) // TURNS_PER_PAGE)
    place = next((n for n, turn in enumerate(turns) if turn.run.run_id == id), 0)
    page = min(max(page or place // TURNS_PER_PAGE + 1, 1), pages)
    shown = turns[(page - 1) * TURNS_PER_PAGE : page * TURNS_PER_PAGE]
    views = await asyncio.gather(*(_turn(person, service, turn) for turn in shown))
    wrote = [view.trace.run_id for view in views if view and _wrote(view)]
    undone = await listing.undone_in(wrote) if wrote else set()
    return render(
        request,
        "conversation",
        turns=list(zip(shown, views, strict=True)),
        count=len(turns),
        number=page,
        pages=pages,
        actions_of=partial(timeline.actions_of, undone_since=undone),
        live=any(turn.run.status in LIVE for turn in shown),
    )


async def _turn(person: Person, service: Service, turn: Turn) -> RunView | None:
    with suppress(Problem, StepwellError):
        return await service.run(person, turn.run.run_id, lambda count, _: range(count))
    return None


@router.post("/cancel")
async def cancel(
    request: Request, person: CurrentPerson, service: CurrentService, run: str
) -> Response:
    typed = dict(parse_qsl((await request.body()).decode(errors="replace")))
    await service.cancel(person, run, typed.get("reason", "").strip()[:1000])
    return RedirectResponse(link(request, "/run", id=run, cancelled=1), 303)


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
