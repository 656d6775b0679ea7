"""Serves a scenario from a worker that is killed between its write and the record of it.

The first worker is a process of its own, `python -m stepwell.examples.scripts.crash`. Its database
stalls after a write has committed, as a payment gateway may before it answers.
"""

import asyncio
import os
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, closing
from pathlib import Path
from subprocess import PIPE
from typing import Any

from temporalio import client as temporal_client

from stepwell import Agent
from stepwell.client import Client, StepwellError
from stepwell.examples import DEMOS, data
from stepwell.examples.scripts.scenario import Scenario, Tell
from stepwell.testing import LocalServer, ScriptedModel
from stepwell.testing.databases import new_database
from stepwell.testing.harness import pointed_at
from stepwell.worker import Worker

STOPPED = "The demo's worker has stopped, for the reason above."
SILENCE_SECONDS = 3
"""How long a worker may be silent before Temporal takes it for dead. The default is 10."""


@asynccontextmanager
async def serve(
    scenario: Scenario,
    db: sqlite3.Connection,
    model: ScriptedModel | None,
    server: LocalServer,
    tell: Tell,
) -> AsyncIterator[Client]:
    """Both workers use a copy of `db` in a file. What they wrote is in `db` afterwards."""
    async with AsyncExitStack() as stack:
        file = str(Path(stack.enter_context(tempfile.TemporaryDirectory()), "shop.db"))
        shared = stack.enter_context(closing(data.connect(file)))
        db.backup(shared)
        stack.callback(shared.backup, db)
        model_url = stack.enter_context(model).url if model else ""
        store = await stack.enter_async_context(new_database())
        client = await stack.enter_async_context(await _connect(server.address, store))
        command = [sys.executable, "-P", "-m", __name__]
        command += [scenario.name, server.address, store, file, model_url]
        first = subprocess.Popen(command, stdin=PIPE, stdout=PIPE, start_new_session=True)
        stack.enter_context(first)
        stack.callback(first.kill)
        assert first.stdout
        if not await asyncio.to_thread(first.stdout.readline):
            raise StepwellError(STOPPED)

        async def kill_and_replace() -> None:
            while not scenario.effects(shared):
                if first.poll() is not None:
                    raise StepwellError(STOPPED)
                await asyncio.sleep(0.05)
            first.kill()
            tell(f"The worker has paid, and not yet recorded it. Killing it: kill -9 {first.pid}")
            tell("A new worker takes over. It tries again, with the same idempotency key.")
            async with _worker(client, _agent(scenario, model_url), shared):
                await asyncio.Future()

        try:
            async with asyncio.TaskGroup() as tasks:
                replacing = tasks.create_task(kill_and_replace())
                yield client
                replacing.cancel()
        except ExceptionGroup as group:
            raise group.exceptions[0] from None


async def _connect(address: str, store: str) -> Client:
    """Without the environment's settings, which are for another server."""
    temporal = await temporal_client.Client.connect(address)
    return Client(temporal, task_queue="demo", database_url=store)


def _agent(scenario: Scenario, model_url: str) -> Agent:
    return pointed_at(scenario.agent, model_url) if model_url else scenario.agent


def _worker(client: Client, agent: Agent, db: sqlite3.Connection) -> Worker:
    return Worker(client, agents=[agent], deps=db, heartbeat_timeout=SILENCE_SECONDS, drain=1)


class _StallsAfterWriting(sqlite3.Connection):
    def execute(self, sql: str, parameters: Any = (), /) -> sqlite3.Cursor:
        cursor = super().execute(sql, parameters)
        if self.total_changes:
            time.sleep(60)
        return cursor


async def _serve_until_killed(name: str, address: str, store: str, file: str, url: str) -> None:
    db = data.connect(file, _StallsAfterWriting)
    try:
        async with _worker(await _connect(address, store), _agent(DEMOS[name], url), db):
            print("Ready.", flush=True)
            await asyncio.to_thread(os.read, 0, 1)  # It ends with the demo, come what may.
    except ValueError as error:
        sys.exit(f"Error: {error}")


if __name__ == "__main__":
    asyncio.run(_serve_until_killed(*sys.argv[1:]))
