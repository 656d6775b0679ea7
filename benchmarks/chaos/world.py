"""What the runs act on: a payment gateway and a model that both misbehave, and the agent."""

import json
import random
import threading
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

import httpx2

from stepwell import Agent, Context, Model, Review, ToolError, tool
from stepwell.testing import ModelRequest, call, fail
from stepwell.testing.scripted import Reply

ASKED, EDITED = 100, 40
TRIES = 3
"""How often the model asks for a refund that certainly did not happen."""


@dataclass(frozen=True)
class Order:
    id: str
    keyed: bool
    """Its gateway honours idempotency keys."""
    decision: str

    @property
    def tool(self) -> str:
        return "refund_keyed" if self.keyed else "refund_plain"


class Dice:
    """Each throw depends on the seed, its subject and how many came before it, not on timing."""

    def __init__(self, seed: int) -> None:
        self._seed, self._thrown = seed, Counter[str]()

    def throw(self, subject: str) -> float:
        self._thrown[subject] += 1
        return random.Random(f"{self._seed} {subject} {self._thrown[subject]}").random()


class Gateway(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, dice: Dice, counts: Counter[str]) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.ledger: dict[str, list[int]] = defaultdict(list)
        """The amounts paid, by order."""
        self._dice, self._counts = dice, counts
        self._keys: set[str] = set()
        self._lock = threading.Lock()

    def refund(self, order: str, amount: int, key: str | None) -> int:
        with self._lock:
            luck = self._dice.throw(f"gateway {order}")
            if luck < 0.08:
                self._counts["gateway failed before its commit"] += 1
                return 500
            if key is None or key not in self._keys:
                self.ledger[order].append(amount)
                self._keys.add(key or "")
            if luck < 0.25:
                self._counts["gateway committed, then failed"] += 1
                return 504
            return 200


class _Handler(BaseHTTPRequestHandler):
    server: Gateway

    def do_POST(self) -> None:
        with suppress(OSError, ValueError):  # Its caller was killed.
            body = json.loads(self.rfile.read(int(self.headers["content-length"])))
            self.send_response(self.server.refund(**body))
            self.send_header("content-length", "0")
            self.end_headers()

    def log_message(self, format: str, *args: Any) -> None:
        pass


def reply(request: ModelRequest, dice: Dice, counts: Counter[str]) -> Reply:
    name, order = request.messages[1]["content"].split()[:2]
    troubles: list[Reply] = [
        fail(429, headers={"retry-after": "0.2"}),
        fail(500),
        {"garbage": True},
    ]
    if (luck := int(dice.throw(f"model {order}") * 25)) < len(troubles):
        counts["model answered 429, 500 or garbage"] += 1
        return troubles[luck]
    results = request.results
    if not results or (results[-1].startswith(("Error", "Failed")) and len(results) < TRIES):
        return call(name, order=order, amount=ASKED)
    return "That is all."


def agent(gateway: str, protected: bool) -> Agent:
    """Unprotected, it wrongly declares the plain gateway idempotent, and so retries it blindly."""
    review = Review(roles=["support"])

    async def post(
        ctx: Context[httpx2.AsyncClient], order: str, amount: int, key: str | None
    ) -> str:
        try:
            response = await ctx.deps.post(
                gateway, json={"order": order, "amount": amount, "key": key}
            )
        except httpx2.ConnectError:
            raise ToolError("The gateway could not be reached.", retry=True) from None
        if not response.is_success:
            raise RuntimeError(f"The gateway answered {response.status_code}.")
        return f"Refunded {amount}."

    @tool(risk="write_review", review=review, idempotent=True, timeout=10)
    async def refund_keyed(ctx: Context, order: str, amount: int) -> str:
        return await post(ctx, order, amount, ctx.idempotency_key)

    @tool(risk="write_review", review=review, idempotent=not protected, timeout=10)
    async def refund_plain(ctx: Context, order: str, amount: int) -> str:
        return await post(ctx, order, amount, None)

    return Agent(
        name="refunds",
        instructions="Refund the order.",
        tools=[refund_keyed, refund_plain],
        model=Model(attempts=30),
        deps=lambda: httpx2.AsyncClient(trust_env=False, timeout=30),
        intake=False,
    )
