"""One order's customer, reviewer and operator. They decide twice, late, and reset runs."""

import asyncio
import uuid
from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

from temporalio.service import RPCError

from benchmarks.chaos.faults import Faults
from benchmarks.chaos.world import EDITED, Dice, Gateway, Order
from stepwell import User
from stepwell.client import Client, Run
from stepwell.schemas.reviews import PendingReview
from stepwell.store import StoreError
from tests.reviews.kit import reset_to_before

T = TypeVar("T")

REVIEWER = User(id="reviewer", roles=["support"])


async def patiently(attempt: Callable[[], Awaitable[T]]) -> T:
    """A caller's own retries, for while a server restarts."""
    for _ in range(120):
        try:
            return await attempt()
        except (RPCError, StoreError):
            await asyncio.sleep(1)
    return await attempt()


@dataclass
class People:
    client: Client
    gateway: Gateway
    faults: Faults
    dice: Dice
    counts: Counter[str]
    sent: dict[str, list[str]] = field(default_factory=dict)
    """For each order, the ids of the decisions that Temporal took since the run's last reset."""
    late_applied: list[str] = field(default_factory=list)
    given_up_on: list[str] = field(default_factory=list)

    async def see_through(self, order: Order) -> None:
        words, user = f"{order.tool} {order.id}", User(id="customer")
        run = await patiently(
            lambda: self.client.start("refunds", words, user=user, run_id=order.id)
        )
        await self._until_it_ends(order, run)
        if self.dice.throw(f"reset {order.id}") < 0.15 and order.decision != "reject":
            self.counts["run reset"] += 1
            await patiently(lambda: reset_to_before(self.client, run, f"tool:{order.tool}"))
            await self._until_it_ends(order, run)

    async def _until_it_ends(self, order: Order, run: Run) -> None:
        decided: list[str] = []
        self.sent[order.id] = []
        while (status := await patiently(run.wait)).status == "waiting":
            if (review := status.pending_reviews[0]).id not in decided:
                if decided:
                    await self._approve_late(order, run, decided[0], "to an open run")
                decided.append(review.id)
                await self._decide(order, run, review)
            await asyncio.sleep(0.2)
        if decided:
            await self._approve_late(order, run, decided[0], "to an ended run")

    async def _approve_late(self, order: Order, run: Run, review_id: str, when: str) -> None:
        self.counts[f"decision came late, {when}"] += 1
        if (await patiently(lambda: run.approve(review_id, reviewer=REVIEWER))).applied:
            self.late_applied.append(order.id)

    async def _decide(self, order: Order, run: Run, review: PendingReview) -> None:
        kind, fields = order.decision, dict[str, Any]()
        if review.kind == "outcome":
            self.counts["outcome review"] += 1
            while self.faults.a_write_may_be_frozen:  # A careful reviewer lets the dust settle.
                await asyncio.sleep(0.2)
            kind, fields = "respond", {"happened": bool(self.gateway.ledger.get(order.id))}
        elif kind == "edit":
            fields = {"arguments": {"order": order.id, "amount": EDITED}}

        async def send(decision_id: str) -> None:
            options = {"reviewer": REVIEWER, "decision_id": decision_id, **fields}
            receipt = await patiently(lambda: getattr(run, kind)(review.id, **options))
            if receipt.applied or (receipt.queued and len(ids) == 1):
                self.sent[order.id].append(decision_id)

        click = uuid.uuid4().hex
        ids = [click]
        if (luck := self.dice.throw(f"twice {order.id}")) < 0.3:
            self.counts["decision came twice"] += 1
            ids.append(click if luck < 0.15 else f"{click} again")
        await asyncio.gather(*map(send, ids))
