"""`StepwellPlugin`: serves agents from a Temporal worker that has work of its own."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from typing import Any

from temporalio import activity, worker
from temporalio.client import WorkflowHistory
from temporalio.common import RawValue
from temporalio.exceptions import ApplicationError

from stepwell.activities.dispatch import Activities
from stepwell.activities.runtime import ABSENT, failure
from stepwell.agents.agent import Agent
from stepwell.agents.verdicts import Duration
from stepwell.schemas import jobs
from stepwell.schemas.base import to_seconds
from stepwell.schemas.spec import Tuning
from stepwell.worker import host_checks, registration
from stepwell.worker.services import CACHED_CONTEXT_BYTES, DEFAULT_TUNING, Services

log = logging.getLogger("stepwell")

Replays = AbstractAsyncContextManager[AsyncIterator[worker.WorkflowReplayResult]]


class StepwellPlugin(worker.Plugin):
    """Adds agents to your own Temporal `Worker`: give it in `plugins=`.

    Runs are served on that worker's task queue, with its client, slots and drain period. The
    arguments are those of Stepwell's `Worker`.

    Raises:
        ValueError: As the worker is made, if it cannot serve agents beside its own work. As it
            starts, if an agent cannot be served. The message says what to change.
    """

    def __init__(
        self,
        *,
        agents: Sequence[Agent],
        database_url: str | None = None,
        deps: Any = None,
        cached_context_bytes: int = CACHED_CONTEXT_BYTES,
        heartbeat_timeout: Duration = DEFAULT_TUNING.heartbeat_timeout,
        history_events: int = DEFAULT_TUNING.history_events,
        sweep_interval: Duration = 60,
    ) -> None:
        self._services = Services(
            agents=agents,
            database_url=database_url,
            deps=deps,
            cached_context_bytes=cached_context_bytes,
            tuning=Tuning(
                heartbeat_timeout=to_seconds(heartbeat_timeout), history_events=history_events
            ),
            sweep_interval=to_seconds(sweep_interval),
        )

    def configure_worker(self, config: worker.WorkerConfig) -> worker.WorkerConfig:
        """Temporal calls this as the worker is made."""
        if _dispatcher_of(config):
            raise ValueError("A worker takes one StepwellPlugin. Give that one all the agents.")
        if conflict := host_checks.conflict(config):
            raise ValueError(f"StepwellPlugin cannot join this worker. {conflict}")
        for warning in host_checks.warnings(config):
            log.warning("The worker on task queue %r %s", config["task_queue"], warning)
        config["activities"] = [*config["activities"], _Dispatcher().perform]
        registration.add_to(config)
        return config

    async def run_worker(
        self, worker: worker.Worker, next: Callable[[worker.Worker], Awaitable[None]]
    ) -> None:
        """Temporal calls this to run the worker."""
        config = worker.config(active_config=True)
        dispatcher, queue = _dispatcher_of(config), config["task_queue"]
        assert dispatcher
        registration.attach(worker)
        drain = config["graceful_shutdown_timeout"].total_seconds()
        async with AsyncExitStack() as stack:
            try:
                opening = self._services.open(config["client"], queue, drain)
                runtime = await stack.enter_async_context(opening)
            except BaseException as error:
                if isinstance(error, Exception):  # Nobody may be awaiting `worker.run()` yet.
                    log.error("The worker on task queue %r cannot start: %s", queue, error)
                # Leaving `async with worker` waits for a shutdown, which only a run completes.
                await asyncio.gather(worker.shutdown(), next(worker), return_exceptions=True)
                raise
            await stack.enter_async_context(self._services.syncing_store(runtime, queue))
            dispatcher.activities = Activities(runtime)
            await next(worker)

    def configure_replayer(self, config: worker.ReplayerConfig) -> worker.ReplayerConfig:
        """Temporal calls this as a `Replayer` is made. Runs are replayed by `replay_open`."""
        return config

    def run_replayer(
        self,
        replayer: worker.Replayer,
        histories: AsyncIterator[WorkflowHistory],
        next: Callable[[worker.Replayer, AsyncIterator[WorkflowHistory]], Replays],
    ) -> Replays:
        """Temporal calls this to replay, which needs no model and no store."""
        return next(replayer, histories)


class _Dispatcher:
    """The dynamic activity. It is registered before the agents are ready to be served."""

    activities: Activities | None = None

    @activity.defn(dynamic=True)
    async def perform(self, args: Sequence[RawValue]) -> RawValue:
        name = activity.info().activity_type
        if not jobs.is_stepwells(name):  # It fails as it would without the plugin.
            message = f"Activity function {name} is not registered on this worker"
            raise ApplicationError(message, type="NotFoundError")
        if self.activities is None:
            raise failure("This worker could not start its agents.", ABSENT, pause=1)
        return await self.activities.perform(args)


def _dispatcher_of(config: worker.WorkerConfig) -> _Dispatcher | None:
    owners = (getattr(each, "__self__", None) for each in config["activities"])
    return next((each for each in owners if isinstance(each, _Dispatcher)), None)
