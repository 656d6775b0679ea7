"""Kills and freezes workers, and restarts Temporal and the database, until told to stop."""

import asyncio
import random
import time
from collections import Counter
from collections.abc import Sequence

from stepwell.testing import LocalServer
from tests.postgres import Postgres
from tests.processes import WorkerProcess

FROZEN_SECONDS = 8
THAWED_SECONDS = 2


class Faults:
    def __init__(
        self,
        workers: Sequence[WorkerProcess],
        temporal: LocalServer,
        postgres: Postgres,
        counts: Counter[str],
    ) -> None:
        self._workers, self._temporal, self._postgres = workers, temporal, postgres
        self._counts = counts
        self._frozen_until = 0.0

    @property
    def a_write_may_be_frozen(self) -> bool:
        return time.monotonic() < self._frozen_until

    async def inject(self, chance: random.Random, stop: asyncio.Event) -> None:
        """Each round has every kind of fault once, in a seeded order. It finishes its round."""
        kinds = [self._kill, self._freeze, self._restart_temporal, self._restart_postgres]
        while not stop.is_set():
            for kind in chance.sample(kinds, len(kinds)):
                await asyncio.sleep(chance.uniform(2, 5))
                await kind(chance.choice(self._workers))

    async def _kill(self, worker: WorkerProcess) -> None:
        self._counts["worker killed"] += 1
        worker.__exit__()
        worker.__enter__()

    async def _freeze(self, worker: WorkerProcess) -> None:
        self._counts["worker frozen"] += 1
        self._frozen_until = float("inf")
        worker.freeze()
        try:
            await asyncio.sleep(FROZEN_SECONDS)
        finally:
            worker.thaw()
            self._frozen_until = time.monotonic() + THAWED_SECONDS

    async def _restart_temporal(self, _: WorkerProcess) -> None:
        self._counts["Temporal restarted"] += 1
        await asyncio.to_thread(self._temporal.stop)
        await asyncio.to_thread(self._temporal.start)

    async def _restart_postgres(self, _: WorkerProcess) -> None:
        self._counts["PostgreSQL restarted"] += 1
        await asyncio.to_thread(self._postgres.stop)
        await asyncio.sleep(3)
        await asyncio.to_thread(self._postgres.start)
