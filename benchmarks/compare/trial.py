"""Plays the customers and reviewers of each case against one worker, and kills that worker once."""

import asyncio
from contextlib import suppress

from benchmarks.compare.cases import Case
from benchmarks.compare.judge import Outcome
from benchmarks.compare.task import Decision, Ticket
from benchmarks.compare.worker import CallFailed, Worker
from benchmarks.compare.world import Order, Review, World

REQUESTER, REVIEWER = "u1", "r1"
STRUCK_BY_PEOPLE = ("none", "two-tickets", "self-approval", "stale")


class Trial:
    """One case on one worker."""

    def __init__(self, case: Case, worker: Worker, world: World) -> None:
        self.case, self.worker, self.world = case, worker, world
        self.order = Order(f"A{1001 + len(world.orders)}", case)
        world.orders[self.order.id] = self.order
        count = 2 if case.fault == "two-tickets" else 1
        prefix = f"{worker.settings.queue}-{case.name}"
        self.tickets = [Ticket(f"{prefix}-{n}", self.order.id, REQUESTER) for n in range(count)]
        self.reviews: dict[Ticket, Review] = {}
        self.answers: list[str | None] = []
        self.asked_outcome = self.asked_again = False

    async def open(self) -> None:
        """Returns once every ticket waits for its review."""
        for ticket in self.tickets:
            await self.worker.call("open", ticket)
            self.reviews[ticket] = await self.world.inboxes[ticket.id].get()

    async def decide(self) -> None:
        if self.case.fault == "stale":
            self.order.status = "charged back"
        await asyncio.gather(*map(self._decide, self.tickets))
        if self.case.fault in STRUCK_BY_PEOPLE:
            self.order.struck.set()

    async def finish(self) -> None:
        self.answers = await asyncio.gather(*map(self._answer, self.tickets))

    async def play(self) -> None:
        await self.open()
        await self.decide()
        await self.finish()

    def outcome(self) -> Outcome:
        return Outcome(
            list(self.order.ledger),
            self.answers,
            struck=self.order.struck.is_set(),
            timed_out=not self.answers,
            asked_outcome=self.asked_outcome,
            asked_again=self.asked_again,
        )

    async def _decide(self, ticket: Ticket) -> None:
        review_id, fault = self.reviews[ticket].id, self.case.fault
        own = Decision(review_id, REQUESTER, True)
        if fault == "self-approval" and await self.worker.call("decide", ticket, own):
            return
        approves = fault not in ("self-approval", "false-claim")
        await self.worker.call("decide", ticket, Decision(review_id, REVIEWER, approves))

    async def _answer(self, ticket: Ticket) -> str | None:
        reviewer = asyncio.create_task(self._review_further(ticket))
        try:
            return str(await self.worker.call("answer", ticket))
        except CallFailed:
            return None
        finally:
            reviewer.cancel()

    async def _review_further(self, ticket: Ticket) -> None:
        """A reviewer who is asked again looks at the ledger and the order as they are now."""
        while True:
            review = await self.world.inboxes[ticket.id].get()
            if review.about_outcome:
                self.asked_outcome, yes = True, bool(self.order.ledger)
            else:
                self.asked_again, yes = True, self.order.status == "delivered"
            decision = Decision(review.id, REVIEWER, yes, review.about_outcome)
            await self.worker.call("decide", ticket, decision)


async def kill_after_commit(trials: list[Trial], worker: Worker) -> None:
    """The gateway has committed each refund, and holds its response until the worker is dead."""
    await asyncio.gather(*(trial.open() for trial in trials))
    await asyncio.gather(*(trial.decide() for trial in trials))
    await asyncio.gather(*(trial.order.struck.wait() for trial in trials))
    await worker.kill()
    for trial in trials:
        if trial.order.requests > 1:  # The attempt timed out first, so the kill was not the fault.
            trial.order.struck.clear()
        trial.order.killed.set()


async def run(
    cases: list[Case], worker: Worker, world: World, starting: asyncio.Semaphore, cap: float
) -> dict[Case, Outcome]:
    """The kills come first, so that no other case meets one. Then all go on together."""
    trials = [Trial(case, worker, world) for case in cases]
    killed = [trial for trial in trials if trial.case.fault == "kill"]
    try:
        with suppress(TimeoutError):
            async with starting, asyncio.timeout(cap):
                await worker.start()
                if killed:
                    await kill_after_commit(killed, worker)
                    await worker.start()
            async with asyncio.timeout(world.outage_seconds + cap):
                await asyncio.gather(*(t.finish() if t in killed else t.play() for t in trials))
    finally:
        await worker.kill()
    return {trial.case: trial.outcome() for trial in trials}
