"""The warehouse and its gateway. Its ledger is the truth. Only some honour idempotency keys."""

import asyncio
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from random import Random

from benchmarks.simulation.attempts import stop_if_killed
from benchmarks.simulation.gateway import TIMEOUT, draw_fate
from stepwell import Context, Pending, ToolError

STEPS = ("reserve", "charge", "ship")
UNDOS = {"release": "reserve", "refund": "charge", "recall": "ship"}
EXPIRY = 1800
"""Seconds for which a run waits for a callback."""


@dataclass(eq=False)
class Entry:
    """A write or an undo that was made. One that a person made by hand has no key."""

    tool: str
    order: str
    key: str | None
    run_id: str
    at: float = 0
    undone_by: "Entry | None" = None

    def __str__(self) -> str:
        return f"{self.tool} of {self.order} in {self.run_id}"


@dataclass(eq=False)
class Accepted:
    """A request whose outcome a callback is to tell."""

    entry: Entry
    ref: str
    decided: asyncio.Future[bool]


class Warehouse:
    on_accepted: Callable[[Accepted], object]

    def __init__(self, random: Random, idempotent: bool) -> None:
        self.random, self._idempotent = random, idempotent
        self.ledger: list[Entry] = []
        self.in_flight: list[Entry] = []
        self.problems: list[str] = []
        self._trouble, self._no_carrier = random.choice([0, 0.3, 0.6]), random.choice([0, 0.5, 1])
        self._pending = {"charge": 0.85, "refund": random.choice([0, 0.7])}
        self._pending["release"] = random.choice([0, 0, 0.5])
        self._refs, self._latest_refs = 0, dict[str | None, str]()
        self._arrivals = defaultdict[str, asyncio.Event](asyncio.Event)

    def has(self, key: str | None) -> bool:
        return any(entry.key == key for entry in self.ledger)

    def is_at(self, key: str | None) -> bool:
        return any(entry.key == key for entry in self.in_flight)

    def standing(self, order: str) -> list[Entry]:
        return [e for e in self.ledger if e.order == order and e.tool in STEPS and not e.undone_by]

    async def until_written_by(self, run_id: str, seconds: float) -> None:
        """Wait, for at most this long, until this run's next request arrives."""
        self._arrivals[run_id].clear()
        with suppress(TimeoutError):
            await asyncio.wait_for(self._arrivals[run_id].wait(), seconds)

    async def write(self, ctx: "Context[Warehouse]", tool: str, order: str) -> str | Pending:
        """Once a request has been sent, it goes on even if its worker is killed."""
        stop_if_killed()
        random, entry = self.random, Entry(tool, order, ctx.idempotency_key, ctx.run_id)
        self._arrivals[ctx.run_id].set()
        if self._idempotent and (self.has(entry.key) or self.is_at(entry.key)):
            return self._as_before(entry)
        self._latest_refs.pop(entry.key, None)
        if tool == "ship" and random.random() < self._no_carrier:
            raise ToolError("No carrier.")
        fate, seconds = draw_fate(random) if random.random() < self._trouble else ("commits", 0.3)
        self.in_flight.append(entry)
        accepted = None
        if fate in ("raises", "hangs"):
            self._decide_after(seconds, entry, made=False)
        elif random.random() < self._pending.get(tool, 0):
            accepted = self._accept(entry)
        else:
            self._decide_after(seconds, entry, made=True)
        await asyncio.sleep(seconds + 0.001)
        stop_if_killed()
        if fate in ("raises", "hangs", "commits, then raises"):
            raise ConnectionError
        return Pending(accepted.ref, expires_after=EXPIRY) if accepted else "Made."

    def _as_before(self, entry: Entry) -> str | Pending:
        if ref := self._latest_refs.get(entry.key):
            return Pending(ref, expires_after=EXPIRY)
        if self.is_at(entry.key):
            raise ConnectionError
        return "Made."

    def _accept(self, entry: Entry) -> Accepted:
        """It is decided before the tool has returned, soon after, or about the expiry and later."""
        random, self._refs = self.random, self._refs + 1
        near = EXPIRY + random.uniform(-1, 1)
        seconds = random.uniform(0, random.choice([0.2, 0.6, TIMEOUT, 300, 2 * EXPIRY]))
        seconds = near if random.random() < 0.1 else seconds
        decided = self._decide_after(seconds, entry, made=random.random() < 0.85)
        self.on_accepted(accepted := Accepted(entry, f"ref-{self._refs}", decided))
        self._latest_refs[entry.key] = accepted.ref
        return accepted

    def _decide_after(self, seconds: float, entry: Entry, *, made: bool) -> asyncio.Future[bool]:
        loop = asyncio.get_running_loop()
        decided = loop.create_future()

        def decide() -> None:
            self.in_flight.remove(entry)
            if made:
                self.enter(entry)
            if not decided.cancelled():
                decided.set_result(made)

        loop.call_later(seconds, decide)
        return decided

    def enter(self, entry: Entry) -> None:
        entry.at = asyncio.get_running_loop().time()
        step = UNDOS.get(entry.tool, entry.tool)
        stands = next((each for each in self.standing(entry.order) if each.tool == step), None)
        if entry.tool in STEPS and (stands or self.has(entry.key)):
            self.problems.append(f"written twice: {entry}")
        elif entry.tool in UNDOS and stands is None:
            self.problems.append(f"undone twice, or never made: {entry}")
        elif stands:
            stands.undone_by = entry
        self.ledger.append(entry)
