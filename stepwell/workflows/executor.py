"""How the workflow runs activities. Every timeout and retry is set here, and all are bounded."""

import asyncio
import re
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property
from typing import Any, Literal, TypeVar

from pydantic import TypeAdapter
from temporalio import workflow
from temporalio.common import RawValue, RetryPolicy
from temporalio.exceptions import ActivityError, ApplicationError
from temporalio.exceptions import TimeoutError as ActivityTimeout

from stepwell.schemas import events as ev
from stepwell.schemas import jobs, limits
from stepwell.schemas.base import Wire
from stepwell.schemas.payloads import pack, unpack
from stepwell.schemas.run import RunState
from stepwell.schemas.spec import Tuning
from stepwell.workflows import first_release, markers
from stepwell.workflows.journal import Journal

W = TypeVar("W", bound=Wire)
ResultType = type[W] | TypeAdapter[W]

MODEL_HEARTBEAT_FACTOR = 2.5
"""A model call may be silent this many times longer than other work, and so needs fewer heartbeats."""

OVERSIZED = "oversized"


class ActivityFailed(Exception):
    """An activity has used up its attempts."""

    def __init__(self, kind: str, message: str, details: Sequence[Any] = ()) -> None:
        super().__init__(message)
        self.kind, self.message, self.details = kind, message, details


class ActivityInterrupted(Exception):
    """The run was cancelled, or ran out of time, while an activity was under way."""


@dataclass(frozen=True)
class ActivityOptions:
    """One activity's timeout and retries. `context` says whose view of the context it needs."""

    timeout: float = 60
    attempts: int = 5
    pause: float = 0.5
    longest_pause: float = 30
    context: Literal["model", "tool"] | None = None
    summary: str | None = None


def cancel_requested() -> bool:
    return workflow.cancellation_reason() is not None


def as_code(text: str, most: int = 180) -> str:
    """Text for a summary, which the Web UI renders as Markdown and the server limits in bytes."""
    plain = re.sub(r"[\s\x00-\x1f\x7f]+", " ", text).replace("`", "'")
    return f"`{plain.encode()[:most].decode(errors='ignore')}`"


