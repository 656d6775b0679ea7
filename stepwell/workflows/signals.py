"""Handles signals, updates and deadlines: one at a time, in the order they came."""

import asyncio
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime

from temporalio import workflow
from temporalio.common import RawValue

from stepwell.loop.rules import decisions, files, writes
from stepwell.loop.rules.waits import SIGNAL_RULES, deadlines_passed
from stepwell.loop.waits import next_deadline
from stepwell.schemas import events as ev
from stepwell.schemas import jobs, limits
from stepwell.schemas.base import Json, clean, clip, dumps, explain, size
from stepwell.schemas.callbacks import RESOLVE, Arrival, Callback, Resolution
from stepwell.schemas.calls import LateCommit
from stepwell.schemas.files import Attachment, FileRef
from stepwell.schemas.payloads import SEALED, Undecodable, is_sealed, receive
from stepwell.schemas.request import Message
from stepwell.schemas.reviews import DECISIONS, Decision, Receipt, ShownMessage
from stepwell.schemas.run import RunState
from stepwell.workflows import markers, model_calls, shown_messages, signal_order, tool_calls
from stepwell.workflows.attachments import AttachmentIntake
from stepwell.workflows.callbacks import CallbackInbox
from stepwell.workflows.executor import ActivityFailed, ActivityOptions, ActivityRunner
from stepwell.workflows.inbox import MessageInbox
from stepwell.workflows.web_ui import WebUI

BLANK_IDS = ("YOUR_ID", "THE_USERS_ID", "USER_ID")

SIGNAL_OVERHEAD_BYTES = 512
"""What a signal counts for beyond its body."""


@dataclass
class QueuedSignal:
    """A signal or an update that waits for its turn."""

    name: str
    args: Sequence[RawValue]
    is_update: bool
    arrived: datetime
    """When a worker first saw it, which may be long after it was sent."""
    number: int
    """How many decision signals this execution had had by then."""
    answer: Receipt | None = None

    async def receipt(self) -> Receipt:
        await workflow.wait_condition(lambda: self.answer is not None)
        assert self.answer is not None
        return self.answer


