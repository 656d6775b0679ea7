"""One seed's orders, and the customers, operators and outages that disturb them."""

import asyncio
from collections import Counter
from collections.abc import Coroutine
from contextlib import suppress
from datetime import datetime
from functools import partial
from random import Random
from typing import Any

from benchmarks.ledger import stuck_in
from benchmarks.simulation.fulfilment import judge
from benchmarks.simulation.fulfilment.model import FulfillingModel, Provider, task
from benchmarks.simulation.fulfilment.staff import Staff
from benchmarks.simulation.fulfilment.warehouse import Warehouse
from benchmarks.simulation.fulfilment.webhooks import Webhooks
from benchmarks.simulation.promises import Played
from benchmarks.simulation.virtual_time import HOUR
from benchmarks.simulation.worker import QUEUE, FaultyWorker
from stepwell import Budget, User
from stepwell.activities import partial_groups
from stepwell.activities.reservations import recovery
from stepwell.activities.runtime import ServedAgent
from stepwell.client import Run, StepwellError
from stepwell.schemas.request import WORKFLOW
from stepwell.schemas.undo import UNDO_PREFIX
from stepwell.store import StoreError
from stepwell.testing.in_memory.execution import StartRequest

LONGEST = 7 * 24 * HOUR
CUSTOMER = User(id="ann")


