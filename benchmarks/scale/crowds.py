"""Many runs in flight on one worker, with a slow model."""

import time
from collections import Counter
from collections.abc import Sequence
from functools import partial
from itertools import accumulate

from temporalio.api.enums.v1 import EventType, TimeoutType
from temporalio.api.history.v1 import HistoryEvent

from benchmarks.scale.rig import each, rigged
from benchmarks.scale.world import Errand
from stepwell.client import Run
from stepwell.schemas.limits import MB

AT_ONCE = 40


async def in_flight(runs: int) -> bool:
    errand = Errand(steps=3, seconds=2)

    async def history(run: Run) -> Sequence[HistoryEvent]:
        return (await rig.client.temporal.get_workflow_handle(run.id).fetch_history()).events

    async with rigged() as rig:
        began, cpu = time.monotonic(), rig.cpu_seconds()
        started = await each([errand] * runs, rig.start, AT_ONCE)
        done = await each(started, partial(rig.complete, errand), AT_ONCE)
        seconds, cpu = time.monotonic() - began, rig.cpu_seconds() - cpu
        memory = rig.worker.memory_info().rss
        histories = await each(done, history, 10)
    steps, peak = runs * (errand.steps + 1), _most_at_once(histories)
    troubles = Counter(word for events in histories for e in events if (word := _trouble(e)))
    print(f"{runs} runs, {peak} at once, ended in {seconds:.0f} s: {steps / seconds:.0f} steps/s")
    print(f"Worker: {1000 * cpu / steps:.0f} ms of CPU a step, {memory / MB:.0f} MB")
    print(f"Timeouts, failures and retries in their histories: {dict(troubles) or 'none'}")
    return peak == runs and not troubles


def _most_at_once(histories: Sequence[Sequence[HistoryEvent]]) -> int:
    edges = [(events[0].event_time.ToNanoseconds(), 1) for events in histories]
    edges += [(events[-1].event_time.ToNanoseconds(), -1) for events in histories]
    return max(accumulate(change for _, change in sorted(edges)))


def _trouble(event: HistoryEvent) -> str | None:
    """An activity's attempts leave no events of their own, only a count."""
    if event.activity_task_started_event_attributes.attempt > 1:
        return "ACTIVITY_RETRIED"
    if event.marker_recorded_event_attributes.HasField("failure"):
        return "LOCAL_ACTIVITY_FAILED"
    if kind := event.workflow_task_timed_out_event_attributes.timeout_type:
        return f"WORKFLOW_TASK_{TimeoutType.Name(kind)}"
    name = EventType.Name(event.event_type).removeprefix("EVENT_TYPE_")
    return name if name.endswith(("TIMED_OUT", "FAILED")) else None
