"""All that serving agents takes, apart from Temporal's worker: models, dependencies and the store."""

import asyncio
import logging
from collections.abc import AsyncIterator, Coroutine, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

from temporalio.client import Client

from stepwell.activities import partial_groups
from stepwell.activities.context_cache import ContextCache
from stepwell.activities.database_check import DatabaseCheck
from stepwell.activities.late_commits import LateCommits
from stepwell.activities.reservations import recovery
from stepwell.activities.runtime import Runtime
from stepwell.agents.agent import Agent
from stepwell.history import store_sync
from stepwell.schemas import limits
from stepwell.schemas.spec import Tuning
from stepwell.store import Store, StoreUnavailable, Writer
from stepwell.telemetry.providers import providers
from stepwell.telemetry.reporter import Telemetry
from stepwell.worker import startup

log = logging.getLogger("stepwell")

DEFAULT_TUNING = Tuning()
CACHED_CONTEXT_BYTES = 128 * limits.MB


@dataclass(kw_only=True)
class Services:
    """`Worker` and `StepwellPlugin` each open these around a Temporal worker."""

    agents: Sequence[Agent]
    database_url: str | None
    deps: Any
    cached_context_bytes: int
    tuning: Tuning
    sweep_interval: float

    def __post_init__(self) -> None:
        if not self.agents or not all(isinstance(agent, Agent) for agent in self.agents):
            raise ValueError("A worker needs agents: a list of at least one Agent.")
        if len({agent.name for agent in self.agents}) < len(self.agents):
            raise ValueError("Two of this worker's agents have the same name.")
        self.agents = list(self.agents)

    @asynccontextmanager
    async def open(self, temporal: Client, task_queue: str, drain: float) -> AsyncIterator[Runtime]:
        """Raises ValueError if an agent cannot be served."""
        async with AsyncExitStack() as stack:
            otel = await stack.enter_async_context(providers())
            tuning = self.tuning.model_copy(update={"telemetry": otel.any or None})
            agents = await startup.prepare_agents(self.agents, self.deps, tuning, stack)
            telemetry = Telemetry(otel, {name: each.spec for name, each in agents.items()})
            store = await stack.enter_async_context(Store(self.database_url))
            try:
                await store.prepare()
            except StoreUnavailable as error:
                log.warning("Runs will go on, and be recorded once the database is back. %s", error)
            writer = Writer(store, partial(store_sync.repair, temporal, store))
            await stack.enter_async_context(writer)
            late = LateCommits(temporal, store)
            stack.push_async_callback(late.close, drain)
            contexts = ContextCache(temporal, self.cached_context_bytes, store)
            runtime = Runtime(temporal, agents, contexts, store, writer, late, telemetry=telemetry)
            tools = [tool for each in agents.values() for tool in each.tools.values()]
            if any(tool.reserves or tool.undo for tool in tools):
                sweep = recovery.sweep_forever(runtime, task_queue, self.sweep_interval)
                await stack.enter_async_context(_in_background(sweep))
            if any(each.spec.atomic for each in agents.values()):
                sweep = partial_groups.sweep_forever(runtime, task_queue, self.sweep_interval)
                await stack.enter_async_context(_in_background(sweep))
            if otel.metrics:
                counting = telemetry.meters.follow_reviews(store, list(agents))
                await stack.enter_async_context(_in_background(counting))
            yield runtime

    @asynccontextmanager
    async def syncing_store(self, runtime: Runtime, task_queue: str) -> AsyncIterator[None]:
        """Keeps the store in step with the histories, and with the other workers' database."""
        temporal, store = runtime.temporal, runtime.store
        runtime.database_check = DatabaseCheck(temporal, store, task_queue)
        sweep = store_sync.sweep_forever(temporal, store, task_queue, self.sweep_interval)
        async with _in_background(sweep):
            yield


@asynccontextmanager
async def _in_background(work: Coroutine[Any, Any, None]) -> AsyncIterator[None]:
    task = asyncio.create_task(work)
    try:
        yield
    finally:
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)
