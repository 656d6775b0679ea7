"""Writes a worker's events to the store through a bounded queue, so that a run never waits for SQL."""

import asyncio
import logging
from collections import deque
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from itertools import islice
from typing import NamedTuple, Self

from stepwell.schemas import limits
from stepwell.schemas.base import clean
from stepwell.schemas.events import Event
from stepwell.store import event_log
from stepwell.store.audit import Encoded, encoded
from stepwell.store.errors import StoreError, StoreMisconfigured, StoreUnavailable
from stepwell.store.repairs import Repairs
from stepwell.store.store import Store
from stepwell.store.token_stream import TokenWriter

log = logging.getLogger("stepwell.store")

INTERVAL_SECONDS = 0.25
BUSY_INTERVAL_SECONDS = 1.0
BUSY_RUNS = 5
"""Most of a commit's cost is fixed, so after one with this many runs the next waits longer."""
RETRY_SECONDS = 1.0
DRAIN_SECONDS = 5.0
BATCH_BYTES = 4 * limits.MB
BATCH_RUNS = 200
EVENT_BYTES = 1024
"""What a queued event takes in memory besides its text."""


class _Offer(NamedTuple):
    run_id: str
    items: list[Encoded]
    size: int


class Writer:
    """Commits the events of all runs together, at least once a second.

    What it cannot store, it has `repair(run_id)` fetch from the run's history later.
    """

    def __init__(
        self,
        store: Store,
        repair: Callable[[str], Awaitable[object]],
        *,
        queue_bytes: int = limits.UNSTORED_EVENT_BYTES,
    ) -> None:
        self._db = store.database
        self.tokens = TokenWriter(store.database)
        self._repairs = Repairs(store.database, repair)
        self._room = queue_bytes
        self._queue: deque[_Offer] = deque()
        self._done = 0
        self._flushes: dict[asyncio.Future[bool], int] = {}
        self._offered = asyncio.Event()
        self._flush_requested = asyncio.Event()
        self._interval = INTERVAL_SECONDS
        self._down = False
        self._full = False
        self._tasks: list[asyncio.Task[None]] = []

    async def __aenter__(self) -> Self:
        jobs = [
            self._run,
            self._repairs.run,
            self.tokens.commit_forever,
            self.tokens.expire_forever,
        ]
        self._tasks = [asyncio.create_task(job()) for job in jobs]
        return self

    async def __aexit__(self, *_: object) -> None:
        try:
            if not await self.flush(DRAIN_SECONDS):
                log.warning("Some events were not stored. A sweep or `stepwell sync` adds them.")
        finally:
            for task in self._tasks:
                task.cancel()
            await asyncio.gather(*self._tasks, return_exceptions=True)

    def offer(self, run_id: str, events: Iterable[Event]) -> None:
        """Queue events. Never blocks or raises. Call it on the writer's event loop."""
        run_id = clean(run_id)
        try:
            items = [encoded(self._db.codec, event) for event in events]
        except Exception as error:
            self._refuse(run_id, error)
            return
        size = sum(item.body.__sizeof__() + EVENT_BYTES for item in items)
        if size > self._room:
            if not self._full:
                log.warning("The store's queue is full. Runs will be repaired from history.")
            self._full = True
            self._repairs.lost(run_id)
        elif items:
            self._room -= size
            self._queue.append(_Offer(run_id, items, size))
            self._offered.set()

    async def flush(self, timeout: float) -> bool:
        """Commit now. False if what was queued still is, after one failed try or the timeout."""
        if not self._queue:
            return True
        flushed = asyncio.get_running_loop().create_future()
        self._flushes[flushed] = self._done + len(self._queue)
        self._flush_requested.set()
        try:
            await asyncio.wait([flushed], timeout=timeout)
            return flushed.done() and bool(flushed.result())
        finally:
            del self._flushes[flushed]

    async def _run(self) -> None:
        while True:
            await self._offered.wait()
            with suppress(TimeoutError):
                async with asyncio.timeout(RETRY_SECONDS if self._down else self._interval):
                    await self._flush_requested.wait()
            self._flush_requested.clear()
            goal = self._done + len(self._queue)
            while self._done < goal and await self._commit_next():
                pass
            if not self._queue:
                self._offered.clear()
                self._flush_requested.clear()
                self._full = False

    async def _commit_next(self) -> bool:
        batch, count = self._next_batch()
        self._interval = BUSY_INTERVAL_SECONDS if len(batch) >= BUSY_RUNS else INTERVAL_SECONDS
        try:
            await self._commit(batch)
        except StoreError as error:
            if not self._down:
                log.warning(
                    "%s. Runs go on, and are stored once it is back.", str(error).strip(".")
                )
            self._down = True
        else:
            if self._down:
                log.info("The store is back.")
            self._down = False
            self._done += count
            self._room += sum(self._queue.popleft().size for _ in range(count))
        for flushed, goal in self._flushes.items():
            if not flushed.done() and (self._down or goal <= self._done):
                flushed.set_result(not self._down)
        return not self._down

    def _next_batch(self) -> tuple[dict[str, list[Encoded]], int]:
        """The batch, and how many offers it holds. They stay queued until it is committed."""
        batch: dict[str, list[Encoded]] = {}
        size = count = 0
        for offer in self._queue:
            batch.setdefault(offer.run_id, []).extend(offer.items)
            size, count = size + offer.size, count + 1
            if size >= BATCH_BYTES or len(batch) >= BATCH_RUNS:
                break
        return batch, count

    async def _commit(self, batch: event_log.Batch) -> None:
        """Raises only for an outage. A refused batch is halved, down to the run at fault."""
        try:
            outcome = await event_log.append(self._db, batch)
        except (StoreUnavailable, StoreMisconfigured):
            raise
        except Exception as error:
            if half := len(batch) // 2:
                await self._commit(dict(islice(batch.items(), half)))
                await self._commit(dict(islice(batch.items(), half, None)))
            else:
                self._refuse(next(iter(batch)), error)
            return
        for run_id, seq in outcome.gaps.items():
            self._repairs.gap(run_id, seq)
        for run_id in outcome.conflicts:
            self._repairs.lost(run_id)

    def _refuse(self, run_id: str, error: Exception) -> None:
        # Any other error's message may quote the event.
        why = error if isinstance(error, StoreError) else type(error).__name__
        log.error("Events of run %r could not be stored: %s", run_id, why)
        self._repairs.lost(run_id)
