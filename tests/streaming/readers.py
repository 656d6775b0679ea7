"""Readers of a run, in this process and in another."""

import asyncio
import json
import sys
from contextlib import asynccontextmanager

from stepwell.client import connect


def on_screen(tokens):
    """The open reply, as a page that follows the rules would show it."""
    text = ""
    for token in tokens:
        text = text + token.text if token.kind == "text" else token.text
    return text


def closings(tokens):
    return [token.kind for token in tokens if token.kind != "text"]


@asynccontextmanager
async def collecting(items):
    """A list that fills in the background. The block ends when the items do."""
    found = []

    async def collect():
        async for item in items:
            found.append(item)

    task = asyncio.create_task(collect())
    try:
        yield found
        await asyncio.wait_for(task, 90)
    finally:
        task.cancel()


async def in_another_process(server, client, run, method, start):
    arguments = [server.address, client.database_url, run.id, method, json.dumps(start)]
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-m", __name__, *arguments, stdout=asyncio.subprocess.PIPE
    )
    try:
        async for line in process.stdout:
            yield json.loads(line)
        assert await process.wait() == 0
    finally:
        if process.returncode is None:
            process.kill()
            await process.wait()


async def _print(address, database_url, run_id, method, start):
    async with await connect(address, database_url=database_url) as client:
        async for item in getattr(client.run(run_id), method)(json.loads(start)):
            print(item.model_dump_json(), flush=True)


if __name__ == "__main__":
    asyncio.run(_print(*sys.argv[1:]))
