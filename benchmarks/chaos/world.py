"""What the runs act on: a payment gateway and a model that both misbehave, and the agent."""

import json
import random
import re
import threading
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

import httpx2

from benchmarks.ledger import Ledger, Payment
from stepwell import Agent, Context, Limit, Model, Review, ToolError, tool
from stepwell.testing import ModelRequest, call, fail
from stepwell.testing.scripted import Reply

Ctx = Context[httpx2.AsyncClient]

ORDERS_A_CUSTOMER = 5
ASKED, EDITED_BY = 100, -60
CAP, DAY = 450, 86_400
"""The cap has room for four of a customer's orders, or for all five if one is edited."""
TIMEOUT = 10
TRIES = 3
"""How often the model asks for a refund that certainly did not happen."""

_WORDS = re.compile(r"Use (\w+) on (\S+) for (\d+)")


@dataclass(frozen=True)
class Ticket:
    """What one run is started for."""

    id: str
    order_number: int
    amount: int
    """No other ticket for the order has the same, so that an approval is for one run."""
    decision: str
    after: str | None = None

    @property
    def order(self) -> str:
        return f"order-{self.order_number}"

    @property
    def customer(self) -> str:
        return f"customer-{self.order_number // ORDERS_A_CUSTOMER}"

    @property
    def tool(self) -> str:
        """Every other customer's gateway honours idempotency keys."""
        return "refund_plain" if self.order_number // ORDERS_A_CUSTOMER % 2 else "refund_keyed"

    @property
    def words(self) -> str:
        return f"Use {self.tool} on {self.order} for {self.amount}."


def tickets(runs: int, orders: int, chance: random.Random) -> list[Ticket]:
    """One customer's come together, so that their runs are open at the same time."""
    decisions = chance.choices(["approve", "edit", "reject"], [70, 15, 15], k=runs)
    made = [Ticket(f"run-{n}", n % orders, ASKED + n // orders, d) for n, d in enumerate(decisions)]
    chance.shuffle(made)
    return sorted(made, key=lambda ticket: ticket.order_number // ORDERS_A_CUSTOMER)


class Dice:
    """Each throw depends on the seed, its subject and how many came before it, not on timing."""

    def __init__(self, seed: int) -> None:
        self._seed, self._thrown = seed, Counter[str]()

    def throw(self, subject: str) -> float:
        self._thrown[subject] += 1
        return random.Random(f"{self._seed} {subject} {self._thrown[subject]}").random()


class Gateway(ThreadingHTTPServer):
    """It also holds the orders. It refuses no second refund, and knows of no cap."""

    request_queue_size = 256

    def __init__(self, dice: Dice, counts: Counter[str]) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.ledger = Ledger(CAP, DAY)
        self.versions = Counter[str]()
        self.in_flight = Counter[str]()
        """By order."""
        self.callers: set[str] = set()
        """The runs from which a refund has come."""
        self._dice, self._counts = dice, counts
        self._lock = threading.Lock()

    def refund(self, order: str, keyed: bool, **fields: Any) -> int:
        with self._lock:
            payment = Payment(order, version=self.versions[order], at=time.monotonic(), **fields)
            luck, seconds = (self._dice.throw(f"gateway {order}") for _ in range(2))
            self.in_flight[order] += 1
            self.callers.add(payment.run_id)
        time.sleep(seconds)  # Time for a fault to land in mid-write.
        with self._lock:
            if luck >= 0.1 and not (keyed and self.ledger.has(payment.key)):
                self.ledger.payments.append(payment)
            self.in_flight[order] -= 1
            if luck < 0.1:
                self._counts["gateway failed before its commit"] += 1
                return 500
            if luck < 0.3:
                self._counts["gateway committed, then failed"] += 1
                return 504
            return 200


class _Handler(BaseHTTPRequestHandler):
    server: Gateway

    def do_GET(self) -> None:
        with suppress(OSError):  # Its caller was killed.
            self._answer(200, str(self.server.versions[self.path.removeprefix("/")]).encode())

    def do_POST(self) -> None:
        with suppress(OSError, ValueError):
            body = json.loads(self.rfile.read(int(self.headers["content-length"])))
            self._answer(self.server.refund(**body))

    def _answer(self, status: int, body: bytes = b"") -> None:
        self.send_response(status)
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        pass


def trouble(subject: str, dice: Dice, counts: Counter[str]) -> Reply | None:
    """What the model answers in place of a reply, now and then."""
    troubles: list[Reply] = [
        fail(429, headers={"retry-after": "0.2"}),
        fail(500),
        {"garbage": True},
    ]
    if (luck := int(dice.throw(f"model {subject}") * 25)) < len(troubles):
        counts["model answered 429, 500 or garbage"] += 1
        return troubles[luck]
    return None


def reply(request: ModelRequest, dice: Dice, counts: Counter[str]) -> Reply:
    asked, tries = None, 0
    for message in request.messages:  # A run started with `after` has an earlier run's words too.
        if message["role"] == "user" and (found := _WORDS.match(message["content"])):
            asked, tries = found, 0
        tries += message["role"] == "tool"
    assert asked is not None
    if failure := trouble(asked[0], dice, counts):
        return failure
    if not tries or (request.results[-1].startswith(("Error", "Failed")) and tries < TRIES):
        return call(asked[1], order=asked[2], amount=int(asked[3]))
    return "That is all."


def agent(gateway: str, protected: bool, guarded: bool) -> Agent:
    """The refund agent. Either flag, if false, breaks it in a way that the judge must find.

    Args:
        protected: If false, the plain gateway is wrongly declared idempotent, and retried blindly.
        guarded: If false, the tools have no key, lock, limit or snapshot.
    """

    async def review(ctx: Ctx, order: str) -> Review:
        if not guarded:
            return Review(roles=["support"])
        version = (await ctx.deps.get(f"{gateway}/{order}")).json()
        return Review(roles=["support"], snapshot={"version": version})

    async def post(ctx: Ctx, order: str, amount: int, *, keyed: bool) -> str:
        body = {"order": order, "amount": amount, "customer": ctx.user.id, "run_id": ctx.run_id}
        body |= {"key": ctx.idempotency_key, "keyed": keyed}
        try:
            response = await ctx.deps.post(gateway, json=body)
        except httpx2.ConnectError:
            raise ToolError("The gateway could not be reached.", retry=True) from None
        if not response.is_success:
            raise RuntimeError(f"The gateway answered {response.status_code}.")
        return f"Refunded {amount}."

    options: dict[str, Any] = {"risk": "write_review", "review": review, "timeout": TIMEOUT}
    if guarded:
        options["key"] = lambda order: order
        options["lock"] = lambda order: f"order:{order}"
        options["limits"] = [Limit(CAP, of="amount", per=lambda ctx: ctx.user.id, every=DAY)]

    @tool(idempotent=True, **options)
    async def refund_keyed(ctx: Context, order: str, amount: int) -> str:
        return await post(ctx, order, amount, keyed=True)

    @tool(idempotent=not protected, **options)
    async def refund_plain(ctx: Context, order: str, amount: int) -> str:
        return await post(ctx, order, amount, keyed=False)

    return Agent(
        name="refunds",
        instructions="Refund the order.",
        tools=[refund_keyed, refund_plain],
        model=Model(attempts=30),
        deps=lambda: httpx2.AsyncClient(trust_env=False, timeout=30),
        intake=False,
    )
