"""Sets up two workers, PostgreSQL and Temporal, and puts the orders through them."""

import asyncio
import random
import tempfile
import threading
from collections import Counter
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path

from benchmarks.chaos import judge, world
from benchmarks.chaos.faults import Faults
from benchmarks.chaos.people import People
from stepwell.client import connect
from stepwell.store import Store
from stepwell.testing import LocalServer, ScriptedModel
from tests.postgres import Postgres
from tests.processes import WorkerProcess

AT_ONCE = 40
SECONDS_A_RUN = 240


async def trial(
    runs: int, seed: int, *, protected: bool = True, faults: bool = True
) -> tuple[list[str], Counter[str]]:
    """What went wrong, and how often each fault was injected."""
    chance, dice, counts = random.Random(seed), world.Dice(seed), Counter[str]()
    decisions = chance.choices(["approve", "edit", "reject"], [70, 15, 15], k=runs)
    orders = [world.Order(f"order-{n}", n % 2 == 0, each) for n, each in enumerate(decisions)]
    async with AsyncExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        temporal = stack.enter_context(LocalServer(database=folder / "temporal.db"))
        postgres = stack.enter_context(Postgres())
        gateway = stack.enter_context(world.Gateway(dice, counts))
        threading.Thread(target=gateway.serve_forever, daemon=True).start()
        stack.callback(gateway.shutdown)
        model = stack.enter_context(ScriptedModel(partial(world.reply, dice=dice, counts=counts)))
        url = postgres.new_database()
        store = await stack.enter_async_context(Store(url))
        await store.upgrade()
        client = await connect(temporal.address, task_queue="chaos", database_url=url)
        await stack.enter_async_context(client)
        options = {"heartbeat_timeout": 5, "sweep_interval": 5, "model": model}
        options["arguments"] = {"gateway": gateway.url, "protected": protected}
        new_worker = partial(WorkerProcess, client, "benchmarks.chaos.world:agent", **options)
        workers = [stack.enter_context(new_worker()) for _ in range(2)]
        people = People(client, gateway, Faults(workers, temporal, postgres, counts), dice, counts)
        await _put_through(people, orders, chance if faults else None)
        traces = [await client.run(order.id).trace() for order in orders]
        problems = [
            f"{order.id}: {problem}"
            for order, trace in zip(orders, traces, strict=True)
            for problem in judge.wrong_with(order, trace, people)
        ]
        problems += [f"{run_id}: store differs" for run_id in await judge.stale_in(store, traces)]
        problems += await judge.not_replaying(client, orders)
    counts["run ended blocked"] = sum(trace.status == "blocked" for trace in traces)
    counts["refund paid"] = sum(map(len, gateway.ledger.values()))
    return problems, counts


async def _put_through(
    people: People, orders: list[world.Order], chance: random.Random | None
) -> None:
    slots, done = asyncio.Semaphore(AT_ONCE), asyncio.Event()

    async def one(order: world.Order) -> None:
        async with slots:
            try:
                await asyncio.wait_for(people.see_through(order), SECONDS_A_RUN)
            except TimeoutError:
                people.given_up_on.append(order.id)

    async with asyncio.TaskGroup() as tasks:
        if chance:
            tasks.create_task(people.faults.inject(chance, done))
        await asyncio.gather(*map(one, orders))
        done.set()
