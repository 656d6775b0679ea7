"""`Run`: the client's handle to one run."""

import asyncio
import uuid
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Generic

from pydantic_core import to_jsonable_python
from temporalio.client import (
    Client,
    WorkflowExecutionDescription,
    WorkflowExecutionStatus,
    WorkflowFailureError,
    WorkflowQueryFailedError,
)
from temporalio.common import RawValue
from temporalio.service import RPCError, RPCStatusCode

from stepwell.agents.files import File
from stepwell.agents.typed_runs import Gives, with_typed_output
from stepwell.client import delivery, follow_ups, token_stream, uploads
from stepwell.client.uploads import Attachable
from stepwell.history import carried, reader, traces
from stepwell.history.files import bytes_of, files_in
from stepwell.history.follower import Follower
from stepwell.history.owner import owner_of
from stepwell.loop.reducer import apply
from stepwell.loop.rules import decisions
from stepwell.loop.rules.decisions import NO_SUCH_REVIEW
from stepwell.masking import Kind, Masker
from stepwell.schemas import limits
from stepwell.schemas.base import Json, Wire, clean
from stepwell.schemas.errors import RunFailed, RunNotFound, StepwellError
from stepwell.schemas.events import ChildWaiting, Ended, Event, for_readers
from stepwell.schemas.payloads import Undecodable, checked, pack, read_payload
from stepwell.schemas.request import TASK_QUEUE, WORKFLOW, Budget, Message, User
from stepwell.schemas.result import Output, Result, Status
from stepwell.schemas.reviews import Decision, DecisionKind, Receipt
from stepwell.schemas.token_stream import Token
from stepwell.schemas.trace import Step, Trace

if TYPE_CHECKING:
    from stepwell.store import Store

SIGNAL_SECONDS = 0.5


