"""The console's operations on one run, with their authorization. `listing` has those across runs."""

import asyncio
import re
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import aclosing
from copy import deepcopy
from dataclasses import dataclass
from typing import Annotated, cast

from fastapi import Depends, Request
from temporalio.converter import PayloadCodec

from stepwell.agents.files import File
from stepwell.analysis.agents import spec_at
from stepwell.analysis.follow_ups import can_resume, undoable_writes
from stepwell.client import Client, RunNotFound, internal
from stepwell.client.unsent_decision import UnsentDecision
from stepwell.console import files, redaction, rights
from stepwell.console.access import Person
from stepwell.console.problems import Problem, forbidden, not_found
from stepwell.history import traces
from stepwell.history.cache import CachedRun
from stepwell.history.files import files_in
from stepwell.loop import ids
from stepwell.loop.reducer.reviews import with_approval
from stepwell.loop.rules.reviews import why_barred
from stepwell.schemas import events as ev
from stepwell.schemas.base import Json
from stepwell.schemas.callbacks import Resolution
from stepwell.schemas.files import Attachment, FileRef
from stepwell.schemas.request import RESUME_PREFIX, Budget, ImportedTurn
from stepwell.schemas.reservations import RECOVERY_PREFIX
from stepwell.schemas.result import Result, Status
from stepwell.schemas.reviews import Decision, PendingReview, Receipt
from stepwell.schemas.summaries import Conversation
from stepwell.schemas.trace import Trace
from stepwell.schemas.undo import UNDO_PREFIX, GroupWrite

READ_SECONDS = 30

_OWN_IDS = re.compile(
    rf"stepwell(-[0-9a-f]{{16}})?:|{RECOVERY_PREFIX}|{UNDO_PREFIX}|{RESUME_PREFIX}"
)
"""How Stepwell's own ids begin. A run that took one first would keep the real one from starting."""


@dataclass
class RunView:
    """A run as one person may see it, and what they may do now that it has ended."""

    trace: Trace
    """While the run is live, it has only the events that are shown, and a few others."""
    counts: dict[str, int]
    """Of all its events, by type."""
    shown: range
    """Their `seq`."""
    may_resume: bool
    may_cancel: bool
    undoable: list[GroupWrite]


@dataclass
class ReviewView:
    """A review as one person may see it."""

    review: PendingReview
    """With its approvals and escalations so far."""
    agent: str | None
    user_id: str | None
    tenant: str | None
    is_open: bool
    closed: ev.ReviewClosed | None
    """Absent while it is open, and if its run was terminated."""
    barred: str | None
    """Why this person may only look."""
    trace: Trace | None
    """Absent if the review was this person's to decide, and closed without them."""
    queued: list[Decision]
    """Decisions on it that no worker has judged yet, oldest first."""


