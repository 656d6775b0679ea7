"""Does a run complete through a provider's outage, with its worker killed in the middle?

    python -m benchmarks.outage [--seconds 300]

Temporal is the development server, and the worker is a process with the default settings. The model
is scripted, over loopback HTTP, and answers 503 from its first request on. Halfway, the worker is
killed and another is started. Fails if the run does not complete, or a target is missed.
"""

import argparse
import asyncio
import multiprocessing
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise

from stepwell import Agent, Model, User
from stepwell.client import Client, Run, connect
from stepwell.loop.rules.outages import BACKED_OFF, PAUSES
from stepwell.testing import LocalServer, ModelRequest, ScriptedModel, fail
from stepwell.testing.scripted import Reply
from stepwell.worker import Worker

MOST_GROWTH = 40
"""Events, however long the outage."""


class Provider:
    """A script that is down for so many seconds."""

    def __init__(self, seconds: float) -> None:
        self.seconds, self.asked = seconds, list[float]()

    def __call__(self, request: ModelRequest) -> Reply:
        self.asked.append(time.monotonic())
        return fail(503, "Overloaded.") if self.asked[-1] - self.asked[0] < self.seconds else "Hi."


def work(address: str, database: str, url: str) -> None:
    async def serve() -> None:
        agent = Agent(name="a", instructions="Help.", intake=False, model=Model("m", base_url=url))
        async with Worker(await connect(address, database_url=database), agents=[agent]):
            await asyncio.Event().wait()

    asyncio.run(serve())


@contextmanager
def worker(*settings: str) -> Iterator[None]:
    process = multiprocessing.get_context("spawn").Process(target=work, args=settings)
    process.start()
    try:
        yield
    finally:
        process.kill()
        process.join()


async def history_of(client: Client, run: Run) -> tuple[int, int]:
    events = (await client.temporal.get_workflow_handle(run.id).fetch_history()).events
    return len(events), sum(event.ByteSize() for event in events)


async def measure(provider: Provider, address: str, database: str, url: str) -> bool:
    async with await connect(address, database_url=database) as client:
        with worker(address, database, url):
            run = await client.start("a", "Hello.", user=User(id="u1"))
            while not provider.asked:
                await asyncio.sleep(0.1)
            await asyncio.sleep(provider.seconds / 2)
            halfway = await history_of(client, run)
        with worker(address, database, url):
            result = await asyncio.wait_for(run.result(), provider.seconds + 3 * BACKED_OFF)
            times = [at - provider.asked[0] for at in provider.asked]
            calm = await client.start("a", "Hello.", user=User(id="u1"))
            await calm.result()
        (events, size), usual = await history_of(client, run), await history_of(client, calm)
    print(f"Down for {provider.seconds:g} s. The run ended {result.status}.")
    print(f"{len(times)} requests, at {', '.join(f'{at:.0f}' for at in times)} s")
    print(f"History when the worker was killed: {halfway[0]} events, {halfway[1]:,} bytes")
    print(f"History at the end: {events} events, {size:,} bytes")
    print(f"The same run with no outage: {usual[0]} events, {usual[1]:,} bytes")
    backed_off = [later - at for at, later in pairwise(times)][len(PAUSES) + 1 :]
    in_bounds = min(backed_off, default=BACKED_OFF) >= BACKED_OFF
    return result.status == "completed" and in_bounds and events - usual[0] <= MOST_GROWTH


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=300)
    provider = Provider(parser.parse_args().seconds)
    with (
        tempfile.TemporaryDirectory() as folder,
        LocalServer() as server,
        ScriptedModel(provider) as model,
    ):
        database = f"sqlite:///{folder}/store.db"
        passed = asyncio.run(measure(provider, server.address, database, model.url))
    sys.exit(0 if passed else 1)


if __name__ == "__main__":
    main()
