"""`Worker`: a Temporal worker that serves agents, and nothing else."""

from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from datetime import timedelta
from typing import Any, Self, cast

from temporalio import client as temporal_client
from temporalio import worker as temporal_worker

from stepwell.activities.dispatch import Activities
from stepwell.activities.runtime import Runtime
from stepwell.agents.agent import Agent
from stepwell.agents.verdicts import Duration
from stepwell.client import Client
from stepwell.schemas.base import to_seconds
from stepwell.schemas.spec import Tuning
from stepwell.worker import registration
from stepwell.worker.services import CACHED_CONTEXT_BYTES, DEFAULT_TUNING, Services

MAX_ACTIVITIES = 1000
REFUSED_OPTIONS = {
    "workflows": "To serve your own workflows too, give Temporal's worker a StepwellPlugin.",
    "activities": "To serve your own activities too, give Temporal's worker a StepwellPlugin.",
    "no_remote_activities": "Model and tool calls are activities.",
    "graceful_shutdown_timeout": "Use drain=.",
    "max_cached_workflows": "Use cached_runs=.",
    "max_concurrent_activities": "Use max_activities=.",
}


class Worker:
    """A Temporal worker that serves agents within its `async with` block, and drains on leaving it.

    All workers of one task queue must serve the same agents.

    Args:
        client: From `connect`, or a Temporal client.
        agents: The agents to serve. Their sub-agents are served too.
        task_queue: The client's, if not given.
        database_url: The client's, else `STEPWELL_DATABASE_URL`, else SQLite.
        deps: Given to every tool as `ctx.deps`, in place of its agent's own.
        drain: How long activities in flight may take to finish at shutdown.
        max_activities: Model and tool calls in flight at once.
        cached_runs: Runs kept in memory. Another is replayed when it next has work.
        cached_context_bytes: Contexts kept in memory. Another is fetched from its run.
        heartbeat_timeout: How long a silent worker holds an activity, for runs that start here.
            It holds a run's next move for half as long, and a model call 2.5 times as long.
        history_events: Runs that start here continue as new after this many history events.
        sweep_interval: How often the store is repaired from the histories, and searched for
            writes in doubt whose runs are gone.
        options: For Temporal's own worker, such as `interceptors`, `tuner`, `identity` and
            `deployment_config`. A tuner takes the place of `max_activities`.

    Raises:
        ValueError: On entering, if an agent cannot be served. The message says what to set.
    """

    def __init__(
        self,
        client: Client | temporal_client.Client,
        *,
        agents: Sequence[Agent],
        task_queue: str | None = None,
        database_url: str | None = None,
        deps: Any = None,
        drain: Duration = 30,
        max_activities: int = MAX_ACTIVITIES,
        cached_runs: int = 1000,
        cached_context_bytes: int = CACHED_CONTEXT_BYTES,
        heartbeat_timeout: Duration = DEFAULT_TUNING.heartbeat_timeout,
        history_events: int = DEFAULT_TUNING.history_events,
        sweep_interval: Duration = 60,
        **options: Any,
    ) -> None:
        client = client if isinstance(client, Client) else Client(client)
        _check_options(options, max_activities)
        self.task_queue = task_queue or client.task_queue
        self._temporal, self._options = client.temporal, options
        self._drain: float = to_seconds(drain)
        self._max_activities, self._cached_runs = max_activities, cached_runs
        self._services = Services(
            agents=agents,
            database_url=database_url or client.database_url,
            deps=deps,
            cached_context_bytes=cached_context_bytes,
            tuning=Tuning(
                heartbeat_timeout=to_seconds(heartbeat_timeout), history_events=history_events
            ),
            sweep_interval=to_seconds(sweep_interval),
        )
        self._stack = AsyncExitStack()

    async def __aenter__(self) -> Self:
        async with AsyncExitStack() as stack:
            opening = self._services.open(self._temporal, self.task_queue, self._drain)
            runtime = await stack.enter_async_context(opening)
            await stack.enter_async_context(self._serving(runtime))
            self._stack = stack.pop_all()
        return self

    async def __aexit__(self, *error: Any) -> bool | None:
        return await self._stack.__aexit__(*error)

    @asynccontextmanager
    async def _serving(self, runtime: Runtime) -> AsyncIterator[None]:
        async with (
            self._services.syncing_store(runtime, self.task_queue),
            self._temporal_worker(runtime),
        ):
            yield

    def _temporal_worker(self, runtime: Runtime) -> temporal_worker.Worker:
        heartbeat_timeout = timedelta(seconds=self._services.tuning.heartbeat_timeout)
        config = temporal_worker.WorkerConfig(
            client=self._temporal,
            task_queue=self.task_queue,
            activities=[Activities(runtime).perform],
            max_cached_workflows=self._cached_runs,
            max_concurrent_activities=None if self._options.get("tuner") else self._max_activities,
            # Far more than for activities, so that under overload it is activities that queue.
            workflow_task_poller_behavior=temporal_worker.PollerBehaviorSimpleMaximum(40),
            graceful_shutdown_timeout=timedelta(seconds=self._drain),
            sticky_queue_schedule_to_start_timeout=heartbeat_timeout / 2,
            max_heartbeat_throttle_interval=heartbeat_timeout / 4,
        )
        config.update(cast(temporal_worker.WorkerConfig, self._options))
        registration.add_to(config)
        worker = temporal_worker.Worker(**config)
        registration.attach(worker)
        return worker


def _check_options(options: dict[str, Any], max_activities: int) -> None:
    for name in options:
        if name in REFUSED_OPTIONS or name not in temporal_worker.WorkerConfig.__annotations__:
            advice = REFUSED_OPTIONS.get(name, "Nor does Temporal's.")
            raise TypeError(f"Stepwell's Worker takes no {name}=. {advice}")
    if options.get("tuner") and max_activities != MAX_ACTIVITIES:
        raise ValueError("Give max_activities or a tuner, which has its own slots for activities.")
