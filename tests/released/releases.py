"""A worker and a client of either release, and a process that runs the first one's.

That process imports this module too, so it uses only what both releases have.
"""

import asyncio
import json
import sys
import zlib
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from pathlib import Path
from unittest import mock

import temporalio.client
import temporalio.worker

from stepwell import Model, User
from stepwell.client import connect
from stepwell.store import Store
from stepwell.worker import Worker
from stepwell.worker.replay import replay_run
from tests.released import stories

ONLY = {
    "all": {},
    "workflow tasks": {"no_remote_activities": True},
    "activities": {"workflows": []},
}


class Release:
    """Whichever Stepwell this process has imported. Arguments and results are plain JSON."""

    def __init__(self, client, agents):
        self.client, self._agents, self._worker = client, agents, AsyncExitStack()

    @classmethod
    @asynccontextmanager
    async def open(cls, identity, *, address, task_queue, database_url, model, ledger):
        temporal = await temporalio.client.Client.connect(address, identity=identity)
        agents = stories.agents(ledger)
        for agent in agents:
            agent.models = [Model("scripted", api="chat", base_url=model)]
        client = await connect(temporal, task_queue=task_queue, database_url=database_url)
        release = cls(client, agents)
        async with client, release._worker:
            yield release

    async def migrate(self):
        async with Store(self.client.database_url) as store:
            await store.upgrade()

    async def serve(self, tasks="all", **options):
        """Start a worker that polls for these tasks only, so that a test knows who gets which."""
        usual = temporalio.worker.Worker
        with mock.patch("temporalio.worker.Worker", lambda *a, **k: usual(*a, **k | ONLY[tasks])):
            worker = Worker(self.client, agents=self._agents, **options)
            await self._worker.enter_async_context(worker)

    async def stop(self):
        await self._worker.aclose()

    async def start(self, name, run_id):
        await self.client.start(name, "Pay the orders.", user=User(id="u1"), run_id=run_id)

    async def message(self, run_id, text):
        await self.client.run(run_id).message(text)

    async def decide(self, run_id, review_id, decision, reviewer, **fields):
        send = getattr(self.client.run(run_id), decision)
        receipt = await send(review_id, reviewer=User(**reviewer), **fields)
        assert receipt.applied or receipt.queued, receipt

    async def keys(self, run_id):
        return [action.key for action in (await self.client.run(run_id).result()).actions]

    async def context(self, run_id):
        """A checksum of each entry's bytes. A job names its context by those bytes."""
        kinds = ("started", "said", "decided", "observed", "told", "state_changed")
        events = (await self.client.run(run_id).trace()).events
        return [[e.type, zlib.crc32(e.to_bytes())] for e in events if e.type in kinds]

    async def replay(self, run_id):
        replayed = await replay_run(self.client, run_id)
        return [replayed.verdict, replayed.detail]

    async def sources(self):
        """The folders that Stepwell's modules have come from."""
        files = {n: m.__file__ for n, m in sys.modules.items() if n.split(".")[0] == "stepwell"}
        return sorted({file.rpartition("/stepwell/")[0] for file in files.values() if file})


class OtherProcess:
    """Has the methods of `Release`, and calls them in another process."""

    def __init__(self, process):
        self._process, self._turn = process, asyncio.Lock()

    @classmethod
    @asynccontextmanager
    async def open(cls, folder, identity, **plan):
        """`folder` holds the package, and comes before the installed one on the path."""
        path = [str(folder), str(Path(__file__).parents[2])]
        code = f"import gc, sys; gc.disable(); sys.path[:0] = {path!r}; import {__name__} as m; m.main()"
        pipes = {"stdin": asyncio.subprocess.PIPE, "stdout": asyncio.subprocess.PIPE}
        process = await asyncio.create_subprocess_exec(
            sys.executable, "-c", code, identity, json.dumps(plan), **pipes
        )
        try:
            yield cls(process)
        finally:
            if process.returncode is None:
                process.kill()
            await process.communicate()

    def __getattr__(self, method):
        return partial(self._call, method)

    async def _call(self, method, *args, **options):
        async with self._turn:
            self._process.stdin.write(json.dumps([method, args, options]).encode() + b"\n")
            line = await self._process.stdout.readline()
        assert line, f"The process ended in {method}{args}. Its error is in the captured stderr."
        return json.loads(line)


async def _obey(identity, plan):
    async with Release.open(identity, **plan) as release:
        while line := await asyncio.to_thread(sys.stdin.readline):
            method, args, options = json.loads(line)
            print(json.dumps(await getattr(release, method)(*args, **options)), flush=True)


def main():
    asyncio.run(_obey(sys.argv[1], json.loads(sys.argv[2])))
