"""The console's lists across runs, with their authorization. They come from the store."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, date, datetime
from typing import Annotated, Any

from fastapi import Depends, Request
from temporalio.service import RPCError

from stepwell.client import Client, internal
from stepwell.console import inbox, redaction, rights
from stepwell.console.access import Person
from stepwell.console.problems import forbidden
from stepwell.history import unstarted
from stepwell.schemas.audit import LoggedWrite, Overview, PastDecision, RunDigest
from stepwell.schemas.summaries import Page, ReviewSummary, RunSummary
from stepwell.store import StoreError, digests, lists, review_counts, search, tallies, write_log
from stepwell.store.review_counts import Alike
from stepwell.store.store import check_status

MOST_ITEMS = 200
TEMPORAL_SECONDS = 2
STORE_SECONDS = 1


class Listing:
    """Lists for a person. It raises Problem, ValueError and the store's errors."""

    def __init__(self, client: Client) -> None:
        self.client, self._db = client, internal.store_of(client).database

    async def runs(
        self,
        person: Person,
        filters: lists.Filters,
        *,
        since: datetime | None = None,
        until: datetime | None = None,
        limit: int = 50,
        cursor: str | None = None,
    ) -> Page[RunSummary]:
        check_status(filters.status)
        wanted = _of_visible_runs(person, filters)._replace(tool=None)
        times = _in_utc("since", since), _in_utc("until", until)
        found = await lists.runs(self._db, wanted, filters.tool, *times, _limit(limit), cursor)
        for run in found.items:
            run.error = redaction.error_for(person, run.error)
        return found

    async def unstarted(self, person: Person, filters: lists.Filters) -> list[RunSummary]:
        """None are listed while Temporal does not answer."""
        wanted = _of_visible_runs(person, filters)
        if (
            wanted.status not in (None, "running")
            or wanted.tool
            or wanted.stop_reason
            or wanted.waits_for
        ):
            return []

        def fits(run: RunSummary) -> bool:
            return (
                wanted.user_id in (None, run.user_id)
                and wanted.tenant in (None, run.tenant or "")
                and (wanted.agent or "").casefold() in ("", (run.agent or "").casefold())
            )

        with suppress(RPCError, TimeoutError):
            async with asyncio.timeout(TEMPORAL_SECONDS):
                found = await unstarted.runs(self.client.temporal, internal.store_of(self.client))
            return list(filter(fits, found))
        return []

    async def digests(
        self, person: Person, runs: Sequence[RunSummary], *, with_reviews: bool = True
    ) -> list[RunDigest]:
        """Of runs that this person may see."""
        found = await digests.of_runs(self._db, runs, with_reviews=with_reviews)
        return [_redacted(person, each) for each in found]

    async def search(
        self, person: Person, query: str, tenant: str | None, limit: int, cursor: str | None
    ) -> Page[RunDigest]:
        """The cursor is made from what this person may see, since it says that a run matches."""
        viewer = None if person.is_auditor else person.user
        has_default_role = person.reviewer_role in person.roles
        scope = search.Scope(rights.tenant_listed(person, tenant), viewer, has_default_role)
        runs: list[RunSummary] = []
        while len(runs) <= _limit(limit):
            found = await search.runs(self._db, query, scope, limit + 1, cursor)
            runs += await self._visible(person, found.items)
            if (cursor := found.cursor) is None:
                break
        last = runs[limit - 1] if len(runs) > limit else None
        following = lists.cursor_of([last.started_at, last.run_id]) if last else None
        return Page[RunDigest](items=await self.digests(person, runs[:limit]), cursor=following)

    async def _visible(self, person: Person, runs: list[RunSummary]) -> list[RunSummary]:
        """The store goes by roles, and the rules of a review have the last word."""
        others = {run.run_id: run for run in runs if not person.is_user(run.user_id, run.tenant)}
        if person.is_auditor or not others:
            return runs
        seen, audiences = await search.reasons_to_see(self._db, person.user, list(others))
        for run_id, audience in audiences:
            run = others[run_id]
            if not person.barred(audience, run.user_id or "", run.tenant):
                seen.add(run_id)
        return [run for run in runs if run.run_id in seen or run.run_id not in others]

    async def reviews(
        self,
        person: Person,
        filters: lists.Filters,
        *,
        everyone: bool = False,
        limit: int = 50,
        cursor: str | None = None,
    ) -> Page[ReviewSummary]:
        """The open reviews that this person may decide, most urgent first."""
        filters = filters._replace(tenant=rights.tenant_listed(person, filters.tenant))
        if everyone:
            _require_auditor(person, "list everyone's reviews")
            return await lists.reviews(self._db, None, filters, _limit(limit), cursor)
        found = await inbox.page(self._db, person, filters, _limit(limit), cursor)
        for item in found.items:
            item.review = redaction.Redactor(person, item.user_id or "", item.tenant).review(
                item.review
            )
        return found

    async def open_reviews(
        self, person: Person, opened_before: datetime | None = None
    ) -> list[Alike]:
        """How many this person may decide, for each agent and tool."""
        now = datetime.now(UTC)
        found = await review_counts.open_reviews(
            self._db, person.tenant, person.id, now, opened_before
        )

        def may_decide(each: Alike) -> bool:
            of = (person.id, each.tenant) if each.is_of_the_user else ("", person.tenant)
            return not person.barred(each.audience, *of)

        return list(filter(may_decide, found))

    async def decided(self, person: Person, limit: int, cursor: str | None) -> Page[PastDecision]:
        found = await digests.decided_by(self._db, person.user, _limit(limit), cursor)
        for item in found.items:
            item.review.review = redaction.outline_of(item.review.review)
        return found

    async def writes(
        self, person: Person, *, tenant: str | None = None, limit: int = 50, **filters: Any
    ) -> Page[LoggedWrite]:
        """`filters` are those of `Client.writes`."""
        _require_auditor(person, "list writes")
        filters |= {name: _in_utc(name, filters.get(name)) for name in ("since", "until")}
        return await self.client.writes(
            tenant=rights.tenant_listed(person, tenant), limit=limit, **filters
        )

    async def writes_of(self, run_id: str) -> list[LoggedWrite]:
        """The latest, of a run that the caller has been allowed to see. None, if the store is slow."""
        with suppress(StoreError, TimeoutError):
            async with asyncio.timeout(STORE_SECONDS):
                return await write_log.of_run(self._db, run_id)
        return []

    async def undone_in(self, run_ids: Sequence[str]) -> set[str]:
        """The keys of the writes that `writes_of` would give as undone, in one query."""
        with suppress(StoreError, TimeoutError):
            async with asyncio.timeout(STORE_SECONDS):
                return await write_log.undone_in(self._db, run_ids)
        return set()

    async def overview(self, person: Person, days: Sequence[date]) -> Overview:
        _require_auditor(person, "see the overview")
        return await tallies.overview(self._db, days, person.tenant)


