"""`connect` and `Client`: start and schedule runs, and list runs and reviews."""

import asyncio
import os
import threading
import uuid
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

from pydantic_core import to_jsonable_python
from temporalio import client as temporal_client
from temporalio.common import WorkflowIDConflictPolicy, WorkflowIDReusePolicy
from temporalio.envconfig import ClientConfig
from temporalio.exceptions import WorkflowAlreadyStartedError
from temporalio.service import GrpcCompression

from stepwell.agents.files import File
from stepwell.agents.typed_runs import Gives, name_of
from stepwell.client import schedule_times, schedules, uploads
from stepwell.client.run import Run
from stepwell.client.uploads import Attachable
from stepwell.encryption import protected
from stepwell.history.cache import HistoryCache
from stepwell.history.owner import owner_of
from stepwell.loop.context import task_of
from stepwell.loop.rules import simulation
from stepwell.masking import Kind, Masker
from stepwell.prompts.v2.clock import zone_named
from stepwell.schemas.audit import LoggedWrite, RunDigest
from stepwell.schemas.base import Json, clean
from stepwell.schemas.errors import RunIdTaken, RunNotFound, StepwellError
from stepwell.schemas.events import HandedOff, Started
from stepwell.schemas.files import FileRef
from stepwell.schemas.payloads import checked, pack
from stepwell.schemas.request import (
    TASK_QUEUE,
    WORKFLOW,
    Budget,
    Request,
    User,
    check_run_id,
    same_person,
)
from stepwell.schemas.result import Output
from stepwell.schemas.reviews import Receipt
from stepwell.schemas.schedules import ScheduleSummary
from stepwell.schemas.summaries import Conversation, Page, ReviewSummary, RunSummary
from stepwell.telemetry.caller import traced

if TYPE_CHECKING:
    from stepwell.store import Store
    from stepwell.store.notes import Notes

CONNECT_SECONDS = 10
STORE_PAUSES = (0.1, 0.2, 0.4, 0.8, 1.5)
COMPRESSION = GrpcCompression.NONE
"""A step's messages are small, and gzip costs worker and server a twentieth of their CPU."""
_OPENING_STORE = threading.Lock()


async def connect(
    target: str | temporal_client.Client | None = None,
    *,
    task_queue: str | None = None,
    database_url: str | None = None,
) -> "Client":
    """Connect to Temporal, and return a `Client`.

    Args:
        target: `host:port`, or a Temporal client to wrap. By default, Temporal's environment
            configuration is used, and else `localhost:7233`.
        task_queue: Where runs start. By default `STEPWELL_TASK_QUEUE`, and else `stepwell`.
        database_url: The store. By default `STEPWELL_DATABASE_URL`, and else a local SQLite file.

    Raises:
        StepwellError: The configuration cannot be used, or no server answers.
    """
    if not isinstance(target, temporal_client.Client):
        try:
            config = ClientConfig.load_client_connect_config()
        except RuntimeError as error:
            raise StepwellError(
                f"Temporal's configuration cannot be used: {error}. "
                "Check the TEMPORAL_* variables, and temporal.toml."
            ) from error
        address = config["target_host"] = target or config.get("target_host") or "localhost:7233"
        try:
            async with asyncio.timeout(CONNECT_SECONDS):
                target = await temporal_client.Client.connect(
                    **config, grpc_compression=COMPRESSION
                )
        except (RuntimeError, ValueError, TimeoutError) as error:
            raise StepwellError(
                f"No Temporal server answers at {address}. Start one with `stepwell dev`, "
                "or set TEMPORAL_ADDRESS to yours. If it is up, check the API key and TLS settings."
            ) from error
    return Client(target, task_queue=task_queue, database_url=database_url)


