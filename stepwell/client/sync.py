"""`connect_sync`: the client for code that has no event loop. It only forwards to `Client`."""

import functools
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from typing import TYPE_CHECKING, Any, Concatenate, Generic, ParamSpec, Self, TypeVar

from temporalio import client as temporal_client

from stepwell.agents.typed_runs import Gives
from stepwell.client.client import Client, connect
from stepwell.client.loop_thread import LoopThread
from stepwell.client.run import Run
from stepwell.schemas.notes import Note
from stepwell.schemas.result import Output, Result, Status

if TYPE_CHECKING:
    from stepwell.store.notes import Notes  # noqa: F401

P = ParamSpec("P")
T = TypeVar("T")
Target = TypeVar("Target")


def connect_sync(
    target: str | temporal_client.Client | None = None,
    *,
    task_queue: str | None = None,
    database_url: str | None = None,
) -> "SyncClient":
    """As `connect`, for sync code. Make one for each process, and share it among its threads."""
    thread = LoopThread()
    try:
        client = thread.call(
            lambda: connect(target, task_queue=task_queue, database_url=database_url)
        )
    except BaseException:
        thread.close()
        raise
    return SyncClient(client, thread)


class _Blocking(Generic[Target]):
    def __init__(self, target: Target, thread: LoopThread) -> None:
        self._target, self._thread = target, thread


def _blocking(
    method: Callable[Concatenate[Target, P], Awaitable[T]],
) -> Callable[Concatenate[_Blocking[Target], P], T]:
    @functools.wraps(method)
    def call(self: _Blocking[Target], /, *args: P.args, **kwargs: P.kwargs) -> T:
        return self._thread.call(lambda: method(self._target, *args, **kwargs))

    return call


def _iterating(
    method: Callable[Concatenate[Target, P], AsyncIterator[T]],
) -> Callable[Concatenate[_Blocking[Target], P], Iterator[T]]:
    @functools.wraps(method)
    def call(self: _Blocking[Target], /, *args: P.args, **kwargs: P.kwargs) -> Iterator[T]:
        return self._thread.iterate(method(self._target, *args, **kwargs))

    return call


def _starting(
    method: Callable[Concatenate[Target, P], Awaitable[Run[T]]],
) -> Callable[Concatenate[_Blocking[Target], P], "SyncRun[T]"]:
    @functools.wraps(method)
    def call(self: _Blocking[Target], /, *args: P.args, **kwargs: P.kwargs) -> "SyncRun[T]":
        return SyncRun(_blocking(method)(self, *args, **kwargs), self._thread)

    return call


class SyncRun(_Blocking[Run[Any]], Generic[Output]):
    """A `Run` whose methods block."""

    status = _blocking(Run.status)
    trace = _blocking(Run.trace)
    step = _blocking(Run.step)
    file = _blocking(Run.file)
    events = _iterating(Run.events)
    tokens = _iterating(Run.tokens)
    approve = _blocking(Run.approve)
    reject = _blocking(Run.reject)
    edit = _blocking(Run.edit)
    respond = _blocking(Run.respond)
    message = _blocking(Run.message)
    cancel = _blocking(Run.cancel)
    resume = _starting(Run.resume)
    undo = _starting(Run.undo)

    def __repr__(self) -> str:
        return repr(self._target)

    @property
    def id(self) -> str:
        """The run's id, which is its workflow's."""
        return self._target.id

    def wait(self, *, timeout: float | None = None) -> Status:
        """As `Run.wait`. After `timeout` seconds it raises TimeoutError, and the run goes on."""
        return self._thread.call(self._target.wait, timeout)

    def result(self, *, timeout: float | None = None) -> Result[Output]:
        """As `Run.result`. After `timeout` seconds it raises TimeoutError, and the run goes on."""
        return self._thread.call(self._target.result, timeout)


class SyncNotes(_Blocking["Notes"]):
    """`Notes` whose methods block. They are written out, since to name `Notes` loads SQLAlchemy."""

    def search(self, query: str = "") -> list[Note]:
        """The notes that share a word with the query, best first. With no query, all, newest first."""
        return self._thread.call(lambda: self._target.search(query))

    def correct(self, note_id: str, text: str) -> None:
        """Replace a note's text. Raises ValueError if there is no such note."""
        self._thread.call(lambda: self._target.correct(note_id, text))

    def forget(self, note_id: str) -> bool:
        """Delete a note, and return whether there was one."""
        return self._thread.call(lambda: self._target.forget(note_id))


class SyncClient(_Blocking[Client]):
    """A `Client` whose methods block, and are safe from any thread. Get one from `connect_sync`."""

    start = _starting(Client.start)
    fork = _starting(Client.fork)
    resolve = _blocking(Client.resolve)
    upload = _blocking(Client.upload)
    uploads_today = _blocking(Client.uploads_today)
    conversation = _blocking(Client.conversation)
    runs = _blocking(Client.runs)
    reviews = _blocking(Client.reviews)
    search = _blocking(Client.search)
    writes = _blocking(Client.writes)
    create_schedule = _blocking(Client.create_schedule)
    schedules = _blocking(Client.schedules)
    delete_schedule = _blocking(Client.delete_schedule)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def task_queue(self) -> str:
        """Where runs start."""
        return self._target.task_queue

    def run(self, run_id: str, *, agent: str | Gives[Output] | None = None) -> SyncRun[Output]:
        """As `Client.run`: a handle to a run that any client started."""
        return SyncRun(self._target.run(run_id, agent=agent), self._thread)

    def notes(self, agent: str, user_id: str, *, tenant: str | None = None) -> SyncNotes:
        """As `Client.notes`: the long-term notes that an agent keeps about a user."""
        return SyncNotes(self._target.notes(agent, user_id, tenant=tenant), self._thread)

    def close(self) -> None:
        """End the client's thread, and with it its database connections. Calls in flight raise."""
        self._thread.close()
