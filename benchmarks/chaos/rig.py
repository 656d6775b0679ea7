"""PostgreSQL and Temporal, which the trials share, and the wait for all to come to rest."""

import asyncio
import tempfile
import threading
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path
from socketserver import BaseServer
from typing import TypeVar

from sqlalchemy import text

from benchmarks.chaos.interruptions import patiently
from benchmarks.chaos.world import Dice
from benchmarks.ledger import stuck_in
from stepwell.client import Client, Trace, connect
from stepwell.schemas.request import WORKFLOW
from stepwell.store import Store, sweep_state
from stepwell.testing import LocalServer
from tests.postgres import Postgres

Server = TypeVar("Server", bound=BaseServer)

RECOVERY_SECONDS = 240

_RUNS = f"WorkflowType = '{WORKFLOW}'"
_SEEMS_OPEN = text("SELECT count(*) FROM runs WHERE status IN ('running', 'waiting')")


@dataclass
class Rig:
    stack: AsyncExitStack
    temporal: LocalServer
    postgres: Postgres
    store: Store
    client: Client
    seed: int
    dice: Dice
    counts: Counter[str] = field(default_factory=Counter)

    def serve(self, server: Server) -> Server:
        self.stack.enter_context(server)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        self.stack.callback(server.shutdown)
        return server

    async def let_recovery_finish(self, atomic_agents: list[str]) -> None:
        """Whatever is unsettled or open after this long, the judge reports."""
        for _ in range(RECOVERY_SECONDS):
            if await patiently(lambda: self._at_rest(atomic_agents)):
                return
            await asyncio.sleep(1)

    async def _at_rest(self, atomic_agents: list[str]) -> bool:
        """A terminated run is at rest once the sweep has seen to it, which may start another."""
        database, temporal = self.store.database, self.client.temporal
        async with database.reading() as connection:
            unswept = await connection.scalar(_SEEMS_OPEN)
        if unswept or await sweep_state.interrupted(database, temporal.namespace, atomic_agents):
            return False
        running = await temporal.count_workflows(f"{_RUNS} AND ExecutionStatus = 'Running'")
        return not running.count and not await stuck_in(database)

    async def traces(self) -> list[Trace]:
        run_ids = {each.id async for each in self.client.temporal.list_workflows(_RUNS)}
        return [await self.client.run(run_id).trace() for run_id in sorted(run_ids)]


@asynccontextmanager
async def rigged(seed: int) -> AsyncIterator[Rig]:
    async with AsyncExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        temporal = stack.enter_context(LocalServer(database=folder / "temporal.db"))
        postgres = stack.enter_context(Postgres())
        url = postgres.new_database()
        store = await stack.enter_async_context(Store(url))
        await store.upgrade()
        client = await connect(temporal.address, task_queue="chaos", database_url=url)
        await stack.enter_async_context(client)
        yield Rig(stack, temporal, postgres, store, client, seed, Dice(seed))
