"""What the activities of one worker share."""

import logging
import traceback
from collections import OrderedDict
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from copy import deepcopy
from dataclasses import dataclass, field
from datetime import timedelta
from functools import partial
from typing import Any

from temporalio import activity
from temporalio.client import Client
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory

from stepwell.activities.context_cache import ContextCache, LoadedContext
from stepwell.activities.late_commits import LateCommits
from stepwell.agents import internal
from stepwell.agents.agent import Agent
from stepwell.agents.context import Context
from stepwell.agents.tools import Tool
from stepwell.loop.context import observations
from stepwell.loop.ids import digest
from stepwell.masking import Masker
from stepwell.models.endpoint import Endpoint
from stepwell.models.endpoints import Endpoints
from stepwell.schemas import limits
from stepwell.schemas.base import clean, clip
from stepwell.schemas.cases import Recording
from stepwell.schemas.events import Started, Timing
from stepwell.schemas.jobs import Job
from stepwell.schemas.request import User
from stepwell.schemas.spec import AgentSpec
from stepwell.schemas.state import State
from stepwell.store import Store, Writer
from stepwell.store.reservations import Reservations
from stepwell.telemetry.reporter import Telemetry

log = logging.getLogger("stepwell")

ABSENT = "absent"

ATTEMPTS: ContextVar[int] = ContextVar("attempts")
"""From the job. An activity that the server dispatches eagerly is not told its retry policy."""


def failure(
    message: str, kind: str, *, retry: bool = True, pause: float | None = None
) -> ApplicationError:
    """A failure that we expect. Its message is safe for history, and the SDK logs no trace of it."""
    return ApplicationError(
        message,
        type=kind,
        non_retryable=not retry,
        next_retry_delay=None if pause is None else timedelta(seconds=pause),
        category=ApplicationErrorCategory.BENIGN,
    )


def run_id() -> str:
    return activity.info().workflow_id or ""


def is_last_attempt() -> bool:
    info = activity.info()
    return not info.is_local and info.attempt >= ATTEMPTS.get()


def timing(seconds: float) -> Timing:
    info, spent = activity.info(), Timing(ms=round(seconds * 1000))
    if info.attempt > 1:
        spent.attempts = info.attempt
        spent.retry_ms = round((info.started_time - info.scheduled_time).total_seconds() * 1000)
    return spent


@dataclass
class ServedAgent:
    """An agent as this worker has it now, which may not be as a run pinned it."""

    agent: Agent
    spec: AgentSpec
    tools: dict[str, Tool[..., Any]]
    """The agent's own, and those that Stepwell adds."""
    endpoints: list[Endpoint]
    side_endpoint: Endpoint | None
    deps: Any
    endpoint_pool: Endpoints = field(default_factory=Endpoints, kw_only=True)
    takes_handoffs: bool = field(default=False, kw_only=True)
    """Its answers may speak of another agent's writes."""

    @property
    def masker(self) -> Masker:
        return internal.masker_of(self.agent)

    @property
    def inline_bytes(self) -> int:
        """The longest result that goes to the model whole: about an eighth of its window."""
        return min(
            limits.INLINE_RESULT_BYTES, max(self.spec.models[0].context_tokens * 3 // 8, 3000)
        )

    def safe(self, text: object, length: int = 2000) -> str:
        """Text from user code or a server, fit for history."""
        return clip(self.masker.text(clip(clean(str(text)), length + 8000))[0], length)

    def log_failure(self, what: str, error: BaseException) -> None:
        trace = self.safe("".join(traceback.format_exception(error)), 50_000)
        log.error("Run %s: %s\n%s", run_id(), what, trace.rstrip())


@dataclass
class Runtime:
    """A worker's agents, store, caches and Temporal client."""

    temporal: Client
    agents: dict[str, ServedAgent]
    contexts: ContextCache
    store: Store
    writer: Writer
    late: LateCommits
    telemetry: Telemetry = field(default_factory=Telemetry, kw_only=True)
    recordings: OrderedDict[str, Recording] = field(default_factory=OrderedDict, kw_only=True)
    database_check: Callable[[], Awaitable[None]] | None = field(default=None, kw_only=True)

    async def reservations(self) -> Reservations:
        """Raises StoreError unless this worker has the database of the others on its queue."""
        if self.database_check:
            await self.database_check()
        return self.store.reservations

    def served(self, job: Job) -> ServedAgent:
        """The job's agent. If it is absent this is retried, since another worker may have it."""
        if job.agent not in self.agents:
            queue, names = activity.info().task_queue, ", ".join(sorted(self.agents))
            message = (
                f"No agent named {job.agent!r} is served on task queue {queue!r}, only: {names}."
            )
            raise failure(message, ABSENT, pause=1)
        return self.agents[job.agent]

    async def context(self, job: Job, user: User, *, wanted: bool, **fields: Any) -> Context[Any]:
        """The `ctx` for user code. The run's state is fetched only if `wanted`."""
        served = self.served(job)
        loaded = await self.contexts.load(job) if wanted and job.cursor else LoadedContext()
        info = activity.info()
        fields.setdefault("idempotency_key", digest(info.workflow_run_id, info.activity_id))
        fields.setdefault("attempt", info.attempt)
        if loaded.entries and isinstance(started := loaded.entries[0], Started) and started.context:
            fields["context"] = deepcopy(started.context)
        return Context(
            user=user,
            deps=served.deps,
            run_id=run_id(),
            agent=job.agent,
            state=loaded.state.model_copy(deep=True) if loaded.entries else State(),
            _observations=partial(_copies, loaded),
            **fields,
        )


def _copies(loaded: LoadedContext) -> list[Any]:
    """User code must not be able to change the cached context."""
    return [seen.model_copy() for seen in observations(loaded.entries)]
