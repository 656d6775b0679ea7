"""Tells the store how an attempt ended, even if its activity is over before its write is."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any

from stepwell.activities.late_commits import PAUSES, WATCH_SECONDS
from stepwell.activities.reservations.recheck import request_rechecks
from stepwell.activities.reservations.reserver import Reserver
from stepwell.activities.runtime import log, run_id
from stepwell.agents.pending import Pending
from stepwell.agents.tools import Tool
from stepwell.agents.verdicts import Denied, ToolError
from stepwell.schemas.base import clip
from stepwell.schemas.call_results import CallResult, ToolPending, ToolReturned, WriteInDoubt
from stepwell.store import StoreError

RESULT_CHARACTERS = 1000

Describe = Callable[[Any], Awaitable[str]]


def proves_nothing_happened(tool: Tool[..., Any], error: BaseException | None) -> bool:
    return isinstance(error, (ToolError, Denied, *tool.not_made_on))


def stored_result(result: ToolReturned) -> str | None:
    """What a later call with the same key may be told."""
    hidden = result.hold or result.observation.status != "ok"
    return None if hidden else clip(result.observation.text, RESULT_CHARACTERS)


class Settler:
    """Settles the row that a `Reserver` has taken."""

    def __init__(self, reserver: Reserver, describe: Describe, *, retry: bool) -> None:
        assert reserver.wanted is not None
        self._reserver, self._describe, self._retry = reserver, describe, retry
        self._runtime, self._reservation = reserver.runtime, reserver.wanted
        self._store = reserver.runtime.store.reservations
        self._write: asyncio.Task[Any] | None = None
        self._due = 0.0

    def writing(self, write: asyncio.Task[Any]) -> None:
        self._write = write
        self._due = asyncio.get_running_loop().time() + self._reserver.tool.timeout

    async def settle(self, result: CallResult) -> None:
        """If the store cannot be told now, the result says so, and the run sees to it too."""
        if not self._reserver.holds or isinstance(result, ToolPending):
            return None
        if isinstance(result, WriteInDoubt) and result.running:
            return self.follow()
        if isinstance(result, ToolReturned):
            tell = partial(self._made, stored_result(result), bool(result.observation.check_failed))
        else:
            tell = partial(self._doubt if isinstance(result, WriteInDoubt) else self._not_made)
        try:
            woken = await tell()
        except StoreError:
            result.unstored = True
            self._runtime.late.in_background(self._insist(tell))
        else:  # The run itself learns from the result.
            await request_rechecks(self._runtime, [each for each in woken if each != run_id()])

    def follow(self) -> None:
        """The activity is ending with no outcome. The write, if it has begun, goes on."""
        if self._reserver.holds:
            self._runtime.late.in_background(self._follow())

    async def _follow(self) -> None:
        if (write := self._write) is None:
            await self._insist(self._not_made)
            return
        await asyncio.wait([write], timeout=max(self._due - asyncio.get_running_loop().time(), 0))
        if not write.done():
            await self._insist(partial(self._doubt, running=True), until=write.done)
            await asyncio.wait([write], timeout=WATCH_SECONDS)
        if not write.done() or write.cancelled():
            return  # A thread may still be at it, so the row stays overdue.
        if (error := write.exception()) is None and not isinstance(write.result(), Pending):
            await self._insist(partial(self._made, await self._describe(write.result())))
        elif proves_nothing_happened(self._reserver.tool, error):
            await self._insist(self._not_made)
        else:
            await self._insist(self._doubt)

    async def _insist(
        self, tell: Callable[[], Awaitable[list[str]]], until: Callable[[], bool] = lambda: False
    ) -> None:
        for pause in PAUSES:
            with suppress(StoreError):
                await request_rechecks(self._runtime, await tell())
                return
            await asyncio.sleep(pause)
            if until():
                return
        log.error("Run %s: the store was never told how a write ended, and will ask.", run_id())

    async def _made(self, text: str | None, unverified: bool = False) -> list[str]:
        result = None if text is None else clip(text, RESULT_CHARACTERS)
        return await self._store.made(self._reservation, result, self._reserver.now(), unverified)

    async def _not_made(self) -> list[str]:
        woken = await self._store.free(self._reservation, self._reserver.token)
        if self._retry:  # If an earlier attempt took the row, it is in doubt as before.
            await self._doubt()
        return woken

    async def _doubt(self, running: bool = False) -> list[str]:
        await self._store.doubt(self._reservation, self._reserver.token, running=running)
        return []