class Week:
    def __init__(
        self, agents: dict[str, ServedAgent], random: Random, *, keyed: bool, idempotent: bool
    ) -> None:
        self._random, self._keyed, self._faults = random, keyed, Counter[str]()
        self._warehouse, self._provider = Warehouse(random, idempotent), Provider()
        (history_events,) = random.choices([12, 40, 4000], [1, 2, 7])
        model = partial(FulfillingModel, self._provider)
        self._worker = FaultyWorker(agents, model, self._warehouse, random, history_events)
        self._server, self._database = self._worker.service, self._worker.store.database
        self._staff = Staff(self._server, self._warehouse, self._faults)
        self._runs: dict[str, asyncio.Task[None]] = {}
        self._reset_at: dict[str, datetime] = {}
        self._resumed_from: dict[str, Run] = {}
        self._tasks: list[asyncio.Task[None]] = []
        webhooks = Webhooks(self._worker, self._faults)
        self._warehouse.on_accepted = lambda accepted: self._begin(webhooks.tell_of(accepted))
        self._server.on_start = self._on_start

    async def play(self) -> Played:
        sweeping = asyncio.create_task(self._sweep())
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(LONGEST):
                    await self._serve_everyone()
            self._database.down, self._database.failure_rate = False, 0
            traces = [await self._worker.run(run_id).trace() for run_id in self._runs]
            broken = [f"never ended: {each}" for each in self._runs if self._server.running(each)]
            broken += judge.broken(self._warehouse, self._staff.left, traces)
            broken += await stuck_in(self._database)
            for each in (sweeping, *self._tasks):
                if each.done() and not each.cancelled():
                    each.result()
            return Played(broken, traces, self._faults)
        finally:
            sweeping.cancel()
            await self._worker.close()

    def _begin(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        self._tasks.append(asyncio.create_task(work))
        return self._tasks[-1]

    def _on_start(self, start: StartRequest) -> None:
        if start.workflow_type == WORKFLOW:
            run = self._worker.run(start.workflow_id)
            self._runs[run.id] = self._begin(self._staff.attend(run))

    async def _serve_everyone(self) -> None:
        """Only writes that have a key can be shared by several runs."""
        random = self._random
        self._database.failure_rate = random.choice([0, 0, 0.05])
        self._begin(self._take_down(self._database, "store outage"))
        self._begin(self._take_down(self._provider, "provider outage"))
        for number in range(random.randint(2, 3) if self._keyed else 1):
            self._begin(self._order(f"run-{number}", random.choice(["A1", "A1", "A2"])))
        while True:
            await asyncio.wait(self._tasks)
            self._database.failure_rate = 0
            await asyncio.sleep(HOUR)  # For writes that outlive their runs.
            await self._sweep_once()
            if all(each.done() for each in self._tasks) and not await stuck_in(self._database):
                return

    async def _order(self, run_id: str, order: str) -> None:
        random = self._random
        await asyncio.sleep(random.uniform(0, random.choice([5, 5, 200, HOUR])))
        tight = random.choice([Budget(steps=random.randint(1, 3)), Budget(seconds=20)])
        budget = tight if random.random() < 0.25 else None
        run: Run | None = await self._worker.start(run_id, task(order), CUSTOMER, budget=budget)
        while run:
            await self._disturb(run)
            await self._runs[run.id]
            await self._note_if_unexamined(run, order)
            run = await self._follow_up(run, order)

    async def _disturb(self, run: Run) -> None:
        """Message, cancel, reset or terminate it, often in mid-write."""
        random = self._random
        while (roll := random.random()) < 0.7 and self._server.running(run.id):
            for _ in range(random.choice([0, 1, 1, 2, 4])):
                await self._warehouse.until_written_by(run.id, 600)
            await asyncio.sleep(random.uniform(0, random.choice([0.5, 10, 200])))
            with suppress(StepwellError):
                if roll < 0.1 and not run.id.startswith(UNDO_PREFIX):
                    family = [each for each in self._runs if each.startswith(run.id)]
                    self._terminate(random.choice(family))
                elif roll < 0.28:
                    await run.cancel("Never mind.")
                elif roll > 0.55 and (self._keyed or not self._has_delegated(run)):
                    self._reset(run.id)
                else:
                    await run.message("Any news?", id=str(roll))

    def _reset(self, run_id: str) -> None:
        if self._server.reset(run_id, self._random):
            self._faults["open run reset"] += 1
            self._reset_at[run_id] = self._server.clock.now()

    async def _note_if_unexamined(self, run: Run, order: str) -> None:
        """Whoever resets a run, and terminates it before it has looked back, takes on its order."""
        if (reset_at := self._reset_at.get(run.id)) is None:
            return
        trace = await run.trace()
        looked = any(each.type == "reset_noticed" and each.at >= reset_at for each in trace.events)
        if trace.status == "terminated" and not looked:
            self._staff.left.add(order)

    def _has_delegated(self, run: Run) -> bool:
        """Only a key would stop it, after a reset, from making its sub-agent's writes itself."""
        return any(each.startswith(f"{run.id}.") for each in self._runs)

    def _terminate(self, run_id: str) -> None:
        if self._server.terminate(run_id, self._random):
            self._worker.store.note_terminated(run_id, "clerk", self._server.clock.now())

    async def _follow_up(self, run: Run, order: str) -> Run | None:
        """Resume some of the runs that can be, and have some undone."""
        roll = self._random.random()
        await asyncio.sleep(self._random.uniform(0, 100))
        status = (await run.trace()).status
        if status == "failed" and (stopped := self._resumed_from.get(run.id)):
            again = await stopped.resume()
            if self._server.running(again.id):
                self._faults["resumed again"] += 1
                return again
        with suppress(ValueError):  # It has no goal, or nothing to undo.
            if status in ("blocked", "exhausted") and roll < 0.6:
                resumed = await run.resume()
                self._faults["resumed"] += 1
                self._resumed_from[resumed.id] = run
                return resumed
            if status != "terminated" and roll > 0.85:
                undoing = await run.undo(by="operator")
                self._faults["undone by an operator"] += 1
                self._staff.left.add(order)
                if roll > 0.95:
                    await run.undo(by="another operator")
                await self._disturb(undoing)
        return None

    async def _take_down(self, service: Any, fault: str) -> None:
        for _ in range(self._random.choice([0, 0, 1, 3])):
            for _ in range(self._random.randint(0, 4)):
                await self._warehouse.until_written_by("run-0", 600)
            await asyncio.sleep(self._random.uniform(0, self._random.choice([0.5, 20])))
            self._faults[fault] += 1
            service.down = True
            await asyncio.sleep(self._random.uniform(0, self._random.choice([5, 60, 900])))
            service.down = False

    async def _sweep(self) -> None:
        while True:
            await asyncio.sleep(self._random.uniform(0, 2 * HOUR))
            await self._sweep_once()

    async def _sweep_once(self) -> None:
        sweeps = [
            partial(recovery.sweep, self._worker.runtime, QUEUE, self._server.clock.now()),
            partial(partial_groups.sweep, self._worker.runtime, QUEUE),
        ]
        self._random.shuffle(sweeps)
        for sweep in sweeps:
            with suppress(StoreError):
                await sweep()
