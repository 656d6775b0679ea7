"""Reviewers who tell the truth, and keep their own record of the orders that they left unfinished."""

import asyncio
from collections import Counter
from contextlib import suppress

from benchmarks.simulation.fulfilment.warehouse import UNDOS, Entry, Warehouse
from benchmarks.simulation.people import SUPPORT
from benchmarks.simulation.server import Server
from stepwell.client import PendingReview, Run, StepwellError

UNDO_OF = {step: undo for undo, step in UNDOS.items()}


class Staff:
    def __init__(self, server: Server, warehouse: Warehouse, faults: Counter[str]) -> None:
        self._server, self._warehouse, self._faults = server, warehouse, faults
        self._random = warehouse.random
        self.left: set[str] = set()
        """The orders of which a person chose what stands."""

    async def attend(self, run: Run) -> None:
        """Until the run has ended. A sub-agent's reviews are answered in its own run."""
        while await self._server.needs_a_person(run.id):
            await asyncio.sleep(self._random.uniform(0, self._random.choice([1, 60, 600])))
            with suppress(StepwellError):  # The run has ended meanwhile.
                for review in (await run.status()).pending_reviews:
                    if review.run_id == run.id:
                        await self._answer(run, review)

    async def _answer(self, run: Run, review: PendingReview) -> None:
        warehouse, order, roll = self._warehouse, review.arguments["order"], self._random.random()
        if review.subject == "undo":
            await self._undo_by_hand(run, review, order)
        elif review.kind == "outcome":
            if not warehouse.is_at(review.key):
                happened = warehouse.has(review.key)
                if review.tool in UNDOS and not happened:
                    self.left.add(order)
                await run.respond(review.id, reviewer=SUPPORT[0], happened=happened)
        elif roll < 0.15:
            if review.tool in UNDOS:
                self.left.add(order)
            await run.reject(review.id, reviewer=SUPPORT[0], stop=roll < 0.05)
        elif roll < 0.2:
            await asyncio.sleep(4000)
        else:
            await run.approve(review.id, reviewer=SUPPORT[0])

    async def _undo_by_hand(self, run: Run, review: PendingReview, order: str) -> None:
        warehouse = self._warehouse
        if any(each.order == order and each.tool in UNDOS for each in warehouse.in_flight):
            return
        stands = any(each.key == review.undoes for each in warehouse.standing(order))
        if stands and self._random.random() < 0.3:
            self._faults["write left standing"] += 1
            self.left.add(order)
            await run.respond(review.id, reviewer=SUPPORT[0], happened=False)
            return
        if stands:
            self._faults["undone by hand"] += 1
            warehouse.enter(Entry(UNDO_OF[review.tool or ""], order, None, run.id))
        await run.respond(review.id, reviewer=SUPPORT[0], happened=True)
