"""Routes each activity to its handler. It is dynamic, so the Web UI shows a tool under its name."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from temporalio import activity
from temporalio.common import RawValue
from temporalio.exceptions import ApplicationError

from stepwell.activities import (
    answer_checks,
    carried,
    earlier_runs,
    files,
    guardrails,
    imported_history,
    model,
    notifiers,
    persistence,
    resets,
    signal_time,
    simulated_calls,
    start,
    sub_agents,
    tailor,
    versions,
)
from stepwell.activities.heartbeat import INTERVAL, MODEL_INTERVAL, Heartbeat
from stepwell.activities.reservations import sync
from stepwell.activities.runtime import ATTEMPTS, Runtime, failure, log, run_id
from stepwell.activities.tools import callbacks, execute, gate, reconcile
from stepwell.schemas import jobs, limits
from stepwell.schemas.base import Wire
from stepwell.schemas.continue_as_new import PageJob
from stepwell.schemas.events import Ended
from stepwell.schemas.notices import NotifyJob
from stepwell.schemas.payloads import pack

Handler = Callable[[Runtime, Any], Awaitable[Wire]]

_HANDLERS: dict[str, tuple[type[jobs.Job], Handler]] = {
    jobs.START: (jobs.StartJob, start.start),
    jobs.INHERIT: (jobs.InheritJob, earlier_runs.inherit),
    jobs.RESUME: (jobs.InheritJob, earlier_runs.to_resume),
    jobs.PREPARE_UNDO: (jobs.PrepareUndoJob, earlier_runs.to_undo),
    jobs.EXPECT_CALLBACK: (jobs.ExpectCallbackJob, callbacks.expect),
    jobs.APPLY_CALLBACK: (jobs.ApplyCallbackJob, callbacks.apply),
    jobs.TAILOR: (jobs.TailorJob, tailor.tailor),
    jobs.IMPORT: (jobs.ImportJob, imported_history.imported),
    jobs.ATTACH: (jobs.AttachJob, files.attach),
    jobs.LOAD_CARRIED: (jobs.LoadCarriedJob, carried.load),
    jobs.SCREEN: (jobs.ScreenJob, guardrails.screen),
    jobs.MODEL: (jobs.ModelJob, model.ask),
    jobs.GATE: (jobs.CallJob, gate.gate),
    jobs.RECONCILE: (jobs.CallJob, reconcile.reconcile),
    jobs.SYNC_RESERVATIONS: (jobs.SyncJob, sync.sync),
    jobs.COLLECT: (jobs.CollectJob, sub_agents.collect),
    jobs.BEFORE_RESET: (jobs.BeforeResetJob, resets.before_reset),
    jobs.SIMULATION: (jobs.PrepareSimulationJob, simulated_calls.prepare),
    jobs.SIMULATE: (jobs.SimulateCallJob, simulated_calls.simulate),
    jobs.CHECK: (jobs.CheckJob, answer_checks.check),
    jobs.RECORD: (jobs.RecordJob, persistence.record),
    jobs.PARK: (jobs.Job, persistence.park),
    jobs.UNPARK: (PageJob, persistence.unpark),
    jobs.SENT: (jobs.SignalTimeJob, signal_time.sent),
    jobs.NOTIFY: (NotifyJob, notifiers.notify),
}


class Activities:
    """Holds the one activity that a worker registers."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime

    @activity.defn(dynamic=True)
    async def perform(self, args: Sequence[RawValue]) -> RawValue:
        name = activity.info().activity_type
        is_tool = name.startswith(jobs.TOOL)
        if not is_tool and name not in _HANDLERS:
            raise versions.too_old(f"the activity {name}")
        job = versions.unpack_known(jobs.CallJob if is_tool else _HANDLERS[name][0], args[0])
        self._store_events(job)
        if name != jobs.RECORD:
            versions.require_able(job)
        ATTEMPTS.set(job.attempts or 1)
        beat = MODEL_INTERVAL if name == jobs.MODEL else INTERVAL
        try:
            with Heartbeat(beat) as heartbeat, self._runtime.telemetry.watch(name, job) as answered:
                if isinstance(job, jobs.CallJob) and is_tool:
                    answer: Wire = await execute.call(self._runtime, job, heartbeat)
                else:
                    answer = await _HANDLERS[name][1](self._runtime, job)
                answered(answer)
        except ApplicationError:
            raise
        except Exception as error:  # Its text was never masked, so it stays out of history.
            if served := self._runtime.agents.get(job.agent):
                served.log_failure(f"{name} failed", error)
            else:
                log.exception("Run %s: %s failed", run_id(), name)
            message = f"{name} raised {type(error).__name__}; the worker's log has more."
            raise failure(message, "error") from None
        payload = pack(answer)
        if len(payload.payload.data) > limits.PAYLOAD_BYTES:
            raise failure(f"The answer of {name} is too large for Temporal.", "error", retry=False)
        return payload

    def _store_events(self, job: jobs.Job) -> None:
        if events := [event for event in job.events or () if event.seq >= (job.fresh or 0)]:
            self._runtime.writer.offer(run_id(), events)
            if any(isinstance(event, Ended) for event in events):
                self._runtime.contexts.forget(run_id())