class Run(Generic[Output]):
    """A handle to one run: read it, wait for it, decide its reviews, message it or cancel it.

    Get one from `Client.start` or `Client.run`. Its methods raise RunNotFound if there is no such
    run, and ValueError for a malformed argument. A decision or a message that the run refuses is
    not an error: its `Receipt` says so. If no worker answers, Temporal holds it, and the receipt
    is `queued`.
    """

    def __init__(
        self,
        temporal: Client,
        run_id: str,
        store: Callable[[], "Store | None"],
        store_for_uploads: Callable[[], "Store"] | None = None,
        agent: str | Gives[Output] | None = None,
        task_queue: str = TASK_QUEUE,
    ) -> None:
        self._task_queue = task_queue
        self.id, self._store_for_uploads, self._agent = run_id, store_for_uploads, agent
        self._temporal, self._store = temporal, store
        self._handle = temporal.get_workflow_handle(run_id, result_type=RawValue)

    def __repr__(self) -> str:
        return f"<run {self.id}>"

    async def status(self) -> Status:
        """The run's current status, state, usage and open reviews.

        It comes from a worker if one answers, and otherwise from the history.

        Raises:
            RunFailed: The workflow closed without a result.
        """
        with suppress(RunNotFound):
            if await self._memo_status() != "closed":
                with suppress(RPCError, WorkflowQueryFailedError):
                    rpc_timeout = timedelta(seconds=delivery.WORKER_SECONDS)
                    answer = await self._handle.query(
                        "status", result_type=RawValue, rpc_timeout=rpc_timeout
                    )
                    return read_payload(Status, answer)
        history = await self._history()
        self._raise_if_interrupted(history)
        run = apply.rebuild(history.events)
        return apply.status_of(run) if run else Status(status="running")

    async def wait(self) -> Status:
        """Wait until the run has ended or needs a person, and return its status.

        Wrap it in `asyncio.timeout` to limit it.

        Raises:
            RunFailed: The workflow closed without a result.
        """
        pause = 0.02
        while True:
            memo_status = "closed"
            with suppress(RunNotFound):
                memo_status = await self._memo_status()
            if memo_status in ("closed", "waiting"):
                status = await self.status()
                waits = status.status == "waiting" and await self._still_open(status)
                if waits or (memo_status == "closed" and status.status != "running"):
                    return status
            await asyncio.sleep(pause)
            pause = min(pause * 1.3, 1)

    async def result(self) -> Result[Output]:
        """Wait until the run has ended, through any reviews, and return its result.

        A run that was blocked, exhausted or cancelled has a result too, so check its `status`.
        If the handle was given the agent itself, `output` is of the agent's type, and else JSON.

        Raises:
            RunFailed: The request was refused, or the workflow was terminated.
            StepwellError: The output does not fit the agent's type.
        """
        result = await self._result()
        try:
            return with_typed_output(result, self._agent)
        except ValueError as error:
            advice = (
                f"For the result with its output as JSON, use client.run({self.id!r}).result()."
            )
            raise StepwellError(f"Run {self.id} has completed. {error} {advice}") from None

    async def _result(self) -> Result:
        while True:
            with suppress(WorkflowFailureError, RunNotFound), self._translate_not_found():
                return read_payload(Result, await self._handle.result())
            history = await self._history()
            self._raise_if_interrupted(history)
            if result := traces.trace_of(self.id, history).result:
                return result
            await self._memo_status()  # It was reset, and lives on.

    async def trace(self) -> Trace:
        """All the run's events so far, with its state, usage and result. This needs no worker.

        It is read from the history, or from the store once Temporal has dropped that.
        """
        trace = traces.trace_of(self.id, await self._whole())
        await traces.add_late(trace, self._store)
        return trace

    async def step(self, number: int) -> Step:
        """Rebuild one step: the state before and after it, and what the model was sent.

        Steps count from 1. Raises ValueError if the run has no such step.
        """
        return traces.step_of(await self._whole(), number)

    async def file(self, id: str) -> File:
        """One of the run's files, from the store. `State.files` and a review's `files` list them.

        Raises ValueError if the run has no such file, or it has been purged.
        """
        ref = files_in(await self.trace()).get(id)
        data = await bytes_of(ref, self._store) if ref else None
        if ref is None or data is None:
            where = "is not in this client's store" if ref else f"is not one of run {self.id}'s"
            raise ValueError(f"The file {id!r} {where}.")
        return File(data, ref.media_type, name=ref.name)

    async def events(self, offset: int = 0) -> AsyncIterator[Event]:
        """Yield the run's events as they happen, from the one whose `seq` is `offset`, until it ends.

        If the run is reset meanwhile, `seq` goes back to the first event that differs.
        """
        async for event in Follower(self._temporal, self._store, self.id, offset).events():
            yield for_readers(event)

    def tokens(self, after: str | None = None) -> AsyncGenerator[Token, None]:
        """Yield the model's text as it is written, until the run ends.

        Args:
            after: The `cursor` of the last token received, to resume from there.
        """
        follower = Follower(self._temporal, self._store, self.id)
        return token_stream.follow(follower, self._store, self.id, after)

    async def approve(
        self,
        review_id: str,
        *,
        reviewer: User,
        comment: str | None = None,
        decision_id: str | None = None,
    ) -> Receipt:
        """Approve what a review shows, and return whether the approval applied.

        A review that needs several approvals stays open until it has them all.

        Args:
            review_id: The `id` of one of `Status.pending_reviews`.
            reviewer: Who decides. The run checks their id and roles against the review's rules.
            comment: Kept in the trace.
            decision_id: A decision that is sent twice with one id counts once.
        """
        return await self._decide("approve", review_id, reviewer, comment, decision_id)

    async def reject(
        self,
        review_id: str,
        *,
        reviewer: User,
        comment: str | None = None,
        stop: bool = False,
        decision_id: str | None = None,
    ) -> Receipt:
        """Reject what a review shows. The other arguments and the receipt are as for `approve`.

        Args:
            comment: The reason, which the model is given.
            stop: Also end the run.
        """
        return await self._decide("reject", review_id, reviewer, comment, decision_id, stop=stop)

    async def edit(
        self,
        review_id: str,
        *,
        reviewer: User,
        arguments: Json,
        comment: str | None = None,
        decision_id: str | None = None,
    ) -> Receipt:
        """Change a call's arguments and approve it. The rest is as for `approve`.

        Args:
            arguments: All the arguments, as they should run, and not only those that change.
        """
        plain = to_jsonable_python(arguments)
        return await self._decide(
            "edit", review_id, reviewer, comment, decision_id, arguments=plain
        )

    async def respond(
        self,
        review_id: str,
        *,
        reviewer: User,
        message: str | None = None,
        happened: bool | None = None,
        comment: str | None = None,
        decision_id: str | None = None,
        attachments: Sequence[Attachable] = (),
    ) -> Receipt:
        """Answer a question, answer in a tool's place, or say whether a write happened.

        Give `message` or `happened`. The other arguments and the receipt are as for `approve`.

        Args:
            message: What the model is told.
            happened: For the review of a write whose outcome is unknown.
            attachments: With the answer to a question, the user's files.
        """
        fields = {"message": message, "happened": happened, "attachments": attachments}
        return await self._decide("respond", review_id, reviewer, comment, decision_id, **fields)

    async def message(
        self,
        text: str,
        *,
        id: str | None = None,
        mask: Sequence[Kind] = (),
        attachments: Sequence[Attachable] = (),
    ) -> Receipt:
        """Send the run another message from its user, and return whether it was accepted.

        If the run ends before reading it, its result lists the message as unread.

        Args:
            id: A message that is sent twice with one id is read once.
            mask: Kinds of sensitive data to mask here, before the text enters history.
            attachments: The user's files, or the ids of their uploads.
        """
        if mask:
            text = Masker(mask).text(clean(text))[0]
        fields: Json = {"text": text, "id": id or uuid.uuid4().hex}
        message = checked(Message, fields | {"attachments": await self._attached(attachments)})
        await self._check_workflow_type()
        receipt = await self._deliver("message", "message", message)
        return receipt or Receipt(applied=False, reason="the run has ended")

    async def cancel(self, reason: str = "") -> None:
        """Ask the run to stop, and return without waiting for it. `reason` goes in its stop report.

        Calls in flight finish first, and a part of an atomic group is undone.
        Cancelling a run that has ended does nothing.
        """
        await self._describe()
        with self._translate_not_found():
            await self._handle.cancel(reason=reason)

    async def resume(self, *, budget: Budget | None = None) -> "Run[Output]":
        """Carry a blocked or exhausted run on, as a new run with its goal, its plan and a fresh budget.

        No write is repeated. Resuming the same run again gives the same new run.

        Raises:
            ValueError: The run has not ended, or has ended in another way.
        """
        ended = await self._history()
        new = await follow_ups.resume(self._temporal, self._store, ended, self._task_queue, budget)
        return self._another(new, self._agent)

    async def undo(self, writes: Sequence[str] | None = None, *, by: str | None = None) -> "Run":
        """Start a run that reverses writes of this ended one, latest first, each under review.

        Args:
            writes: The `call` of each chosen action. By default, all that have an undo.
            by: Who asks, for the reviewer and the record.

        Raises:
            ValueError: The run has not ended, or a write has no undo or was undone in the run.
        """
        history = await self._history()
        new = await follow_ups.undo(self._temporal, history, self._task_queue, writes, by)
        return self._another(new, None)

    async def _decide(
        self,
        kind: DecisionKind,
        review_id: str,
        reviewer: User,
        comment: str | None,
        decision_id: str | None,
        **fields: Any,
    ) -> Receipt:
        fields |= {"decision": kind, "review_id": review_id, "reviewer": reviewer}
        fields |= {"comment": comment, "decision_id": decision_id or uuid.uuid4().hex}
        fields["attachments"] = await self._attached(fields.get("attachments", ()))
        decision = checked(Decision, fields, limits.DECISION_BYTES)
        await self._check_workflow_type()
        return await self._route_decision(decision)

    async def _attached(self, attachments: Sequence[Attachable]) -> list[Json] | None:
        if not attachments:
            return None
        with self._translate_not_found():
            user = await owner_of(self._temporal, self.id)
        if user is None or self._store_for_uploads is None:
            raise RunNotFound(self.id)
        return await uploads.attached(self._store_for_uploads, user, attachments)

    async def _whole(self) -> reader.History:
        found = await traces.find(self._temporal, self._store, self.id)
        return await carried.expand(found, self._store)

    async def _route_decision(self, decision: Decision) -> Receipt:
        """A decision on a sub-agent's review is passed on to that run."""
        receipt = await self._submit(decision)
        owner = receipt.run_id if receipt else None
        if not owner and (not receipt or receipt.queued or receipt.reason == NO_SUCH_REVIEW):
            events = (await self._history()).events
            owner = _owning_run(events, decision.review_id)
            receipt = receipt or _receipt_after_end(events, decision)
        if owner:
            return await Run(self._temporal, owner, self._store)._route_decision(decision)
        assert receipt is not None
        return receipt

    async def _submit(self, decision: Decision) -> Receipt | None:
        """Send a decision as an update, and soon as a signal too if that is unanswered.

        An update leaves no record until a worker takes it, and a review may be about to expire. The
        two count once.
        """

        async def signal_soon() -> None:
            await asyncio.sleep(SIGNAL_SECONDS)
            with suppress(RPCError, RunNotFound):
                await self._handle.signal(decision.decision, pack(decision))
                events = (await reader.read(self._temporal, self.id)).events
                if owner := _owning_run(events, decision.review_id):
                    child = self._temporal.get_workflow_handle(owner)
                    await child.signal(decision.decision, pack(decision))

        signalling = asyncio.create_task(signal_soon())
        try:
            return await self._deliver("decide", decision.decision, decision)
        finally:
            signalling.cancel()

    async def _deliver(self, update: str, signal: str, body: Wire) -> Receipt | None:
        """None if the run has ended."""
        receipt = await delivery.deliver(self._handle, update, signal, body)
        if receipt is None:
            await self._history()  # Raises if there never was such a run.
        return receipt

    def _another(self, run_id: str, agent: str | Gives[Any] | None) -> "Run[Any]":
        stores = self._store, self._store_for_uploads
        return type(self)(self._temporal, run_id, *stores, agent, self._task_queue)

    async def _still_open(self, status: Status) -> bool:
        """Whether sub-agents' reviews are as listed. A parent hears of a change a moment late."""
        for run_id in {review.run_id for review in status.pending_reviews} - {self.id}:
            with suppress(RunFailed):
                theirs = await Run(self._temporal, run_id, self._store).status()
                listed = {r.id for r in status.pending_reviews if r.run_id == run_id}
                open_now = {r.id for r in theirs.pending_reviews if r.run_id == run_id}
                size = sum(len(review.to_bytes()) for review in theirs.pending_reviews)
                whole = listed == open_now or size > limits.CHILD_REVIEW_BYTES
                if theirs.status == "waiting" and listed <= open_now and whole:
                    continue
            return False
        return True

    async def _memo_status(self) -> str:
        """`closed`, or the status in the memo. This needs no worker."""
        found = await self._describe()
        if found.status not in (
            WorkflowExecutionStatus.RUNNING,
            WorkflowExecutionStatus.CONTINUED_AS_NEW,
        ):
            return "closed"
        try:
            return str(await found.memo_value("status", "running"))
        except KeyError:  # How the SDK says that it does not know an encoding.
            raise StepwellError(str(Undecodable())) from None

    async def _describe(self) -> WorkflowExecutionDescription:
        """The namespace may be shared, and a workflow of another kind is no run."""
        with self._translate_not_found():
            found = await self._handle.describe()
        if found.workflow_type != WORKFLOW:
            raise RunNotFound(self.id)
        return found

    async def _check_workflow_type(self) -> None:
        """Another kind of workflow may have a signal named `approve` too."""
        with suppress(RPCError):  # The delivery will meet the same, and deals with it.
            if (await self._handle.describe()).workflow_type != WORKFLOW:
                raise RunNotFound(self.id)

    async def _history(self) -> reader.History:
        """The run's history. The store's copy will do for a run that has ended, not for a live one."""
        history = await traces.find(self._temporal, self._store, self.id)
        ended = history.interruption or any(isinstance(event, Ended) for event in history.events)
        if history.started_at is None and not ended:
            raise RunNotFound(
                self.id,
                f"Temporal has no run {self.id!r} in the namespace {self._temporal.namespace}, "
                "though by the store it has not ended. Check TEMPORAL_ADDRESS and "
                "TEMPORAL_NAMESPACE. If they are right, `stepwell sync` closes it in the store.",
            )
        return history

    def _raise_if_interrupted(self, history: reader.History) -> None:
        if history.interruption:
            how = history.interruption.replace("_", " ").replace("terminated", "was terminated")
            raise RunFailed(f"Run {self.id} {how}. {history.error or ''}".strip())

    @contextmanager
    def _translate_not_found(self) -> Iterator[None]:
        try:
            yield
        except RPCError as error:
            if error.status == RPCStatusCode.NOT_FOUND:
                raise RunNotFound(self.id) from None
            raise


def _owning_run(events: list[Event], review_id: str) -> str | None:
    """The sub-agent's run that has or had this review, if one does."""
    shown = (event.reviews for event in events if isinstance(event, ChildWaiting))
    return next((each.run_id for some in shown for each in some if each.id == review_id), None)


def _receipt_after_end(events: list[Event], decision: Decision) -> Receipt:
    run = apply.rebuild(events)
    earlier = run and decisions.earlier_receipt(run, decision)
    how_closed = run and run.closed_reviews.get(decision.review_id)
    reason = "the run has ended" + (f"; this review {how_closed}" if how_closed else "")
    return earlier or Receipt(applied=False, reason=reason)