class ActivityRunner:
    """Runs a run's activities. The events in the outbox reach history in their inputs."""

    def __init__(self, journal: Journal) -> None:
        self.journal = journal
        self.small_cache = False
        """This worker caches too few runs for local activities."""
        self._task = self._task_bytes = 0
        self._flushes: list[workflow.ActivityHandle[RawValue]] = []

    @property
    def run(self) -> RunState:
        return self.journal.run

    @cached_property
    def may_run_local(self) -> bool:
        """Whether to use local activities. Workers differ, so each execution decides once."""
        return not markers.avoid_local_activities(self.small_cache)

    def record(self, events: ev.Event | Iterable[ev.Event]) -> None:
        self.journal.record(events)

    async def execute(
        self, name: str, job: jobs.Job, answer: ResultType[W], options: ActivityOptions
    ) -> W:
        """Run an activity, with its retries, to its end. Raises ActivityFailed."""

        async def offer() -> W:
            await self.drain_to_a_page()
            return await self._outcome(await self._start(name, job, options), answer)

        return await _until_a_worker_takes_it(offer, self._is_stopping)

    async def execute_unless_stopped(
        self,
        name: str,
        job: jobs.Job,
        answer: ResultType[W],
        options: ActivityOptions,
        seconds: float | None,
    ) -> W:
        """Like `execute`, but raises ActivityInterrupted on a cancellation or after `seconds`."""
        began = workflow.time()

        async def offer() -> W:
            spent = workflow.time() - began
            await self.drain_to_a_page()
            if self.journal.must_stop():
                raise ActivityInterrupted
            handle = await self._start(name, job, options)
            with suppress(TimeoutError):
                await workflow.wait_condition(
                    lambda: handle.done() or self.journal.must_stop(),
                    timeout=None if seconds is None else max(seconds - spent, 0.001),
                    timeout_summary="The run's time budget",
                )
            if not handle.done():
                handle.add_done_callback(discard_outcome)
                handle.cancel()
                raise ActivityInterrupted
            return await self._outcome(handle, answer)

        return await _until_a_worker_takes_it(offer, self.journal.must_stop, ActivityInterrupted())

    def _is_stopping(self) -> bool:
        return self.journal.must_stop() or (self.journal.begun and self.run.stopping is not None)

    async def execute_local(
        self, name: str, job: jobs.Job, answer: ResultType[W], options: ActivityOptions
    ) -> W:
        """One attempt, as a local activity. Its input misses history, so it carries no events."""
        job.needs = self.journal.needs
        if options.context:
            self.journal.attach_cursor(job, for_model=False)
        handle = workflow.start_local_activity(
            name,
            pack(job),
            result_type=RawValue,
            start_to_close_timeout=timedelta(seconds=options.timeout),
            retry_policy=RetryPolicy(maximum_attempts=1),
            summary=options.summary,
        )
        return await self._outcome(handle, answer)

    async def flush(self) -> None:
        """Start an activity that carries the outbox into history, without waiting for it."""
        await self.drain_to_a_page()
        if self.journal.backlog:
            opens = any(isinstance(event, ev.ReviewOpened) for event in self.journal.outbox)
            handle = await self._start_record(durable=opens)
            handle.add_done_callback(discard_outcome)
            self._flushes = [*(each for each in self._flushes if not each.done()), handle]

    @property
    def is_flushing(self) -> bool:
        return not all(each.done() for each in self._flushes)

    async def await_flushes(self) -> None:
        """Wait for the flushes under way. If the execution closed first, no worker would see them."""
        if flushes := [each for each in self._flushes if not each.done()]:
            await workflow.wait(flushes)

    async def drain_to_a_page(self) -> None:
        await self.drain(down_to=limits.PAGE_BYTES)

    async def drain(self, down_to: int = 0) -> None:
        while self.journal.backlog > down_to:
            handle = await self._start_record(durable=False)
            await workflow.wait([handle])
            discard_outcome(
                handle
            )  # The events are in history already, and the store repairs itself.

    async def _start_record(self, *, durable: bool) -> workflow.ActivityHandle[RawValue]:
        job = jobs.RecordJob(agent=self.run.spec.name, durable=durable)
        summary = "Wait for a person" if durable else "Record the trace"
        return await self._start(jobs.RECORD, job, ActivityOptions(timeout=10, summary=summary))

    async def _start(
        self, name: str, job: jobs.Job, options: ActivityOptions
    ) -> workflow.ActivityHandle[RawValue]:
        while self._bytes_this_task() > limits.TASK_INPUT_BYTES - limits.PAGE_BYTES:
            await workflow.sleep(0.001, summary="Spread large inputs over workflow tasks")
        payload = self._load(job, options)
        self._task_bytes += len(payload.payload.data)
        tuning = self.run.spec.tuning if self.journal.begun else Tuning()
        silence = tuning.heartbeat_timeout * (MODEL_HEARTBEAT_FACTOR if name == jobs.MODEL else 1)
        return workflow.start_activity(
            name,
            payload,
            result_type=RawValue,
            start_to_close_timeout=timedelta(seconds=options.timeout),
            heartbeat_timeout=timedelta(seconds=silence),
            retry_policy=RetryPolicy(
                initial_interval=timedelta(seconds=options.pause),
                maximum_interval=timedelta(seconds=options.longest_pause),
                maximum_attempts=options.attempts,
            ),
            summary=options.summary,
        )

    def _load(self, job: jobs.Job, options: ActivityOptions) -> RawValue:
        """The job, with the outbox's events attached if there is room for them."""
        job.attempts = options.attempts if isinstance(job, jobs.CallJob) else None
        job.needs = self.journal.needs
        own = len(job.to_bytes())
        if own > limits.PAYLOAD_BYTES - 64 * limits.KB:
            raise ActivityFailed(OVERSIZED, "It is too large to pass through Temporal.")
        fits = max(own, self.journal.backlog) <= limits.PAGE_BYTES
        if fits or isinstance(job, jobs.RecordJob):
            job.events = self.journal.take() or None
        if options.context:
            self.journal.attach_cursor(job, for_model=options.context == "model", bare=not fits)
        return pack(job)

    def _bytes_this_task(self) -> int:
        if (task := workflow.info().get_current_history_length()) != self._task:
            self._task, self._task_bytes = task, 0
        return self._task_bytes

    async def _outcome(self, handle: workflow.ActivityHandle[RawValue], answer: ResultType[W]) -> W:
        try:
            result = unpack(answer, await handle)
        except ActivityError as error:
            cause = error.cause
            if isinstance(cause, ApplicationError):
                raise ActivityFailed(cause.type or "error", cause.message, cause.details) from None
            silent = isinstance(cause, ActivityTimeout)
            message = "The worker stopped answering." if silent else "The worker gave it up."
            details = cause.last_heartbeat_details if isinstance(cause, ActivityTimeout) else ()
            raise ActivityFailed("lost", message, details) from None
        except ApplicationError as error:  # A local activity's failure comes unwrapped.
            raise ActivityFailed(error.type or "error", error.message) from None
        except ActivityTimeout:
            raise ActivityFailed("lost", "It took too long.") from None
        if self.journal.begun:
            first_release.drop_newer_fields(self.run.spec, result)
        return result


async def _until_a_worker_takes_it(
    offer: Callable[[], Awaitable[W]], unwanted: Callable[[], bool], error: Exception | None = None
) -> W:
    """A worker that is too old has done nothing, so its refusal uses none of the job's attempts.

    Once the job is `unwanted`, it is offered no more: this raises `error`, or else the refusal.
    """
    for refusals in range(limits.JOB_OFFERS - 1):
        try:
            return await offer()
        except ActivityFailed as refusal:
            if refusal.kind != jobs.NEWER_VERSION:
                raise
            with suppress(TimeoutError):
                await workflow.wait_condition(
                    unwanted,
                    timeout=min(1.5**refusals / 4, 300),
                    timeout_summary="Wait for a worker with a newer Stepwell",
                )
                raise error or refusal from None
    return await offer()


def discard_outcome(handle: asyncio.Future[RawValue]) -> None:
    """Marks a failure as seen, so that asyncio does not log it."""
    if not handle.cancelled():
        handle.exception()
