"""Takes callbacks, and carries out the moves of a call that waits for one."""

from collections.abc import Callable

from stepwell.loop.rules import callbacks
from stepwell.loop.rules.describe import describe
from stepwell.schemas import events as ev
from stepwell.schemas import jobs, limits
from stepwell.schemas.call_results import CALL_RESULT
from stepwell.schemas.callbacks import Arrival, Callback
from stepwell.schemas.calls import LateCommit
from stepwell.schemas.reviews import Receipt
from stepwell.schemas.run import OpenCall
from stepwell.workflows import tool_calls
from stepwell.workflows.executor import ActivityFailed, ActivityOptions, ActivityRunner, as_code

EXPECTING = ActivityOptions(attempts=2, summary="Let a callback find this run")
TOO_MANY = "too many callbacks that no call is waiting for are kept already"


class CallbackInbox:
    """Holds the content of the callbacks that were sent to the run itself. No event may carry it."""

    def __init__(self, runner: ActivityRunner, on_late: Callable[[LateCommit], object]) -> None:
        self._runner, self._on_late = runner, on_late
        self.kept: list[Callback] = []

    def accept(self, arrival: Arrival) -> Receipt:
        """Raises ValueError if it would have to be kept, and there is no room."""
        runner, run = self._runner, self._runner.run
        content = arrival if isinstance(arrival, Callback) else None
        event = callbacks.judge(run, content.arrival if content else arrival)
        if content and event.verdict == "kept":
            event = self._keep_early(content)
        elif content and event.verdict == "accepted":
            self.kept.append(content)
        runner.record(callbacks.arrived(run, event))
        if commit := callbacks.late_commit(run, event):
            self._on_late(commit)
        return callbacks.receipt(event.verdict, run.run_id)

    def _keep_early(self, callback: Callback) -> ev.CallbackReceived:
        if first := next((each for each in self.kept if each.ref == callback.ref), None):
            same = first.digest == callback.digest
            return callbacks.received(callback.arrival, "repeat" if same else "conflict")
        size = sum(len(each.to_bytes()) for each in [*self.kept, callback])
        if len(self.kept) >= limits.EARLY_CALLBACKS or size > limits.EARLY_CALLBACK_BYTES:
            raise ValueError(TOO_MANY)
        self.kept.append(callback)
        return callbacks.received(callback.arrival, "kept")

    async def expect(self, call: OpenCall) -> None:
        """Callbacks that came early, to the run or to the store, are judged now."""
        runner, run = self._runner, self._runner.run
        pending = run.pending_call(call.call.id)
        assert pending is not None
        for early in [each for each in self.kept if each.ref == pending.ref]:
            self.kept.remove(early)
            self.accept(early)
        if pending.arrival:  # Applying it tells the store.
            return
        job = jobs.ExpectCallbackJob(agent=run.spec.name, user=run.user, pending=pending)
        try:
            found = await runner.execute(jobs.EXPECT_CALLBACK, job, jobs.Arrivals, EXPECTING)
        except ActivityFailed as error:
            if not pending.arrival:
                runner.record(callbacks.store_failed(run, call, error.message))
            return
        runner.record(ev.CallbackExpected(call=call.call.id))
        for arrival in found.arrivals:
            self.accept(arrival)

    async def apply(self, call: OpenCall) -> None:
        runner, run = self._runner, self._runner.run
        pending = run.pending_call(call.call.id)
        assert pending and pending.arrival
        named = (pending.ref, pending.arrival.digest)
        content = next((each for each in self.kept if (each.ref, each.digest) == named), None)
        job = jobs.ApplyCallbackJob(
            **dict(tool_calls.job_for(runner, call.call, call)),
            callback=content or Callback(**dict(pending.arrival)),
            pending=pending,
        )
        if call.key:
            job.attempt = jobs.Attempt(
                key=call.key, number=call.attempts, reservation=call.reservation
            )
        summary = as_code(f"Callback for {describe(call.call)}")
        options = ActivityOptions(timeout=180, context="tool", summary=summary)
        try:
            result = await runner.execute(jobs.APPLY_CALLBACK, job, CALL_RESULT, options)
        except ActivityFailed as error:
            if error.kind == "store":
                runner.record(callbacks.store_failed(run, call, error.message))
                return
            result = callbacks.without_content(call, pending, error.message)
        self.kept = [each for each in self.kept if each is not content]
        runner.record(callbacks.applied(run, call, result))
