"""The routes across runs: search, the list of runs, the writes, and the overview."""

from datetime import UTC, date, datetime, time, timedelta, tzinfo
from typing import Any, get_args

from fastapi import APIRouter, Request, Response

from stepwell.console.access import CurrentPerson
from stepwell.console.listing import CurrentListing
from stepwell.console.pages import charts, language, writes_csv
from stepwell.console.pages.responses import render
from stepwell.console.problems import Problem
from stepwell.schemas.audit import WRITE_OUTCOMES, LoggedWrite
from stepwell.schemas.result import StopReason
from stepwell.store import lists
from stepwell.store.store import STATUSES

PAGE_SIZE = 50
HITS_PER_PAGE = 20
PERIODS = (7, 14, 30, 90)
"""In days."""

router = APIRouter()


def _asked(request: Request) -> dict[str, str]:
    return {name: text for name, value in request.query_params.items() if (text := value.strip())}


def _period(request: Request, asked: dict[str, str]) -> dict[str, datetime]:
    """Days are the viewer's, unless the link is from the overview, whose days are in UTC."""
    zone: tzinfo = UTC if "utc" in asked else language.zone_of(request)
    ends = (("since", time.min), ("until", time.max))
    return {
        n: datetime.combine(date.fromisoformat(asked[n]), at, zone) for n, at in ends if n in asked
    }


@router.get("/search")
async def search(request: Request, person: CurrentPerson, listing: CurrentListing) -> Response:
    asked = _asked(request)
    found = await listing.search(
        person, asked.get("q", ""), None, HITS_PER_PAGE, asked.get("cursor")
    )
    return render(request, "search", found=found, asked=asked)


@router.get("/runs")
async def runs(request: Request, person: CurrentPerson, listing: CurrentListing) -> Response:
    asked = _asked(request)
    period, cursor = _period(request, asked), asked.get("cursor")
    filters = lists.Filters(
        agent=asked.get("agent"),
        user_id=asked.get("user"),
        status=asked.get("status"),
        tenant=asked.get("tenant"),
        tool=asked.get("tool"),
        stop_reason=asked.get("reason"),
        waits_for=asked.get("waits"),
        reviewed="reviewed" in asked,
    )
    paged: dict[str, Any] = {"limit": PAGE_SIZE, "cursor": cursor, **period}
    found = await listing.runs(person, filters, **paged)
    if not found.items and asked.keys() & {"agent", "user", "tool"}:
        found = await listing.runs(person, filters._replace(any_case=lists.NAMES), **paged)
    return render(
        request,
        "runs",
        found=await listing.digests(person, found.items, with_reviews=False),
        following=found.cursor,
        queued=[] if cursor or period else await listing.unstarted(person, filters),
        asked=asked,
        statuses=STATUSES,
        reasons=get_args(StopReason),
    )


def _write_filters(request: Request) -> dict[str, Any]:
    asked = _asked(request)
    names = ("agent", "user", "tenant", "tool", "outcome")
    return {name: asked.get(name) for name in names} | _period(request, asked)


@router.get("/writes")
async def writes(request: Request, person: CurrentPerson, listing: CurrentListing) -> Response:
    asked, filters = _asked(request), _write_filters(request)
    found = await listing.writes(person, limit=PAGE_SIZE, cursor=asked.get("cursor"), **filters)
    return render(request, "writes", found=found, asked=asked, outcomes=WRITE_OUTCOMES)


@router.get("/writes.csv")
async def export(request: Request, person: CurrentPerson, listing: CurrentListing) -> Response:
    """It is sent only once it is whole, so that a failure cannot pass for the end of the list."""
    found, cursor, filters = list[LoggedWrite](), None, _write_filters(request)
    while True:
        page = await listing.writes(person, limit=lists.MOST_ITEMS, cursor=cursor, **filters)
        found, cursor = found + page.items, page.cursor
        if cursor is None:
            break
        if len(found) >= writes_csv.MOST_ROWS:
            raise Problem(
                422,
                "too_many_rows",
                f"Over {writes_csv.MOST_ROWS:,} writes match. Narrow the dates.",
            )
    headers = {"Content-Disposition": "attachment; filename=writes.csv"}
    return Response(writes_csv.of(found), media_type="text/csv; charset=utf-8", headers=headers)


@router.get("/overview")
async def overview(
    request: Request, person: CurrentPerson, listing: CurrentListing, days: int = 14
) -> Response:
    if days not in PERIODS:
        raise ValueError(f"days: must be one of {', '.join(map(str, PERIODS))}")
    today = datetime.now(UTC).date()
    period = [today - timedelta(days=n) for n in reversed(range(days))]
    found = await listing.overview(person, period)
    return render(request, "overview", found=found, period=period, periods=PERIODS, charts=charts)
