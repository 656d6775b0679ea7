"""Continue-as-new. A run is plain data, so it can cross between any two moves."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

from temporalio import workflow
from temporalio.common import RawValue

from stepwell.loop.reducer import apply
from stepwell.loop.rules import stop_conditions
from stepwell.schemas import events as ev
from stepwell.schemas import jobs, limits
from stepwell.schemas.calls import Blob
from stepwell.schemas.continue_as_new import Handover, PageJob, TextPage, is_handover, page_of
from stepwell.schemas.payloads import Undecodable, is_sealed, pack, unpack
from stepwell.schemas.run import RunState
from stepwell.workflows.executor import (
    OVERSIZED,
    ActivityFailed,
    ActivityInterrupted,
    ActivityOptions,
    ActivityRunner,
    cancel_requested,
)
from stepwell.workflows.inbox import MessageInbox
from stepwell.workflows.signals import SignalQueue

LATE_FLUSHES = 3
FETCH_OPTIONS = ActivityOptions(
    attempts=300, longest_pause=300, summary="Fetch the run from the store"
)


class ContinueAsNew:
    """Hands the run over to a new execution when its history is long, and takes it over there."""

    def __init__(
        self,
        runner: ActivityRunner,
        inbox: MessageInbox,
        signals: SignalQueue,
        is_idle: Callable[[], bool],
    ) -> None:
        self._runner, self._inbox, self._signals, self._is_idle = runner, inbox, signals, is_idle
        self.was_reset = False
        """An earlier execution of this run was made by a reset."""
        self.reset_unexamined = False
        self.unparking = False
        """The run lacks its calls and reviews, until they have come from the store."""
        self._snapshot = ""
        self._since: list[ev.Event] | None = None
        self._baseline = (0, 0, 0, 0)
        runner.journal.listeners.append(self._on_event)

    def due(self) -> bool:
        run, info = self._runner.run, workflow.info()
        events, size, seq, handled = self._baseline
        if run.stopping or (run.seq == seq and self._signals.handled == handled):
            return False
        return (
            info.get_current_history_length() - events >= run.spec.tuning.history_events
            or info.get_current_history_size() - size >= run.spec.tuning.history_bytes
            or self._signals.handled - handled >= limits.SIGNALS_PER_EXECUTION
        )

    async def hand_over(self, reset_unexamined: Callable[[], bool]) -> None:
        """Continue as new. Returns only if the run must go on in this execution for now."""
        try:
            handover = await self._prepare()
            handover.reset_unexamined = reset_unexamined() or None
            payload = pack(handover)
            if len(payload.payload.data) > limits.PAYLOAD_BYTES:
                raise ActivityFailed(OVERSIZED, "The run holds too much to continue as new.")
        except ActivityFailed as error:
            info = workflow.info()
            events, size = info.get_current_history_length(), info.get_current_history_size()
            if events > limits.HISTORY_EVENTS or size > limits.HISTORY_BYTES:
                self._runner.record(
                    stop_conditions.stop("blocked", "store_unavailable", error.message)
                )
        else:
            if not self._runner.journal.must_stop() and not self._runner.run.stopping:
                workflow.continue_as_new(payload)
        finally:
            self._snapshot, self._since = "", None
        self._set_baseline()

    async def _prepare(self) -> Handover:
        runner, journal = self._runner, self._runner.journal
        await self._await_idle()
        run, parked = runner.run, None
        if len(data := run.to_bytes()) > limits.HANDOVER_BYTES:
            self._snapshot, self._since = data.decode(), []
            run = run.model_copy(update={"context": [], "calls": [], "reviews": [], "draft": None})
            run.spec = run.spec.model_copy(update={"instructions": "", "tools": []})
            run = run.model_copy(deep=True)
            options = ActivityOptions(timeout=300, attempts=3, summary="Put the run in the store")
            parked = await runner.execute(jobs.PARK, jobs.Job(agent=run.spec.name), Blob, options)
            await self._await_idle()
        return Handover(
            run=run,
            parked=parked,
            since=self._since or [],
            outbox=journal.outbox,
            inbox=self._inbox.unread,
            late=self._signals.late,
            callbacks=self._signals.callbacks.kept or None,
            was_reset=self.ever_reset(),
        )

    def begin(self) -> None:
        """Note whether this first execution may repeat writes: a retry, or a reset run's sub-agent."""
        started = self._runner.run.context[0]
        parent = started.parent if isinstance(started, ev.Started) else None
        self.was_reset = workflow.info().attempt > 1 or bool(parent and parent.was_reset)

    def ever_reset(self) -> bool:
        """This differs on replay after a reset, so it may go in a payload, and decide nothing."""
        info = workflow.info()
        return self.was_reset or info.run_id != info.original_execution_run_id

    async def _await_idle(self) -> None:
        """A signal that comes meanwhile starts another flush. A flood must not hold us for ever."""
        await self._await_idle_once()
        for _ in range(LATE_FLUSHES):
            if not (self._runner.is_flushing and workflow.patched("await-late-flushes")):
                break
            await self._await_idle_once()

    async def _await_idle_once(self) -> None:
        await self._runner.await_flushes()
        while not self._is_idle() or self._runner.journal.backlog > limits.PAGE_BYTES:
            await self._runner.drain_to_a_page()
            await workflow.wait_condition(self._is_idle)

    def _on_event(self, event: ev.Event) -> None:
        if self._since is not None:
            self._since.append(event)

    def page(self, offset: int) -> TextPage:
        return page_of(self._snapshot, offset)

    async def take_over(self, args: Sequence[RawValue]) -> bool:
        """Resume the run that was handed over. False if this execution is the run's first."""
        info, journal = workflow.info(), self._runner.journal
        if info.continued_run_id and is_sealed(args):
            raise Undecodable
        if not info.continued_run_id or not args or not is_handover(args[0].payload.data):
            return False
        handover = unpack(Handover, args[0])
        self.was_reset, self.reset_unexamined = handover.was_reset, bool(handover.reset_unexamined)
        self._inbox.restore(handover.inbox)
        self._signals.late, self._signals.callbacks.kept = handover.late, handover.callbacks or []
        journal.resume(handover.run, handover.outbox)
        if handover.parked:
            self.unparking = True
            await self._unpark(handover, handover.parked)
            self.unparking = False
        execution = info.original_execution_run_id
        journal.record(ev.Continued(previous=info.continued_run_id, execution=execution))
        self._set_baseline()
        return True

    async def _unpark(self, handover: Handover, blob: Blob) -> None:
        runner, text, more = self._runner, "", True
        try:
            while more:
                job = PageJob(agent=runner.run.spec.name, blob=blob, offset=len(text))
                page = await self._fetch(job)
                text, more = text + page.text, page.more
        except ActivityFailed as error:
            runner.run.seq += len(handover.since)
            if not cancel_requested():
                runner.record(stop_conditions.stop("blocked", "store_unavailable", error.message))
            return
        run = RunState.model_validate_json(text)
        for event in handover.since:
            apply.apply(run, event)
        runner.journal.resume(run)

    async def _fetch(self, job: PageJob) -> TextPage:
        """A cancelled run still wants its open calls, to close them, but waits for no outage."""
        with suppress(ActivityInterrupted):
            return await self._runner.execute_unless_stopped(
                jobs.UNPARK, job, TextPage, FETCH_OPTIONS, None
            )
        return await self._runner.execute(
            jobs.UNPARK, job, TextPage, replace(FETCH_OPTIONS, attempts=3)
        )

    def _set_baseline(self) -> None:
        info = workflow.info()
        events, size = info.get_current_history_length(), info.get_current_history_size()
        self._baseline = (events, size, self._runner.run.seq, self._signals.handled)