class SignalQueue:
    """Takes each signal or update as it comes, and judges it in `serve`, beside the main loop."""

    def __init__(
        self,
        runner: ActivityRunner,
        inbox: MessageInbox,
        web_ui: WebUI,
        attachments: AttachmentIntake,
    ) -> None:
        self._attachments = attachments
        self._runner, self._inbox, self._web_ui = runner, inbox, web_ui
        self._queue: deque[QueuedSignal] = deque()
        self.callbacks = CallbackInbox(runner, self._take_late)
        self.late: list[LateCommit] = []
        self._signals = self._task = self._task_bytes = 0
        self._unordered = 0
        """How many signals, at the end of the queue, are not yet in their lasting order."""
        self.handled = 0
        """How many signals and deadlines this execution has dealt with."""

    @property
    def idle(self) -> bool:
        return not self._queue

    def take(self, name: str, args: Sequence[RawValue], *, is_update: bool) -> QueuedSignal:
        self._signals += not is_update and name in DECISIONS
        signal = QueuedSignal(name, args, is_update, workflow.now(), self._signals)
        self._queue.append(signal)
        if not self._unordered:
            asyncio.get_running_loop().call_soon(self._put_in_order)
        self._unordered += 1
        return signal

    def _put_in_order(self) -> None:
        batch = [self._queue.pop() for _ in range(self._unordered)][::-1]
        self._unordered = 0
        self._queue += signal_order.as_first_seen(batch)

    async def drained(self) -> None:
        if self._queue:
            await workflow.wait_condition(lambda: self.idle)

    def note_late_commits(self) -> None:
        """Record late commits. Call it between moves: an attempt in flight may still answer."""
        while self.late:
            self._runner.record(writes.committed_late(self._runner.run, self.late.pop(0)))

    async def serve(self) -> None:
        runner = self._runner
        while True:
            await self._signal_or_deadline()
            seq = runner.run.seq
            while self._queue:  # These go first: one may have been sent before its review expired.
                self._put_in_order()
                await self._throttle(self._queue[0])
                answer = await self._judge(self._queue[0])
                self._put_in_order()
                if len(self._queue) == 1 or self._queue[1].name != "message":
                    await shown_messages.show_unread(runner, self._inbox)
                self._queue.popleft().answer = answer
                self.handled += 1
            runner.record(deadlines_passed(runner.run, workflow.now()))
            if runner.run.seq != seq:
                self.handled += 1
                self._web_ui.refresh()
                if not runner.run.result:
                    await runner.flush()

    async def _throttle(self, signal: QueuedSignal) -> None:
        """Spread a flood over workflow tasks. In one, it would trip the deadlock detector."""
        weight = SIGNAL_OVERHEAD_BYTES + sum(len(arg.payload.data) for arg in signal.args)
        if (task := workflow.info().get_current_history_length()) != self._task:
            self._task, self._task_bytes = task, 0
        if self._task_bytes and self._task_bytes + weight > limits.SIGNAL_BYTES_PER_TASK:
            await workflow.sleep(0.001, summary="Spread many signals over workflow tasks")
            self._task, self._task_bytes = workflow.info().get_current_history_length(), 0
        self._task_bytes += weight

    async def _signal_or_deadline(self) -> None:
        run = self._runner.run
        deadline = next_deadline(run)
        seconds = max((deadline - workflow.now()).total_seconds(), 0.001) if deadline else None
        with suppress(TimeoutError):
            await workflow.wait_condition(
                lambda: bool(self._queue) or next_deadline(run) != deadline,
                timeout=None if self._queue else seconds,
                timeout_summary="Until the next deadline",
            )

    async def _judge(self, signal: QueuedSignal) -> Receipt:
        body: Json = {}
        try:
            self._refuse_if_sealed(signal)
            body = receive(signal.args, _most_bytes(signal))
            parsed = _parse(self._runner.run, signal, body)
            if isinstance(parsed, Arrival):
                return self.callbacks.accept(parsed)
            taken = await self._files_of(parsed) if isinstance(parsed, Message) else None
        except ValueError as error:
            name, reason = clip(clean(signal.name), 100), explain(error)
            given = body.get("id") if signal.name == "message" else None
            message_id = clip(given, 256) if isinstance(given, str) else None
            self._runner.record(ev.SignalRefused(signal=name, reason=reason, message_id=message_id))
            return Receipt(applied=False, reason=reason)
        if isinstance(parsed, Message):
            return self._inbox.accept(parsed, taken)
        if isinstance(parsed, LateCommit):
            return self._take_late(parsed)
        if isinstance(parsed, ShownMessage):
            await shown_messages.show(self._runner, [parsed])
            return Receipt(applied=True, reason="noted")
        if isinstance(parsed, list):
            self._runner.record(parsed)
            return Receipt(applied=True, reason="noted")
        receipt = decisions.earlier_receipt(self._runner.run, parsed) or await self._judge_decision(
            signal, parsed
        )
        return receipt.model_copy(
            update={"run_id": decisions.child_with(self._runner.run, parsed.review_id)}
        )

    async def _files_of(self, message: Message) -> list[FileRef] | None:
        """Takes them out of the message. Raises ValueError if they are refused."""
        attachments, message.attachments = message.attachments, None
        if not attachments or self._inbox.has_had(message) or self._runner.run.stopping:
            return None
        return await self._take(attachments)

    async def _take(self, attachments: list[Attachment]) -> list[FileRef]:
        run = self._runner.run
        if problem := files.too_many(run, len(attachments)):
            raise ValueError(problem)
        return await self._attachments.take(run.spec.name, run.user, attachments)

    async def _attach_to_answer(self, decision: Decision) -> str | None:
        if decision.attachments:
            try:
                taken = await self._take(decision.attachments)
            except ValueError as error:
                return str(error)
            self._runner.record(ev.FilesReceived(files=taken, review_id=decision.review_id))
        return None

    async def _judge_decision(self, signal: QueuedSignal, parsed: Decision) -> Receipt:
        sent = await self._sent(signal, parsed)
        self._runner.record(deadlines_passed(self._runner.run, sent, only=parsed.review_id))
        return await self._decide(parsed)

    def _refuse_if_sealed(self, signal: QueuedSignal) -> None:
        sealed = is_sealed(signal.args)
        if markers.was_undecodable(self.handled, sealed):
            raise ValueError(SEALED)
        if sealed:
            raise Undecodable

    def _take_late(self, commit: LateCommit) -> Receipt:
        """Queue a late commit. With a review of it open, record it now, before any decision."""
        run = self._runner.run
        if any(review.key == commit.key for review in run.reviews):
            self._runner.record(writes.committed_late(run, commit))
        else:
            self.late.append(commit)
        return Receipt(applied=True, reason="noted")

    async def _sent(self, signal: QueuedSignal, decision: Decision) -> datetime:
        """When the decision was sent. History is asked only if it was first seen after the expiry."""
        run = self._runner.run
        review = run.review(decision.review_id)
        overdue = review and review.expires_at and review.expires_at <= signal.arrived
        if overdue and not signal.is_update:
            job = jobs.SignalTimeJob(agent=run.spec.name, number=signal.number)
            options = ActivityOptions(summary="Was the decision sent before the review expired?")
            with suppress(ActivityFailed):
                return (await self._runner.execute(jobs.SENT, job, jobs.SignalTime, options)).at
        return signal.arrived

    async def _decide(self, decision: Decision) -> Receipt:
        runner, run = self._runner, self._runner.run
        refusal = _unfilled(decision) or decisions.refusal(run, decision)
        refusal = refusal or await self._screen(decision)
        refusal = refusal or await self._screen_edit(decision)
        refusal = refusal or await self._attach_to_answer(decision)
        review, ruling = run.review(decision.review_id), None
        call = run.open_call(review.call) if review else None
        if not refusal and call and decision.arguments is not None:
            ruling = await tool_calls.ruling_on(runner, call.call, decision.arguments)
        receipt = None
        refused = [decisions.judged(decision, False, refusal)] if refusal else None
        for event in refused or decisions.judge(run, decision, ruling):
            runner.record(event)
            if isinstance(event, ev.DecisionJudged):
                receipt = Receipt(applied=event.applied, reason=event.reason)
        assert receipt is not None
        return receipt

    async def _screen(self, decision: Decision) -> str | None:
        """Mask the decision's words. A user's answer to a question is input, and judged as such."""
        review = self._runner.run.review(decision.review_id)
        for field in ("comment", "message"):
            if text := getattr(decision, field):
                is_input = field == "message" and review is not None and review.kind == "question"
                screened = await model_calls.screen(self._runner, text, mask_only=not is_input)
                self._runner.record(ev.GuardrailFired(firing=firing) for firing in screened.firings)
                if screened.blocked or screened.hold:
                    return screened.blocked or "a guardrail holds this answer back"
                setattr(decision, field, screened.text or text)
        return None

    async def _screen_edit(self, decision: Decision) -> str | None:
        """Masking an edit would run a placeholder, so one that needs it is refused."""
        if not decision.arguments:
            return None
        screened = await model_calls.screen(self._runner, dumps(decision.arguments), mask_only=True)
        if found := " ".join(firing.reason for firing in screened.firings):
            return f"arguments go on record, so an edit may hold no sensitive data ({found})"
        return screened.blocked


