"""Runs one contender, worker and client together, and prints its figures as JSON."""

import asyncio
import importlib
import json
import statistics
import sys
import time
import uuid
from dataclasses import dataclass

from benchmarks.race import meters, prompt_cache, task
from benchmarks.race.task import Figures

SHORT = 10


@dataclass(frozen=True)
class Plan:
    contender: str
    address: str
    server_pid: int
    model_url: str
    workloads: list[str]
    repeats: int
    runs: int
    at_once: int
    long_steps: int


@dataclass(frozen=True)
class Lane:
    plan: Plan
    run: task.Run

    async def timed(self, steps: int, run_id: str = "", *, recorded: bool = False) -> float:
        began = time.perf_counter()
        answer = await self.run(run_id or uuid.uuid4().hex, task.prompt(steps, recorded=recorded))
        if answer != task.answer(steps, steps * task.RESULT_BYTES):
            raise RuntimeError(f"wrong answer: {answer!r}")
        return time.perf_counter() - began

    async def latency(self) -> Figures:
        walls = [await self.timed(SHORT) for _ in range(self.plan.repeats)]
        return {"ms/step alone": 1000 * statistics.median(walls) / SHORT}

    async def load(self) -> Figures:
        slots = asyncio.Semaphore(self.plan.at_once)

        async def one() -> None:
            async with slots:
                await self.timed(SHORT)

        server = meters.cpu_seconds(self.plan.server_pid)
        worker, began = time.process_time(), time.perf_counter()
        await asyncio.gather(*(one() for _ in range(self.plan.runs)))
        worker, wall = time.process_time() - worker, time.perf_counter() - began
        server = meters.cpu_seconds(self.plan.server_pid) - server
        steps = self.plan.runs * SHORT
        return {
            "steps/s": steps / wall,
            "worker CPU ms/step": 1000 * worker / steps,
            "server CPU ms/step": 1000 * server / steps,
        }

    async def long(self) -> Figures:
        address, run_id = self.plan.address, uuid.uuid4().hex
        on_postgres = task.CONTENDERS[self.plan.contender] == "postgres"
        before = await meters.database_bytes(address) if on_postgres else 0
        wall = await self.timed(self.plan.long_steps, run_id)
        if on_postgres:
            stored = await meters.database_bytes(address) - before
            return {"long run s": wall, "long run KB": stored / 1000}
        return {
            "long run s": wall,
            "long run KB": await meters.history_bytes(address, run_id) / 1000,
            "long run activities": await meters.activities(address, run_id),
        }

    async def prompts(self) -> Figures:
        await self.timed(task.RECORDED_STEPS, recorded=True)
        requests = await meters.recorded_requests(self.plan.model_url)
        if len(requests) <= task.RECORDED_STEPS:
            raise RuntimeError(f"the mock recorded only {len(requests)} requests")
        return prompt_cache.figures(requests)


async def main(plan: Plan) -> None:
    contender = importlib.import_module(f"benchmarks.race.contenders.{plan.contender}")
    async with contender.start(plan.address) as run:
        lane = Lane(plan, run)
        await lane.timed(SHORT)  # Warm up: lazy imports, connections, pollers.
        figures: Figures = {}
        for workload in plan.workloads:
            figures |= await getattr(lane, workload)()
    print("FIGURES", json.dumps(figures), flush=True)


if __name__ == "__main__":
    asyncio.run(main(Plan(**json.loads(sys.argv[1]))))
