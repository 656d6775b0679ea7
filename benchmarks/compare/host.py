"""A worker process: runs one contender, serves its `Service` on loopback, and prints the address."""

import asyncio
import importlib
import json
import sys

from aiohttp import web

from benchmarks.compare import loopback
from benchmarks.compare.task import Decision, Service, Settings, Ticket


async def main(contender: str, settings: Settings) -> None:
    module = importlib.import_module(f"benchmarks.compare.contenders.{contender}")
    service: Service

    async def call(request: web.Request) -> web.Response:
        ticket, *decisions = await request.json()
        method = getattr(service, request.match_info["method"])
        return web.json_response(
            await method(Ticket(**ticket), *(Decision(**d) for d in decisions))
        )

    async with (
        module.serve(settings) as service,
        loopback.serve([web.post("/{method}", call)]) as url,
    ):
        print(url, flush=True)
        await asyncio.to_thread(sys.stdin.read)  # It ends with the command, however that ends.


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1], Settings(**json.loads(sys.argv[2]))))
