"""The shop's staff. They find every review in the inbox, and answer from the ledger."""

import asyncio
import time
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from benchmarks.chaos.faults import Faults
from benchmarks.chaos.fulfilment.ledger import REVERSES, Entry
from benchmarks.chaos.fulfilment.shop import Shop
from benchmarks.chaos.interruptions import patiently
from benchmarks.chaos.people import REVIEWER
from benchmarks.chaos.world import TIMEOUT, Dice
from stepwell.client import Client, PendingReview
from stepwell.examples.fulfilment import agent

LEFT = 0.3
"""The share of orders whose writes the staff leave standing, when they are asked."""
ANSWER_AGAIN_SECONDS = 3
UNDO_OF = {write: undo for undo, write in REVERSES.items()}


@dataclass
class Staff:
    client: Client
    shop: Shop
    faults: Faults
    dice: Dice
    counts: Counter[str]
    interrupted_at: dict[str, float] = field(default_factory=dict)
    """By order."""
    _leaves: dict[str, bool] = field(default_factory=dict)

    async def watch_the_inbox(self) -> None:
        answering: dict[str, asyncio.Task[None]] = {}
        async with asyncio.TaskGroup() as tasks:
            while True:
                page = await patiently(
                    lambda: self.client.reviews(roles=["support"], agent=agent.name, limit=1000)
                )
                for review in (item.review for item in page.items):
                    if review.id not in answering:
                        self.counts[f"person was asked {_question(review)}"] += 1
                    if review.id not in answering or answering[review.id].done():
                        answering[review.id] = tasks.create_task(self._answer(review))
                await asyncio.sleep(0.5)

    async def _answer(self, review: PendingReview) -> None:
        order, run = review.arguments["order_id"], self.client.run(review.run_id)
        await self._let_the_dust_settle(order)
        # The inbox can lag, and what is done by hand cannot be taken back.
        if review.id in [each.id for each in (await patiently(run.trace)).pending_reviews]:
            kind, fields = self._decide(order, review)
            await patiently(lambda: getattr(run, kind)(review.id, reviewer=REVIEWER, **fields))
        await asyncio.sleep(ANSWER_AGAIN_SECONDS)

    async def _let_the_dust_settle(self, order: str) -> None:
        while (
            self.faults.a_write_may_be_frozen
            or self.shop.in_flight[order]
            or time.monotonic() < self.interrupted_at.get(order, float("-inf")) + TIMEOUT
        ):
            await asyncio.sleep(0.2)

    def _decide(self, order: str, review: PendingReview) -> tuple[str, dict[str, Any]]:
        ledger, tool = self.shop.ledgers[order], review.tool or ""
        leaves = self._leaves.setdefault(order, self.dice.throw(f"leave {order}") < LEFT)
        if review.kind == "action":
            ledger.left_by_a_person |= leaves
            return "reject" if leaves else "approve", {}
        if review.subject != "undo":
            happened = ledger.has(review.key or "")
            ledger.left_by_a_person |= tool in REVERSES and not happened
            return "respond", {"happened": happened}
        if tool in UNDO_OF and tool in ledger.standing() and not leaves:
            self.counts["write reversed by hand"] += 1
            ledger.entries.append(Entry(UNDO_OF[tool], f"by hand {len(ledger.entries)}"))
        stands = tool in ledger.standing()
        ledger.left_by_a_person |= stands
        return "respond", {"happened": not stands}


def _question(review: PendingReview) -> str:
    if review.kind == "action":
        return "to approve an undo"
    return "to undo by hand" if review.subject == "undo" else "whether a write happened"
