"""Carries the example's calls from the workers to the trial's shop, over HTTP."""

import asyncio
import json
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

import httpx2
from temporalio import activity

from benchmarks.chaos.fulfilment.shop import Shop
from stepwell import ToolError
from stepwell.examples.services import Accepted, Order, Parcel


class ShopServer(ThreadingHTTPServer):
    """The shop itself stays on the event loop that this was made on."""

    request_queue_size = 256

    def __init__(self, shop: Shop) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.shop, self.loop = shop, asyncio.get_running_loop()


class _Handler(BaseHTTPRequestHandler):
    server: ShopServer

    def do_POST(self) -> None:
        with suppress(OSError, ValueError):  # Its caller was killed.
            asked = json.loads(self.rfile.read(int(self.headers["content-length"])))
            answering = self.server.shop.answer(**asked)
            status, value = asyncio.run_coroutine_threadsafe(answering, self.server.loop).result()
            self.send_response(status)
            self.send_header("content-length", str(len(body := json.dumps(value).encode())))
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        pass


class RemoteServices:
    def __init__(self, url: str) -> None:
        self._url, self._http = url, httpx2.AsyncClient(trust_env=False, timeout=30)

    async def order(self, order_id: str) -> Order | None:
        return Order(**await self._ask("order", order=order_id))

    async def reserve(self, order_id: str, key: str) -> None:
        await self._ask("reserve", order=order_id, key=key)

    async def release(self, order_id: str, key: str) -> None:
        await self._ask("release", order=order_id, key=key)

    async def charge(self, order_id: str, key: str) -> Accepted:
        return Accepted(**await self._ask("charge", order=order_id, key=key))

    async def refund(self, order_id: str, key: str, payment_id: str | None) -> None:
        await self._ask("refund", order=order_id, key=key, payment_id=payment_id)

    async def went_through(self, key: str) -> bool | None:
        found: bool | None = await self._ask("went_through", key=key)
        return found

    async def ship(self, order_id: str, key: str) -> None:
        await self._ask("ship", order=order_id, key=key)

    async def track(self, order_id: str) -> Parcel:
        return Parcel(**await self._ask("track", order=order_id))

    async def _ask(self, what: str, **fields: str | None) -> Any:
        body = {"what": what, "run_id": activity.info().workflow_id, **fields}
        response = await self._http.post(self._url, json=body)
        if response.status_code == 409:
            raise ToolError(response.json())
        return response.raise_for_status().json()