class Client:
    """Starts runs, gives handles to them, and lists runs and reviews. Get one from `connect`.

    It connects to the database only when it needs to. Use `async with`, or call `close`. Threads
    may share it, each with an event loop of its own.
    """

    _run_class: type[Run[Any]] = Run

    def __init__(
        self,
        temporal: temporal_client.Client,
        *,
        task_queue: str | None = None,
        database_url: str | None = None,
    ) -> None:
        self.temporal = protected(temporal)
        self.task_queue = task_queue or os.environ.get("STEPWELL_TASK_QUEUE") or TASK_QUEUE
        self.database_url = database_url
        self._store: Store | None = None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Close the database connections, if any were opened. The Temporal connection stays open."""
        if self._store:
            await self._store.close()

    async def start(
        self,
        agent: str | Gives[Output],
        input: str,
        *,
        user: User,
        run_id: str | None = None,
        budget: Budget | None = None,
        after: str | None = None,
        mask: Sequence[Kind] = (),
        task_queue: str | None = None,
        context: Mapping[str, Any] | None = None,
        attachments: Sequence[Attachable] = (),
        history: Sequence[Mapping[str, Any]] | None = None,
    ) -> Run[Output]:
        """Start a run, and return its handle without waiting for it.

        If this user has started `run_id` before, this gives that run, ended or not, whatever the
        other arguments say.

        Args:
            agent: One that the task queue's workers serve, or its name. Given the agent itself,
                the result's `output` has its type.
            input: The user's words.
            user: Whom the run acts for.
            run_id: A random one, if not given.
            budget: It can only lower the agent's own.
            after: An ended run of the same user, which this one continues.
            mask: Kinds of sensitive data to mask here, before the input and `history` reach Temporal.
            task_queue: The client's, if not given.
            context: Your own trusted data, up to 64 KB, as `ctx.context`. The model is not shown
                it. If not given, that of the run in `after`.
            attachments: The user's files, or the ids of their uploads. Files go to the store, so
                this client needs the workers' database.
            history: Earlier turns from elsewhere, as `{"role": ..., "content": ...}`.

        Raises:
            ValueError: The request is malformed.
            RunIdTaken: `run_id` is another user's run, or another kind of workflow.
        """
        check_run_id(run_id)
        run_id = run_id or f"run-{uuid.uuid4().hex[:20]}"
        if mask:
            input = Masker(mask).text(clean(input))[0]
        fields: Json = {
            "agent": name_of(agent),
            "input": input,
            "user": user,
            "budget": budget,
            "after": after,
        }
        fields |= {"context": _as_json(context, "context"), "history": _as_json(history, "history")}
        request = checked(Request, fields | ({"input": "."} if attachments else {}))
        zone_named(request.user.timezone)
        if mask and request.history:
            masker = Masker(mask)
            fields["history"] = [
                {"role": turn.role, "content": masker.text(turn.content)[0]}
                for turn in request.history
            ]
        fields["attachments"] = await uploads.attached(self._open_store, request.user, attachments)
        await self._start(fields, run_id, task_queue)
        return self.run(run_id, agent=agent)

    async def upload(self, file: File, *, user: User) -> FileRef:
        """Store a file. For a day, this user's requests and messages may attach it by its `id`.

        Raises:
            ValueError: The file is over 20 MB, or is not of its stated type.
        """
        return (await uploads.upload(self._open_store(), user, [file]))[0]

    async def uploads_today(self, user: User) -> int:
        """How many different files this user has uploaded in the last 24 hours, for a quota."""
        from stepwell.store.uploads import count

        return await count(self._open_store().database, user)

    async def conversation(self, id: str) -> Conversation:
        """List a conversation's turns from the store, which follows the runs within about a second.

        Args:
            id: The conversation's, which is its first run's, or that of any of its runs.

        Raises:
            RunNotFound: The store has no such run.
        """
        if found := await self._open_store().conversation(id):
            return found
        await self.run(id).trace()  # If Temporal has the run, the store is a moment behind.
        for pause in STORE_PAUSES:
            await asyncio.sleep(pause)
            if found := await self._open_store().conversation(id):
                return found
        raise RunNotFound(id, f"The store does not have run {id!r}. Is it the workers' database?")

    async def fork(
        self, run_id: str, *, from_step: int = 1, model: str | None = None, live_reads: bool = False
    ) -> Run:
        """Start a new run that redoes another from one step, with the current prompt and policy.

        Its writes are simulated: none runs.

        Args:
            from_step: The first step to redo.
            model: Another model, on the same server as the agent's own.
            live_reads: Run the reads that the original did not make. Others get its results.

        Raises:
            RunNotFound: There is no such run.
            ValueError: The run has no such step.
        """
        events = (await self.run(run_id).trace()).events
        task = task_of(simulation.forked(events, from_step).entries)
        assert isinstance(events[0], Started)
        wanted = {
            "source": run_id,
            "from_step": from_step,
            "model": model,
            "live_reads": live_reads,
        }
        pinned = [e for e in events if isinstance(e, Started | HandedOff) and e.step < from_step]
        fields = {
            "agent": (pinned or [events[0]])[-1].spec.name,
            "user": events[0].user,
            "simulation": wanted,
        }
        words = task.text if task and task.text.strip() else "(a fork)"
        return await self._start(fields | {"input": words}, f"fork-{uuid.uuid4().hex[:20]}")

    async def _start(self, fields: Json, run_id: str, task_queue: str | None = None) -> Run:
        request = checked(Request, fields)
        try:
            await traced(self.temporal).start_workflow(
                WORKFLOW,
                pack(request),
                id=run_id,
                task_queue=task_queue or self.task_queue,
                id_conflict_policy=WorkflowIDConflictPolicy.FAIL,
                id_reuse_policy=WorkflowIDReusePolicy.REJECT_DUPLICATE,
                request_eager_start=True,
                rpc_timeout=timedelta(seconds=30),
            )
        except WorkflowAlreadyStartedError:
            owner = await owner_of(self.temporal, run_id)
            if owner is None or not same_person(owner, request.user):
                raise RunIdTaken(run_id) from None
        return self.run(run_id)

    def run(self, run_id: str, *, agent: str | Gives[Output] | None = None) -> Run[Output]:
        """A handle to a run that any client started. This does not check that the run exists.

        Args:
            agent: The run's agent, for a result whose `output` has its type.
        """
        if not run_id or run_id.encode(errors="replace").decode() != run_id:
            raise RunNotFound(run_id)  # Temporal would not say so: it refuses the question.
        stores = self._existing_store, self._open_store
        return self._run_class(self.temporal, run_id, *stores, agent, self.task_queue)

    async def resolve(
        self,
        ref: str | int,
        *,
        result: Any = ...,
        error: str | None = None,
        tenant: str | None = None,
    ) -> Receipt:
        """Bring the outcome of a call that returned `Pending(ref)`. This needs the workers' database.

        It is safe to repeat. The receipt is `queued` if no call has returned the ref yet, and not
        `applied` if another outcome came first or the call is over. All of these are recorded.

        Args:
            result: What the tool would have returned.
            error: In place of `result`. For a write, it says that it certainly was not made.
            tenant: Only this tenant's calls. Empty: only those that have none.

        Raises:
            ValueError: The arguments are malformed, or several tenants have the ref.
            StepwellError: The database cannot be used, so nothing was kept.
        """
        from stepwell.client import callbacks

        callback = callbacks.callback_of(ref, result, error)
        return await callbacks.resolve(self.temporal, self._open_store(), callback, tenant)

    async def runs(
        self,
        *,
        agent: str | None = None,
        user: str | None = None,
        tenant: str | None = None,
        status: str | None = None,
        tool: str | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        limit: int = 50,
        cursor: str | None = None,
    ) -> Page[RunSummary]:
        """List runs from the store, newest first, a page at a time. This needs no worker.

        Args:
            user: A user's id, in any tenant unless `tenant` is given.
            tenant: Only this tenant's runs. Empty: only those that have no tenant.
            tool: Only runs in which the model asked for this tool.
            since: Only runs that started at this time or later.
            until: Only runs that started before this time.
            limit: The size of a page, from 1 to 1000.
            cursor: The previous page's `cursor`.

        Raises:
            ValueError: The status, the limit or the cursor is not valid.
            StepwellError: The database cannot be used.
        """
        return await self._open_store().runs(
            agent=agent,
            user=user,
            tenant=tenant,
            status=status,
            tool=tool,
            since=since,
            until=until,
            limit=limit,
            cursor=cursor,
        )

    async def reviews(
        self,
        *,
        roles: Sequence[str] | None = None,
        agent: str | None = None,
        user: str | None = None,
        tenant: str | None = None,
        limit: int = 50,
        cursor: str | None = None,
    ) -> Page[ReviewSummary]:
        """List open reviews from the store, by earliest expiry and then age. This needs no worker.

        Args:
            roles: Only those that a reviewer with these roles could decide. That leaves out the ones
                that only the run's own user may.
            user: Only those of runs for the user with this id, in any tenant unless one is given.
            tenant: Only this tenant's. Empty: only those that have no tenant.
            limit: The size of a page, from 1 to 1000.
            cursor: The previous page's `cursor`.

        Raises:
            ValueError: The roles, the limit or the cursor is not valid.
            StepwellError: The database cannot be used.
        """
        store = self._open_store()
        return await store.reviews(
            roles, agent=agent, user=user, tenant=tenant, limit=limit, cursor=cursor
        )

    async def search(
        self, query: str, *, tenant: str | None = None, limit: int = 20, cursor: str | None = None
    ) -> Page[RunDigest]:
        """Find runs, with their reviews and writes, newest first. This needs no worker.

        Args:
            query: Up to 200 characters, such as an order's number, a person, an amount or words of
                the request. A run must have them all, in any letter case.
            tenant: Only this tenant's. Empty: only those that have no tenant.
            limit: The size of a page, from 1 to 1000.
            cursor: The previous page's `cursor`.

        Raises:
            ValueError: The query, the limit or the cursor is not valid.
            StepwellError: The database cannot be used.
        """
        return await self._open_store().search(query, tenant=tenant, limit=limit, cursor=cursor)

    async def writes(
        self,
        *,
        agent: str | None = None,
        user: str | None = None,
        tenant: str | None = None,
        tool: str | None = None,
        outcome: str | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        limit: int = 50,
        cursor: str | None = None,
    ) -> Page[LoggedWrite]:
        """List the writes that runs have attempted, newest first. The rest is as for `runs`.

        Args:
            outcome: `made`, `failed`, `in_doubt`, `pending`, `undone` or `under_way`.
        """
        return await self._open_store().writes(
            agent=agent,
            user=user,
            tenant=tenant,
            tool=tool,
            outcome=outcome,
            since=since,
            until=until,
            limit=limit,
            cursor=cursor,
        )

    async def create_schedule(
        self,
        id: str,
        agent: str | Gives[Any],
        input: str,
        *,
        user: User,
        every: float | timedelta | None = None,
        cron: str | None = None,
        timezone: str | None = None,
        catch_up: float | timedelta | None = None,
        context: Mapping[str, Any] | None = None,
        budget: Budget | None = None,
        mask: Sequence[Kind] = (),
        task_queue: str | None = None,
    ) -> ScheduleSummary:
        """Have Temporal start this run again and again, even while earlier ones are open.

        The arguments that are not listed here are as for `start`.

        Args:
            id: Names the schedule within the user's tenant.
            every: The interval, counted from now. Give this or `cron`.
            cron: Five fields, such as `0 9 * * MON-FRI`, or a shorthand such as `@daily`.
            timezone: The zone in which `cron` is read. By default the user's, and else UTC.
            catch_up: How late a firing may still start, after Temporal was down. By default an
                hour, or `every` if that is shorter.

        Raises:
            ValueError: The id, the times or the request is malformed.
            ScheduleIdTaken: The tenant has a schedule with this id.
        """
        if mask:
            input = Masker(mask).text(clean(input))[0]
        fields: Json = {"agent": name_of(agent), "input": input, "user": user, "budget": budget}
        request = checked(Request, fields | {"context": _as_json(context, "context")})
        zone_named(request.user.timezone)
        spec = schedule_times.spec_of(every, cron, timezone, request.user.timezone)
        policy = schedule_times.policy_of(spec, catch_up)
        queue = task_queue or self.task_queue
        return await schedules.create(self.temporal, id, request, queue, spec, policy)

    async def schedules(
        self,
        *,
        agent: str | None = None,
        user: str | None = None,
        tenant: str | None = None,
        limit: int = 50,
        cursor: str | None = None,
    ) -> Page[ScheduleSummary]:
        """List schedules from Temporal, a page at a time. A new one can take a moment to show.

        Args:
            user: A user's id, in any tenant unless `tenant` is given.
            tenant: Only this tenant's. Empty: only those that have no tenant.
            limit: The size of a page, from 1 to 1000.
            cursor: The previous page's `cursor`.

        Raises:
            ValueError: The limit or the cursor is not valid.
        """
        return await schedules.page(
            self.temporal, agent=agent, user=user, tenant=tenant, limit=limit, cursor=cursor
        )

    async def delete_schedule(self, id: str, *, tenant: str | None = None) -> None:
        """Delete a schedule. The runs that it has started go on.

        Args:
            tenant: Its user's tenant. Without it, this is the schedule that has none.

        Raises:
            ScheduleNotFound: The tenant has no schedule with this id.
        """
        await schedules.delete(self.temporal, id, tenant)

    def notes(self, agent: str, user_id: str, *, tenant: str | None = None) -> "Notes":
        """The long-term notes that an agent keeps about a user: search, correct or forget them.

        Args:
            tenant: The user's tenant. Without it, these are the notes of the user who has none.
        """
        return self._open_store().notes(agent, user_id, tenant=tenant)

    async def _wait_for_the_store(self) -> None:
        """For the in-memory client, whose lists are never behind its runs."""

    @cached_property
    def _histories(self) -> HistoryCache:
        return HistoryCache(self.temporal, self._existing_store)

    def _open_store(self) -> "Store":
        with _OPENING_STORE:
            from stepwell.store import Store  # One that only starts runs never loads SQLAlchemy.

            self._store = self._store or Store(self.database_url)
            return self._store

    def _existing_store(self) -> "Store | None":
        """The store, unless it is a SQLite file that only looking in it would create."""
        store = self._open_store()
        path = store.database.location.path
        return store if path is None or path.exists() else None


def _as_json(value: object, name: str) -> Any:
    try:
        return to_jsonable_python(value)
    except ValueError:
        raise ValueError(f"{name}: must be what JSON can hold") from None
