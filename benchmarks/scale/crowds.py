"""Many runs on one worker: waiting for a review, or for a slow model."""

import asyncio
import time
from collections import Counter
from collections.abc import Sequence
from functools import partial
from itertools import accumulate

from temporalio.api.enums.v1 import EventType, TimeoutType
from temporalio.api.history.v1 import HistoryEvent

from benchmarks.scale.rig import REVIEWER, Rig, each, rigged
from benchmarks.scale.world import Errand
from stepwell.client import PendingReview, Run
from stepwell.schemas.limits import MB
from tests.store.stories import sql

MOST_MEMORY = 500 * MB
AT_ONCE = 40
MOST_SECONDS = 3600
IDLE_SECONDS = 75
"""Long enough to include a sweep of the store."""


async def waiting(runs: int) -> bool:
    errand, memory = Errand(tool="reviewed"), [0]

    async def watch() -> None:
        while True:
            memory.append(rig.worker.memory_info().rss)
            await asyncio.sleep(0.2)

    async def approve(review: PendingReview) -> bool:
        run = rig.client.run(review.run_id)
        await run.approve(review.id, reviewer=REVIEWER)
        result = await run.result()
        return result.answer == errand.answer and len(result.actions) == 1

    async with rigged() as rig:
        watching, began = asyncio.create_task(watch()), time.monotonic()
        await _open_reviews(rig, errand, runs)
        print(f"{runs} runs reached their review in {time.monotonic() - began:.0f} s", flush=True)
        cpu = rig.cpu_seconds()
        await asyncio.sleep(IDLE_SECONDS)
        share, inbox = (rig.cpu_seconds() - cpu) / IDLE_SECONDS, await _inbox(rig)
        print(f"{len(inbox)} in the inbox. Worker: {memory[-1] / MB:.0f} MB, {share:.1%} of a core")
        began = time.monotonic()
        finished = sum(await each(inbox, approve, AT_ONCE))
        print(f"{finished} finished with one write each, in {time.monotonic() - began:.0f} s")
        print(f"The worker's peak was {max(memory) / MB:.0f} MB")
        watching.cancel()
    return finished == runs and max(memory) < MOST_MEMORY


async def _open_reviews(rig: Rig, errand: Errand, runs: int) -> None:
    """Runs come as fast as the worker takes them: never far ahead of those in the inbox."""
    started = 0
    async with asyncio.timeout(MOST_SECONDS):
        while (opened := await _open_count(rig)) < runs:
            more = min(runs, opened + 2 * AT_ONCE) - started
            await each([errand] * more, rig.start, AT_ONCE)
            started += more
            await asyncio.sleep(0.2)


async def _open_count(rig: Rig) -> int:
    return int((await sql(rig.store, "SELECT count(*) FROM runs WHERE open_reviews > 0"))[0][0])


async def _inbox(rig: Rig) -> list[PendingReview]:
    page = await rig.client.reviews(limit=1000)
    reviews = list(page.items)
    while page.cursor:
        page = await rig.client.reviews(limit=1000, cursor=page.cursor)
        reviews += page.items
    return [item.review for item in reviews]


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