def _most_bytes(signal: QueuedSignal) -> int:
    answers = signal.name in ("respond", "decide")
    has_files = answers and any(b'"attachments"' in arg.payload.data for arg in signal.args)
    if signal.name == RESOLVE:
        return limits.CALLBACK_BYTES
    return limits.PAYLOAD_BYTES if has_files or signal.name == "message" else limits.DECISION_BYTES


def _unfilled(decision: Decision) -> str | None:
    """The Web UI and the CLI print a decision to copy, with a blank for the reviewer."""
    if decision.reviewer.id in BLANK_IDS and workflow.patched("refuse-blank-reviewer"):
        return f"reviewer: put a person's id in place of {decision.reviewer.id}"
    return None


def _parse(
    run: RunState, signal: QueuedSignal, body: Json
) -> Message | ShownMessage | Decision | LateCommit | Arrival | list[ev.Event]:
    if signal.name == "message":
        return Message.model_validate(body)
    if signal.name == RESOLVE and _takes_callbacks():
        return Callback.of(Resolution.model_validate(body))
    if signal.name == jobs.STORED_CALLBACK and _takes_callbacks():
        return Arrival.model_validate(body)
    if signal.is_update:
        if signal.name != "decide":
            raise ValueError(f"the updates are decide and message{_resolve_too()}")
        return _decision(body)
    if signal.name == jobs.LATE_SIGNAL:
        return LateCommit.model_validate(body)
    if signal.name == jobs.SHOW_SIGNAL and run.parent and run.spec.rules_version:
        return ShownMessage.model_validate(body)
    if rule := SIGNAL_RULES.get(signal.name):
        return rule(run, body)
    if signal.name not in DECISIONS:
        raise ValueError(f"the signals are {', '.join(DECISIONS)} and message{_resolve_too()}")
    if body.setdefault("decision", signal.name) != signal.name:
        raise ValueError("decision: does not match the signal's name")
    return _decision(body)


def _takes_callbacks() -> bool:
    return workflow.patched("resolve")


def _resolve_too() -> str:
    return ", and resolve for a callback" if _takes_callbacks() else ""


def _decision(body: Json) -> Decision:
    """Only its files may take it past the limit of a decision."""
    rest = body | {"attachments": None}
    if '"attachments"' in dumps(body) and size(dumps(rest)) > limits.DECISION_BYTES:
        raise ValueError(f"the body is over the limit of {limits.DECISION_BYTES // limits.KB} KB")
    return Decision.model_validate(body)
