"""A worker that loses attempts and its cache, or is too old for a job, at random, on the in-memory driver."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack
from dataclasses import replace
from datetime import UTC, datetime
from functools import cache
from random import Random
from typing import Any, cast

from temporalio import activity, exceptions
from temporalio.client import Client
from temporalio.common import RawValue

from benchmarks.simulation.attempts import KILLED_AT, WORKER_IS_LOST
from benchmarks.simulation.database import LATENCY, MemoryDatabase
from benchmarks.simulation.gateway import TIMEOUT
from benchmarks.simulation.server import Server
from stepwell import Agent, Budget, User
from stepwell.activities.context_cache import ContextCache
from stepwell.activities.dispatch import Activities
from stepwell.activities.late_commits import LateCommits
from stepwell.activities.runtime import Runtime, ServedAgent
from stepwell.activities.versions import too_old
from stepwell.client import Run
from stepwell.models.protocol import Provider
from stepwell.schemas import jobs, limits
from stepwell.schemas.calls import LateCommit
from stepwell.schemas.events import CommittedLate
from stepwell.schemas.payloads import pack
from stepwell.schemas.request import WORKFLOW, Request
from stepwell.schemas.spec import Tuning
from stepwell.store import Store, tables
from stepwell.testing.in_memory.clock import Clock
from stepwell.worker import startup

BEGINNING = datetime(2100, 1, 1, tzinfo=UTC)
"""Fixed, so that a seed gives the same trace. Never past, or an attempt would look overdue."""

QUEUE = "queue"


class StoreWithoutEvents(Store):
    """Stands in for the store and its writer. Reservations are in SQL, and late commits in a list."""

    database: MemoryDatabase

    def __init__(self, random: Random) -> None:
        self.database = MemoryDatabase(random)
        self.commits: list[LateCommit] = []

    def offer(self, *events: object) -> None:
        """History has them."""

    async def flush(self, seconds: float) -> None:
        """Nothing is queued."""

    def note_terminated(self, run_id: str, agent: str, at: datetime) -> None:
        """As the store's own sweep would, from Temporal's list."""
        required = [each for each in tables.runs.c if not each.nullable]
        row: dict[str, Any] = {each.name: 0 for each in required}
        row |= dict.fromkeys(("started_at", "updated_at", "ended_at"), at)
        row |= {"run_id": run_id, "agent": agent, "status": "terminated", "origin": "default/"}
        self.database.insert_at_once(tables.runs, row)

    async def record_late(self, commit: LateCommit) -> None:
        self.commits.append(commit)

    async def late_commits(self, run_id: str) -> list[CommittedLate]:
        return [CommittedLate(commit=each) for each in self.commits if each.run_id == run_id]


@cache
def prepared(agent: Agent) -> dict[str, ServedAgent]:
    return asyncio.run(startup.prepare_agents([agent], None, Tuning(), AsyncExitStack()))


class FaultyWorker:
    def __init__(
        self,
        agents: dict[str, ServedAgent],
        model: Callable[[Random], Provider],
        deps: object,
        random: Random,
        history_events: int,
    ) -> None:
        self.random = random
        self.service, self.store = Server(Clock(BEGINNING)), StoreWithoutEvents(random)
        self.temporal = temporal = Client(self.service)
        tuning, served = Tuning(history_events=history_events), {}
        for name, agent in agents.items():
            agent.endpoints[0].provider = model(random)
            spec = agent.spec.model_copy(update={"tuning": tuning})
            served[name] = replace(agent, spec=spec, deps=deps)
        store, self._contexts = cast(Any, self.store), ContextCache(temporal, limits.MB)
        late = LateCommits(temporal, store)
        self.runtime = Runtime(temporal, served, self._contexts, store, store, late)
        self._activities, self._loss_rate = Activities(self.runtime), random.choice([0, 0.05, 0.15])
        self._orphans: list[asyncio.Task[RawValue]] = []
        self._refusal_rate = random.choice([0, 0, 0, 0.5])
        self.service.perform = self._perform

    async def start(
        self,
        run_id: str,
        words: str,
        user: User,
        after: str | None = None,
        budget: Budget | None = None,
    ) -> Run:
        request = pack(Request(agent="clerk", input=words, user=user, after=after, budget=budget))
        await self.temporal.start_workflow(WORKFLOW, request, id=run_id, task_queue=QUEUE)
        return self.run(run_id)

    def run(self, run_id: str) -> Run:
        return Run(self.temporal, run_id, lambda: self.store, task_queue=QUEUE)

    async def _perform(self, args: Sequence[RawValue]) -> RawValue:
        """A lost attempt never began, is killed on its way, or goes on with nobody to hear of it."""
        info, random = activity.info(), self.random
        if info.activity_type.startswith(jobs.TOOL) and random.random() < self._refusal_rate:
            raise too_old("something")
        if info.activity_type == jobs.START or random.random() >= self._loss_rate:
            return await self._activities.perform(args)
        self._contexts.forget(info.workflow_id or "")
        if (roll := random.random()) < 0.8:
            WORKER_IS_LOST.set(True)
            if roll < 0.4:
                lives = random.uniform(0, random.choice([4 * LATENCY, 1, TIMEOUT]))
                KILLED_AT.set(asyncio.get_running_loop().time() + lives)
            self._orphans.append(asyncio.create_task(self._activities.perform(args)))
        await asyncio.sleep(Tuning().heartbeat_timeout)
        raise exceptions.TimeoutError(
            "The worker was lost.", type=exceptions.TimeoutType.HEARTBEAT, last_heartbeat_details=[]
        )

    async def close(self) -> None:
        await self.service.close()
        await asyncio.gather(*self._orphans, return_exceptions=True)