class Service:
    """Acts for a person. It raises Problem, ValueError and the client's errors: see `problem_of`."""

    def __init__(self, client: Client) -> None:
        self.client = client

    async def start(
        self,
        person: Person,
        agent: str,
        input: str,
        *,
        key: str | None = None,
        run_id: str | None = None,
        budget: Budget | None = None,
        after: str | None = None,
        context: Json | None = None,
        attachments: list[Attachment] | None = None,
        history: list[ImportedTurn] | None = None,
    ) -> str:
        """Start a run, and return its id. One made from `key` includes the user, so it is theirs alone."""
        if run_id is not None and not person.is_service:
            raise forbidden("Only a service may choose a run_id. Send a key to start a run once.")
        if (context is not None or history is not None) and not person.is_service:
            raise forbidden("Only a service may set context or history, since a run trusts them.")
        if run_id is not None and key is not None:
            raise ValueError("give key or run_id, not both")
        if run_id is not None and (own := _OWN_IDS.match(run_id)):
            raise ValueError(f"run_id: those that begin with {own[0]} are Stepwell's own")
        if after is not None and not rights.owns(person, await self._read(after)):
            raise not_found()
        if key is not None:
            tenant = [person.tenant] if person.tenant else []
            run_id = f"run-{ids.digest('start', person.id, key, *tenant)}"
        run = await self.client.start(
            agent,
            input,
            user=person.user,
            run_id=run_id,
            budget=budget,
            after=after,
            context=context,
            attachments=await files.attachable(self.client, person.user, attachments),
            history=[turn.model_dump() for turn in history or ()] or None,
        )
        return run.id

    async def upload(self, person: Person, file: File) -> FileRef:
        await files.check_quota(self.client, person.user, 1)
        return await self.client.upload(file, user=person.user)

    async def file(self, person: Person, run_id: str, file_id: str) -> File:
        if file_id not in files_in(await self.trace(person, run_id)):
            raise not_found("file")
        try:
            return await self.client.run(run_id).file(file_id)
        except ValueError:  # It has been purged.
            raise not_found("file") from None

    async def conversation(self, person: Person, id: str) -> Conversation:
        """For its own user, and for auditors."""
        found = await self.client.conversation(id)
        run = found.turns[0].run
        audits = person.is_auditor and person.reaches(run.tenant)
        if not (audits or person.is_user(run.user_id, run.tenant)):
            raise not_found()
        return found

    async def status(self, person: Person, run_id: str) -> Status:
        trace = await self._visible(person, run_id)
        status = await self.client.run(run_id).status()
        return self._redactor(person, trace).status(status)

    async def result(self, person: Person, run_id: str, wait: float = 0) -> Result | None:
        """None if the run has not ended within `wait` seconds."""
        trace = await self._visible(person, run_id)
        ended = trace.status not in ("running", "waiting")
        if not (ended or wait):
            return None
        redactor = self._redactor(person, trace)
        try:
            async with asyncio.timeout(READ_SECONDS if ended else wait):
                result = await self.client.run(run_id).result()
        except TimeoutError:
            return redactor.result(trace.result)
        if rights.owns(person, trace):
            return redactor.result(result)
        trace = await self._visible(person, run_id)  # Its result lacks the unscreened messages.
        return redactor.result(trace.result)

    async def trace(self, person: Person, run_id: str) -> Trace:
        trace = await self._visible(person, run_id)
        return self._redactor(person, trace).trace(trace)

    async def run(
        self, person: Person, run_id: str, choose: Callable[[int, bool], range]
    ) -> RunView:
        """`choose` says which events to show, given their number and whether the run is live."""
        cached = await self._cached(run_id)
        record, run, counts = cached.record, cached.run, dict(cached.counts)
        live = not (record.interruption or (run and run.result))
        shown = choose(len(record.events), live)
        trace = await self._trace(run_id, cached, cached.outline(shown) if live else record.events)
        if not rights.may_see(person, trace):
            raise not_found()
        redacted = self._redactor(person, trace).trace(trace)
        return RunView(
            redacted,
            counts,
            shown,
            may_resume=not rights.why_no_resume(person, trace) and can_resume(trace),
            may_cancel=live and not rights.why_no_cancel(person, trace),
            undoable=[] if rights.why_no_undo(person, trace) else undoable_writes(redacted),
        )

    async def review_in_place_of(self, person: Person, run_id: str) -> PendingReview | None:
        """The latest review, in the run or below it, through which this person could see the run."""
        trace = await self._read(run_id)
        for event in reversed(trace.events):
            opened = [event.review] if isinstance(event, ev.ReviewOpened) else []
            for review in event.reviews if isinstance(event, ev.ChildWaiting) else opened:
                if not rights.barred(person, review, trace):
                    return review
        return None

    async def events(
        self, person: Person, run_id: str, offset: int = 0
    ) -> AsyncGenerator[ev.Event, None]:
        """The events, until the run ends or the person may no longer see it. A refusal comes at once."""
        trace = await self._visible(person, run_id)
        redactor = self._redactor(person, trace)
        if offset <= len(trace.events):
            redactor.spec = spec_at(trace.events, offset)
        always_visible = rights.always_sees(person, trace)

        async def follow() -> AsyncGenerator[ev.Event, None]:
            source = cast(AsyncGenerator[ev.Event, None], self.client.run(run_id).events(offset))
            async with aclosing(source):
                async for event in source:
                    yield redactor.event(event)
                    closes = isinstance(event, ev.ReviewClosed | ev.ChildWaiting)
                    recheck = closes and not always_visible and event.seq >= len(trace.events)
                    if recheck and not rights.may_see(person, await self._read(run_id)):
                        raise not_found()

        return follow()

    async def message(
        self,
        person: Person,
        run_id: str,
        text: str,
        id: str | None = None,
        attachments: list[Attachment] | None = None,
    ) -> Receipt:
        await self._own(person, run_id)
        attached = await files.attachable(self.client, person.user, attachments)
        return await self.client.run(run_id).message(text, id=id, attachments=attached)

    async def cancel(self, person: Person, run_id: str, reason: str = "") -> None:
        trace = await self._visible(person, run_id)
        if why := rights.why_no_cancel(person, trace):
            raise forbidden(why)
        if not rights.owns(person, trace):
            reason = f"By {person.id}. {reason}".strip()
        if trace.status in ("running", "waiting"):
            await self.client.run(run_id).cancel(reason)

    async def resolve(self, person: Person, given: Resolution, tenant: str | None) -> Receipt:
        """To a tenant's service, another tenant's ref is one that no call has returned."""
        if not person.is_service:
            raise forbidden("Only a service may bring a callback.")
        if person.tenant and tenant not in (None, person.tenant):
            raise forbidden("A service with a tenant may resolve only that tenant's calls.")
        result = given.result if given.error is None else ...
        return await self.client.resolve(
            given.ref, result=result, error=given.error, tenant=person.tenant or tenant
        )

    async def resume(self, person: Person, run_id: str, budget: Budget | None = None) -> str:
        trace = await self._visible(person, run_id)
        if why := rights.why_no_resume(person, trace):
            raise forbidden(why)
        rights.require_ended(trace)
        return (await self.client.run(run_id).resume(budget=budget)).id

    async def undo(self, person: Person, run_id: str, writes: list[str] | None = None) -> str:
        trace = await self._read(run_id)
        if not (rights.serves(person, trace) or rights.may_see(person, trace)):
            raise not_found()
        if why := rights.why_no_undo(person, trace):
            raise forbidden(why)
        rights.require_ended(trace)
        return (await self.client.run(run_id).undo(writes, by=person.id)).id

    async def review(self, person: Person, run_id: str, review_id: str) -> ReviewView:
        """An open or a closed review, of this run or of a sub-agent's below it."""
        try:
            cached = await self._cached(run_id)
        except RunNotFound:
            raise not_found("review") from None
        queued = [each for each in cached.record.decisions if each.review_id == review_id]
        trace = await self._trace(run_id, cached, cached.record.events)
        review, closed = _review_in(trace, review_id)
        if review and review.run_id != run_id:
            return await self.review(person, review.run_id, review_id)
        sees_run = rights.may_see(person, trace)
        objection = rights.barred(person, review, trace) if review else None
        if review is None or (objection and not sees_run):
            raise not_found("review")
        redactor = self._redactor(person, trace)
        return ReviewView(
            review=redactor.review(review),
            agent=trace.agent,
            user_id=trace.user_id,
            tenant=trace.tenant,
            is_open=any(each.id == review_id for each in trace.pending_reviews),
            closed=closed,
            barred=objection,
            trace=redactor.trace(trace) if sees_run else None,
            queued=[
                each
                for each in queued
                if not why_barred(review, each.reviewer, trace.user_id or "")
            ],
        )

    async def decide(
        self, person: Person, run_id: str, review_id: str, decision: UnsentDecision
    ) -> Receipt:
        view = await self.review(person, run_id, review_id)
        if view.barred:
            raise forbidden(f"You may not decide this review: {view.barred}.")
        if decision.attachments and view.review.kind != "question":
            raise ValueError("attachments: only the answer to a question takes them")
        return await decision.send(self.client.run(view.review.run_id), review_id, person.user)

    def codec(self, person: Person) -> PayloadCodec:
        if not person.is_auditor:
            raise forbidden("Only an auditor may use the codec.")
        if person.tenant:  # A payload does not say whose it is.
            raise forbidden(
                "The codec reads every tenant's runs, so it takes an auditor with none."
            )
        if codec := self.client.temporal.data_converter.payload_codec:
            return codec
        raise Problem(409, "no_codec", "Encryption is off here, so there is no codec to apply.")

    async def _cached(self, run_id: str) -> CachedRun:
        async with asyncio.timeout(READ_SECONDS):
            return await internal.cached_run(self.client, run_id)

    async def _trace(self, run_id: str, cached: CachedRun, events: Sequence[ev.Event]) -> Trace:
        trace = traces.trace_with(run_id, cached.record, cached.run, events)
        trace.usage, trace.pending_reviews = deepcopy((trace.usage, trace.pending_reviews))
        await traces.add_late(trace, lambda: internal.existing_store_of(self.client))
        return trace

    async def _read(self, run_id: str) -> Trace:
        cached = await self._cached(run_id)
        return await self._trace(run_id, cached, cached.record.events)

    async def _visible(self, person: Person, run_id: str) -> Trace:
        trace = await self._read(run_id)
        if not rights.may_see(person, trace):
            raise not_found()
        return trace

    async def _own(self, person: Person, run_id: str) -> Trace:
        trace = await self._visible(person, run_id)
        if not rights.owns(person, trace):
            raise forbidden(rights.OWN_USER_ONLY)
        return trace

    def _redactor(self, person: Person, trace: Trace) -> redaction.Redactor:
        return redaction.Redactor(person, trace.user_id or "", trace.tenant)


async def _service(request: Request) -> Service:
    return Service(request.app.state.client_for(request))


CurrentService = Annotated[Service, Depends(_service)]


def _review_in(trace: Trace, review_id: str) -> tuple[PendingReview | None, ev.ReviewClosed | None]:
    """The review as it stands, or as it stood when it closed."""
    review = next((each for each in trace.pending_reviews if each.id == review_id), None)
    if review:
        return review, None
    for event in trace.events:
        if isinstance(event, ev.ReviewOpened) and event.review.id == review_id:
            review = event.review.model_copy()
        elif isinstance(event, ev.ChildWaiting):
            review = next((each for each in event.reviews if each.id == review_id), review)
        elif review is None:
            continue
        elif isinstance(event, ev.ReviewEscalated) and event.review_id == review_id:
            review.escalated_to = [*review.escalated_to, *event.roles]
        elif isinstance(event, ev.DecisionJudged) and event.decision.review_id == review_id:
            if event.applied and event.decision.decision == "approve":
                review.approvals = with_approval(review, event.decision, event.at)
        elif isinstance(event, ev.ReviewClosed) and event.review_id == review_id:
            return review, event
    return review, None