async def _listing(request: Request) -> Listing:
    client = request.app.state.client_for(request)
    await internal.wait_for_the_store(client)
    return Listing(client)


CurrentListing = Annotated[Listing, Depends(_listing)]


def _of_visible_runs(person: Person, filters: lists.Filters) -> lists.Filters:
    tenant = rights.tenant_listed(person, filters.tenant)
    if person.is_auditor:
        return filters._replace(tenant=tenant)
    own_tenant = person.tenant or ""
    if filters.user_id not in (None, person.id) or tenant not in (None, own_tenant):
        raise forbidden("Only an auditor may list the runs of others.")
    return filters._replace(
        user_id=person.id, tenant=own_tenant, any_case=filters.any_case - {"user_id"}
    )


def _redacted(person: Person, found: RunDigest) -> RunDigest:
    if not person.is_auditor:
        found.run.error = redaction.error_for(person, found.run.error)
        for each in found.reviews:
            each.review = redaction.outline_of(each.review)
        for write in found.writes:
            write.detail = None
    return found


def _require_auditor(person: Person, to: str) -> None:
    if not person.is_auditor:
        raise forbidden(f"Only an auditor may {to}.")


def _limit(limit: int) -> int:
    if not 1 <= limit <= MOST_ITEMS:
        raise ValueError(f"limit: must be from 1 to {MOST_ITEMS}")
    return limit


def _in_utc(name: str, moment: datetime | None) -> datetime | None:
    try:
        return moment.astimezone(UTC) if moment else None
    except OverflowError:
        raise ValueError(f"{name}: is out of range") from None
