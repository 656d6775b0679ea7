"""A warehouse, a payment gateway and a carrier that misbehave, and keep the ledger.

Only the warehouse honours keys. None of them refuses a second write, or a second undo.
"""

import asyncio
import time
from collections import Counter
from collections.abc import Sequence
from typing import Any

from benchmarks.chaos.fulfilment.fates import Fate
from benchmarks.chaos.fulfilment.ledger import REVERSES, Entry, OrderLedger
from benchmarks.chaos.fulfilment.webhooks import EXPIRY_SECONDS, Webhooks
from benchmarks.chaos.world import Dice

TWO_DAYS = 4
"""In seconds."""
UNCLEAR = 0.1
"""The share of writes that are answered 504. Half of those were made."""

Answer = tuple[int, Any]


class Shop:
    def __init__(
        self, fates: Sequence[Fate], webhooks: Webhooks, dice: Dice, counts: Counter[str]
    ) -> None:
        self.fates = {fate.order: fate for fate in fates}
        self.ledgers = {fate.order: OrderLedger() for fate in fates}
        self.requests, self.in_flight = Counter[str](), Counter[str]()
        """Writes, by order."""
        self.carrier_found: set[str] = set()
        """The orders that had none, and now do."""
        self._webhooks, self._dice, self._counts = webhooks, dice, counts
        self._keys_in_flight = Counter[str]()
        self._due: dict[str, float] = {}

    async def answer(self, what: str, order: str = "", key: str = "", **more: str) -> Answer:
        if what == "order":
            return 200, self._order(self.fates[order])
        if what == "went_through":
            return 200, self._went_through(key)
        if what == "track":
            left = max(round(self._due.get(order, 0) - time.monotonic()), 0)
            return 200, {"delivered": not left, "due_in_seconds": left}
        self.requests[order] += 1
        self.in_flight[order] += 1
        self._keys_in_flight[key] += 1
        try:
            await asyncio.sleep(self._dice.throw(f"time {order}") / 2)  # For a fault to land.
            return await self._write(self.fates[order], Entry(what, key, more["run_id"]), more)
        finally:
            self.in_flight[order] -= 1
            self._keys_in_flight[key] -= 1

    def _order(self, fate: Fate) -> dict[str, Any]:
        """It says yes to the example's policies, which would hide the runtime's mistakes."""
        found = {"id": fate.order, "customer": fate.customer, "item": "kettle", "total": "59.00"}
        return found | {"reserved": True, "paid": True}

    def _went_through(self, key: str) -> bool | None:
        """Half the time the gateway cannot tell, so that a person is asked."""
        if self._keys_in_flight[key] or self._dice.throw("look-up") < 0.5:
            return None
        return any(ledger.has(key) for ledger in self.ledgers.values())

    async def _write(self, fate: Fate, entry: Entry, more: dict[str, str]) -> Answer:
        ledger, tool = self.ledgers[fate.order], entry.tool
        if refusal := self._refusal(fate, tool, more.get("payment_id")):
            return 409, refusal
        doomed = tool in REVERSES and fate.undo == "unclear"
        unclear = self._dice.throw(f"unclear {fate.order}") < (0.7 if doomed else UNCLEAR)
        lost = unclear and self._dice.throw(f"lost {fate.order}") < 0.5
        if unclear:
            self._counts[f"{'undo' if tool in REVERSES else 'write'} failed unclearly"] += 1
        if lost:
            return 504, None
        declined = tool == "charge" and fate.steps == "declined"
        if not (declined or (tool in ("reserve", "release") and ledger.has(entry.key))):
            ledger.entries.append(entry)
        accepted = None
        if tool == "ship":
            self._due[fate.order] = time.monotonic() + TWO_DAYS
        elif tool == "charge":
            accepted = {"ref": _ref(entry.key), "answer_within_seconds": EXPIRY_SECONDS}
            await self._webhooks.announce(fate, _ref(entry.key), captured=not declined)
        return (504, None) if unclear else (200, accepted)

    def _refusal(self, fate: Fate, tool: str, payment_id: str | None) -> str | None:
        if tool == "ship" and fate.steps == "no carrier" and fate.order not in self.carrier_found:
            self._counts["shipment refused"] += 1
            return "No carrier serves the address."
        if tool in REVERSES and fate.undo == "refused":
            self._counts["undo refused"] += 1
            return "Only the shop's staff may do that."
        if payment_id and payment_id not in (_ref(e.key) for e in self.ledgers[fate.order].entries):
            return "The order has no such payment."
        return None


def _ref(key: str) -> str:
    return f"ch_{key}"
