"""Customers and reviewers. They decide twice and late, and change orders that are under review."""

import asyncio
import time
import uuid
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from benchmarks.chaos.faults import Faults
from benchmarks.chaos.interruptions import Operator, patiently
from benchmarks.chaos.world import EDITED_BY, TIMEOUT, Dice, Gateway, Ticket
from stepwell import User
from stepwell.client import Client, Run, RunFailed
from stepwell.schemas.reservations import RECOVERY_PREFIX
from stepwell.schemas.reviews import PendingReview

REVIEWER = User(id="reviewer", roles=["support"])

ANSWER_AGAIN_SECONDS = 20
"""A review that is still open this long after its decision gets another. A reset reopens some."""


@dataclass
class People:
    client: Client
    gateway: Gateway
    faults: Faults
    operator: Operator
    dice: Dice
    counts: Counter[str]
    tickets: list[Ticket] = field(default_factory=list)
    """Those whose runs have been started."""
    sent: defaultdict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    """For each run, the ids of the decisions that Temporal took since it last had ended."""
    answers: Counter[str] = field(default_factory=Counter)
    """How often each review has been answered."""
    late_applied: list[str] = field(default_factory=list)
    given_up_on: list[str] = field(default_factory=list)

    async def see_through(self, ticket: Ticket) -> None:
        options: dict[str, Any] = {"user": User(id=ticket.customer), "after": ticket.after}
        run = await patiently(
            lambda: self.client.start("refunds", ticket.words, run_id=ticket.id, **options)
        )
        self.tickets.append(ticket)
        await patiently(run.wait)
        interrupting = asyncio.create_task(self.operator.interrupt(ticket, run))
        with suppress(RunFailed):  # The judge tells a termination from a failure.
            await self._until_it_ends(ticket, run)
        await self.operator.leave_alone(ticket, interrupting)
        if ticket.id in self.operator.terminated:
            again = replace(ticket, id=f"{ticket.id}-after", amount=ticket.amount + 10)
            return await self.see_through(replace(again, after=ticket.id))
        if await self.operator.reset_once_ended(ticket, run) or ticket.id in self.operator.reset:
            self.sent[ticket.id].clear()
            await self._until_it_ends(ticket, run)
        return None

    async def watch_the_inbox(self) -> None:
        """Nobody waits for a recovery run, so its review is found where a reviewer would find it."""
        answering: dict[str, asyncio.Task[None]] = {}
        async with asyncio.TaskGroup() as tasks:
            while True:
                page = await patiently(
                    lambda: self.client.reviews(roles=["support"], agent="refunds", limit=1000)
                )
                for review in (item.review for item in page.items):
                    busy = review.id in answering and not answering[review.id].done()
                    if review.run_id.startswith(RECOVERY_PREFIX) and not busy:
                        settling = self._settle(self.client.run(review.run_id), review)
                        answering[review.id] = tasks.create_task(settling)
                await asyncio.sleep(2)

    async def _until_it_ends(self, ticket: Ticket, run: Run) -> None:
        decided: dict[str, float] = {}
        while (status := await patiently(run.wait)).status == "waiting":
            review = status.pending_reviews[0]
            if time.monotonic() > decided.get(review.id, 0):
                if decided and review.id not in decided:
                    await self._approve_late(run, next(iter(decided)), "to an open run")
                if review.kind == "outcome":
                    await self._settle(run, review)
                else:
                    await self._decide(ticket, run, review)
                decided[review.id] = time.monotonic() + ANSWER_AGAIN_SECONDS
            await asyncio.sleep(0.2)
        if decided:
            await self._approve_late(run, next(iter(decided)), "to an ended run")

    async def _approve_late(self, run: Run, review_id: str, when: str) -> None:
        """Not after the reset of an open run, which may have opened that review again."""
        if run.id not in self.operator.reset:
            self.counts[f"decision came late, {when}"] += 1
            receipt = await patiently(lambda: run.approve(review_id, reviewer=REVIEWER))
            if receipt.applied and run.id not in self.operator.reset:
                self.late_applied.append(run.id)

    async def _decide(self, ticket: Ticket, run: Run, review: PendingReview) -> None:
        order, amount = ticket.order, review.arguments["amount"]
        seen = review.snapshot["version"] if review.snapshot else self.gateway.versions[order]
        kind, fields = ticket.decision, dict[str, Any]()
        self.answers[review.id] += 1
        if kind == "edit" and self.answers[review.id] > 2:  # The gate refuses an edit past the cap.
            kind = "reject"
        if kind == "edit":
            amount = ticket.amount + EDITED_BY
            fields = {"arguments": {"order": order, "amount": amount}}
        if kind != "reject":
            self._perhaps_change(order)
            self.gateway.ledger.approved[order, amount].add(seen)
        await self._send(run, review, kind, fields)

    def _perhaps_change(self, order: str) -> None:
        """Only an order that nobody has approved as it stands, so that no write of it can be past
        its last gate. Any payment on an older approval is then Stepwell's fault.
        """
        ledger, now = self.gateway.ledger, self.gateway.versions[order]
        approved = any(each == order and now in seen for (each, _), seen in ledger.approved.items())
        if not approved and self.dice.throw(f"change {order}") < 0.25:
            self.counts["order changed during its review"] += 1
            self.gateway.versions[order] += 1

    async def _settle(self, run: Run, review: PendingReview) -> None:
        """A careful reviewer lets the dust settle: no attempt may still be on its way."""
        self.counts["outcome review"] += 1
        order = review.arguments["order"]
        while (
            self.faults.a_write_may_be_frozen
            or self.gateway.in_flight[order]
            or time.monotonic() < self.operator.interrupted_at[order] + TIMEOUT
        ):
            await asyncio.sleep(0.2)
        happened = self.gateway.ledger.has(review.key or "")
        await self._send(run, review, "respond", {"happened": happened})

    async def _send(
        self, run: Run, review: PendingReview, kind: str, fields: dict[str, Any]
    ) -> None:
        async def send(decision_id: str) -> None:
            options = {"reviewer": REVIEWER, "decision_id": decision_id, **fields}
            receipt = await patiently(lambda: getattr(run, kind)(review.id, **options))
            if receipt.applied or (receipt.queued and len(ids) == 1):
                self.sent[run.id].append(decision_id)

        click = uuid.uuid4().hex
        ids = [click]
        if (luck := self.dice.throw(f"twice {run.id}")) < 0.3:
            self.counts["decision came twice"] += 1
            ids.append(click if luck < 0.15 else f"{click} again")
        await asyncio.gather(*map(send, ids))
