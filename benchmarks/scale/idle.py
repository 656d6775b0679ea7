"""Many runs on one worker that have nothing to do: they wait for a review, or sleep on a timer."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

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
TWO_DAYS = 2 * 86_400

_IN_REVIEW = "SELECT count(*) FROM runs WHERE open_reviews > 0"
_ASLEEP = "SELECT count(*) FROM events WHERE type = 'wait_opened'"


async def waiting(runs: int) -> bool:
    errand = Errand(tool="reviewed")

    async def approve(review: PendingReview) -> bool:
        run = rig.client.run(review.run_id)
        await run.approve(review.id, reviewer=REVIEWER)
        result = await run.result()
        return result.answer == errand.answer and len(result.actions) == 1

    async with rigged() as rig, _memory_watched(rig) as memory:
        await _bring_to_rest(rig, errand, runs, _IN_REVIEW, "reached their review")
        cost, inbox = await _idle_cost(rig), await _inbox(rig)
        print(f"{len(inbox)} in the inbox. {cost}", flush=True)
        began = time.monotonic()
        finished = sum(await each(inbox, approve, AT_ONCE))
        print(f"{finished} finished with one write each, in {time.monotonic() - began:.0f} s")
    return finished == runs and max(memory) < MOST_MEMORY


async def sleeping(runs: int) -> bool:
    errand = Errand(wait=TWO_DAYS)

    async def wake(run: Run) -> bool:
        slept = [wait.kind for wait in (await run.status()).waits] == ["timer"]
        await run.message("It has come.")
        return (await run.result()).answer == errand.answer and slept

    async with rigged(wait=TWO_DAYS) as rig, _memory_watched(rig) as memory:
        started = await _bring_to_rest(rig, errand, runs, _ASLEEP, "began to sleep")
        print(f"{len(started)} asleep. {await _idle_cost(rig)}", flush=True)
        began = time.monotonic()
        finished = sum(await each(started, wake, AT_ONCE))
        print(
            f"{finished} were woken by a message and finished, in {time.monotonic() - began:.0f} s"
        )
    return finished == runs and max(memory) < MOST_MEMORY


@asynccontextmanager
async def _memory_watched(rig: Rig) -> AsyncIterator[list[int]]:
    memory = [0]

    async def watch() -> None:
        while True:
            memory.append(rig.worker.memory_info().rss)
            await asyncio.sleep(0.2)

    watching = asyncio.create_task(watch())
    try:
        yield memory
    finally:
        watching.cancel()
    print(f"The worker's peak was {max(memory) / MB:.0f} MB")


async def _bring_to_rest(rig: Rig, errand: Errand, runs: int, count: str, what: str) -> list[Run]:
    """Runs come as fast as the worker takes them: never far ahead of those that `count` finds."""
    started, began = list[Run](), time.monotonic()
    async with asyncio.timeout(MOST_SECONDS):
        while (resting := int((await sql(rig.store, count))[0][0])) < runs:
            more = min(runs, resting + 2 * AT_ONCE) - len(started)
            started += await each([errand] * more, rig.start, AT_ONCE)
            await asyncio.sleep(0.2)
    print(f"{runs} runs {what} in {time.monotonic() - began:.0f} s", flush=True)
    return started


async def _idle_cost(rig: Rig) -> str:
    cpu = rig.cpu_seconds()
    await asyncio.sleep(IDLE_SECONDS)
    share = (rig.cpu_seconds() - cpu) / IDLE_SECONDS
    return f"Worker: {rig.worker.memory_info().rss / MB:.0f} MB, {share:.1%} of a core"


async def _inbox(rig: Rig) -> list[PendingReview]:
    page = await rig.client.reviews(limit=1000)
    reviews = list(page.items)
    while page.cursor:
        page = await rig.client.reviews(limit=1000, cursor=page.cursor)
        reviews += page.items
    return [item.review for item in reviews]
