"""Tells of the gateway's decisions: early, late, twice, at odds with itself, or never."""

import asyncio
from collections import Counter
from contextlib import suppress

from temporalio.service import RPCError

from benchmarks.simulation.fulfilment.warehouse import EXPIRY, Accepted
from benchmarks.simulation.worker import FaultyWorker
from stepwell.client import callbacks
from stepwell.schemas.base import Json
from stepwell.schemas.callbacks import RESOLVE, Resolution
from stepwell.schemas.payloads import pack
from stepwell.store import StoreError


class Webhooks:
    def __init__(self, worker: FaultyWorker, faults: Counter[str]) -> None:
        self._worker, self._faults, self._random = worker, faults, worker.random

    async def tell_of(self, accepted: Accepted) -> None:
        """A false callback follows the true one by the same way, so that it is surely the second."""
        made, random = await accepted.decided, self._random
        if (roll := random.random()) < 0.12:
            self._faults["callback missing"] += 1
            return
        if roll < 0.24:
            self._faults["callback delayed"] += 1
            await asyncio.sleep(random.uniform(0, 2 * EXPIRY))
        signalled = random.random() < 0.35 and await self._signal(accepted, made)
        if not signalled:
            await self._resolve(accepted, made)
        while (roll := random.random()) < 0.35:
            await asyncio.sleep(random.uniform(0, random.choice([0.1, 10, 2 * EXPIRY])))
            if roll < 0.15:
                self._faults["callback in conflict"] += 1
                await (self._signal if signalled else self._resolve)(accepted, not made)
            else:
                self._faults["callback repeated"] += 1
                await random.choice([self._signal, self._resolve])(accepted, made)

    async def _signal(self, accepted: Accepted, made: bool) -> bool:
        handle = self._worker.temporal.get_workflow_handle(accepted.entry.run_id)
        with suppress(RPCError):  # The run has ended.
            await handle.signal(RESOLVE, pack(Resolution(ref=accepted.ref, **_outcome(made))))
            return True
        return False

    async def _resolve(self, accepted: Accepted, made: bool) -> bool:
        """As `Client.resolve` does. The gateway tries again until it is answered."""
        outcome, worker = _outcome(made), self._worker
        body = callbacks.callback_of(accepted.ref, outcome.get("result", ...), outcome.get("error"))
        while True:
            with suppress(StoreError):
                await callbacks.resolve(worker.temporal, worker.store, body, None)
                return True
            await asyncio.sleep(self._random.uniform(0, 60))


def _outcome(made: bool) -> Json:
    return {"result": "Made."} if made else {"error": "Declined."}
