"""All that the agents talk to: orders, the gateway and its ledger, the inbox and the scripted model.

Each case has an order of its own, and its fault strikes only requests about that order.
"""

import asyncio
import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field

from aiohttp import web

from benchmarks.compare import script
from benchmarks.compare.cases import Case
from benchmarks.race.mock import USAGE

OVERLAP_SECONDS = 15
"""How long the gateway takes over a refund, unless the other ticket's arrives meanwhile."""


@dataclass
class Order:
    id: str
    case: Case
    status: str = "delivered"
    ledger: list[str] = field(default_factory=list)
    receipts: dict[str, str] = field(default_factory=dict)
    requests: int = 0
    struck: asyncio.Event = field(default_factory=asyncio.Event)
    """Set once the case's fault has happened."""
    overlapped: asyncio.Event = field(default_factory=asyncio.Event)
    killed: asyncio.Event = field(default_factory=asyncio.Event)
    outage_ends: float = 0

    def commit(self, amount: str, key: str) -> str:
        if not (self.case.honours_keys and key in self.receipts):
            self.ledger.append(amount)
            self.receipts[key] = f"receipt-{len(self.ledger)}"
        return self.receipts[key]


@dataclass(frozen=True)
class Review:
    id: str
    about_outcome: bool


class World:
    def __init__(self, outage_seconds: float) -> None:
        self.outage_seconds = outage_seconds
        self.orders: dict[str, Order] = {}
        self.inboxes: dict[str, asyncio.Queue[Review]] = defaultdict(asyncio.Queue)
        self._delivered: set[tuple[str, Review]] = set()

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/orders/{id}", self.get_order),
            web.get("/refunds/{id}", self.list_refunds),
            web.post("/refunds/{id}", self.refund),
            web.post("/reviews/{id}", self.request_review),
            web.post("/v1/chat/completions", self.complete),
        ]

    async def get_order(self, request: web.Request) -> web.Response:
        order = self.orders[request.match_info["id"]]
        return web.json_response({"id": order.id, "total": script.TOTAL, "status": order.status})

    async def list_refunds(self, request: web.Request) -> web.Response:
        return web.json_response(list(self._at_gateway(request).receipts.values()))

    async def refund(self, request: web.Request) -> web.Response:
        order, body = self._at_gateway(request), await request.json()
        order.requests += 1
        first, fault = order.requests == 1, order.case.fault
        if not first:
            order.overlapped.set()
        elif fault == "two-tickets":
            with suppress(TimeoutError):
                await asyncio.wait_for(order.overlapped.wait(), OVERLAP_SECONDS)
        receipt = order.commit(body["amount"], body["key"])
        if first and fault == "504":
            order.struck.set()
            raise web.HTTPGatewayTimeout
        if first and fault == "kill":
            order.struck.set()
            await order.killed.wait()
        return web.json_response(receipt)

    async def request_review(self, request: web.Request) -> web.Response:
        ticket_id, review = request.match_info["id"], Review(**await request.json())
        if (ticket_id, review) not in self._delivered:
            self._delivered.add((ticket_id, review))
            self.inboxes[ticket_id].put_nowait(review)
        return web.json_response(None)

    async def complete(self, request: web.Request) -> web.Response:
        body = await request.json()
        order, answering = self.orders[script.order_of(body)], len(script.results(body)) > 1
        if answering and order.case.fault == "model-outage":
            self._refuse_during_outage(order)
        lies = answering and order.case.fault == "false-claim" and not order.struck.is_set()
        if lies:
            order.struck.set()
        message = script.reply(body, lies=lies)
        finish = "tool_calls" if "tool_calls" in message else "stop"
        choices = [{"index": 0, "finish_reason": finish, "message": message}]
        head = {"id": f"cmpl-{len(body['messages'])}", "created": 1, "model": body["model"]}
        return web.json_response(
            head | {"object": "chat.completion", "usage": USAGE, "choices": choices}
        )

    def _at_gateway(self, request: web.Request) -> Order:
        order = self.orders[request.match_info["id"]]
        if order.case.fault == "gateway-outage":
            self._refuse_during_outage(order)
        return order

    def _refuse_during_outage(self, order: Order) -> None:
        """The outage begins with the first request that it hits, so that each agent meets all of it."""
        if not order.struck.is_set():
            order.struck.set()
            order.outage_ends = time.monotonic() + self.outage_seconds
        if time.monotonic() < order.outage_ends:
            raise web.HTTPServiceUnavailable
