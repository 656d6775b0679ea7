"""Reports a write that returns after its attempt was given up: to its run, or else to the store."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from typing import Any

from temporalio.client import Client, WorkflowFailureError
from temporalio.common import RawValue
from temporalio.service import RPCError, RPCStatusCode

from stepwell.activities.heartbeat import Heartbeat
from stepwell.schemas.calls import LateCommit
from stepwell.schemas.jobs import LATE_SIGNAL
from stepwell.schemas.payloads import pack, unpack
from stepwell.schemas.result import Result
from stepwell.store import Store, StoreError

log = logging.getLogger("stepwell")

WATCH_SECONDS = 3600
"""Seconds for which a write that is past its deadline may go on."""

PAUSES = (1, 2, 4, 8, 15, 30, 60, 60, 120, 300)


class LateCommits:
    def __init__(self, temporal: Client, store: Store) -> None:
        self._temporal, self._store = temporal, store
        self._watching: set[asyncio.Task[None]] = set()

    def watch(
        self,
        write: asyncio.Task[Any],
        heartbeat: Heartbeat,
        describe: Callable[[Any], Awaitable[LateCommit | None]],
    ) -> None:
        self.in_background(self._watch(write, heartbeat, describe))

    def in_background(self, work: Coroutine[Any, Any, None]) -> None:
        """Work that outlives its activity, and that a worker waits for as it drains."""
        task = asyncio.create_task(work)
        self._watching.add(task)
        task.add_done_callback(self._watching.discard)

    async def close(self, grace: float) -> None:
        if self._watching:
            _, left = await asyncio.wait(self._watching, timeout=grace)
            for task in left:
                task.cancel()
            await asyncio.gather(*left, return_exceptions=True)

    async def _watch(
        self,
        write: asyncio.Task[Any],
        heartbeat: Heartbeat,
        describe: Callable[[Any], Awaitable[LateCommit | None]],
    ) -> None:
        try:
            await heartbeat.ended.wait()
            value = await asyncio.wait_for(write, WATCH_SECONDS)
        except Exception:
            return  # Whatever it raised has been dealt with, or proves nothing.
        if heartbeat.result_may_be_lost and (commit := await describe(value)):
            await self._report(commit)

    async def _report(self, commit: LateCommit) -> None:
        for pause in PAUSES:
            with suppress(RPCError, StoreError):
                await self._tell(commit)
                return
            await asyncio.sleep(pause)
        log.error("A write happened and could not be recorded: %s", commit.model_dump_json())

    async def _tell(self, commit: LateCommit) -> None:
        handle = self._temporal.get_workflow_handle(commit.run_id, result_type=RawValue)
        try:
            return await handle.signal(LATE_SIGNAL, pack(commit))
        except RPCError as error:
            if error.status != RPCStatusCode.NOT_FOUND:
                raise
        with suppress(WorkflowFailureError, RPCError):
            actions = unpack(Result, await handle.result()).actions
            heard = [(a.key, a.attempt) for a in actions if a.confirmed_by == "tool"]
            if (commit.key, commit.attempt) in heard:
                return None
        log.warning(
            "Run %s had ended when its write %s (key %s) returned. It happened.",
            *(commit.run_id, commit.tool, commit.key),
        )
        return await self._store.record_late(commit)
