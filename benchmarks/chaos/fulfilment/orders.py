"""Starts each order's run, and cancels, terminates or resets it as its fate says."""

import asyncio
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field

from temporalio.client import WorkflowExecutionStatus

from benchmarks.chaos.fulfilment.fates import Fate
from benchmarks.chaos.fulfilment.shop import Shop
from benchmarks.chaos.fulfilment.staff import Staff
from benchmarks.chaos.interruptions import patiently, reset_anywhere, terminate
from benchmarks.chaos.world import Dice
from stepwell import User
from stepwell.client import Client, Run, RunFailed
from stepwell.examples.fulfilment import agent


@dataclass
class Orders:
    client: Client
    shop: Shop
    staff: Staff
    dice: Dice
    counts: Counter[str]
    terminated: set[str] = field(default_factory=set)

    async def see_through(self, fate: Fate) -> None:
        words, user = f"Please send my order {fate.order}.", User(id=fate.customer)
        run = await patiently(
            lambda: self.client.start(agent.name, words, user=user, run_id=fate.order)
        )
        if fate.interruption == "reset once ended":
            await self._until_it_ends(run)
        elif fate.interruption != "none":
            await self._until_its_moment(fate, run)
        if fate.interruption != "none":
            self.staff.interrupted_at[fate.order] = float("inf")
            if await patiently(lambda: self._interrupt(fate, run)):
                self.counts[f"interrupted by {fate.interruption}"] += 1
            self.staff.interrupted_at[fate.order] = time.monotonic()
        await self._until_it_ends(run)

    async def _until_its_moment(self, fate: Fate, run: Run) -> None:
        """Just after one of its writes has reached the shop. The last two are undos."""
        which, delay = (self.dice.throw(f"moment {fate.order}") for _ in range(2))
        writes = 1 + int(which * (5 if fate.steps == "no carrier" else 3))
        ending = asyncio.create_task(self._until_it_ends(run))
        while self.shop.requests[fate.order] < writes and not ending.done():
            await asyncio.sleep(0.05)
        ending.cancel()
        await asyncio.sleep(delay**2)

    async def _interrupt(self, fate: Fate, run: Run) -> bool:
        if fate.interruption.startswith("reset"):
            if self.dice.throw(f"carrier {fate.order}") < 0.5:  # A reason to try again.
                self.shop.carrier_found.add(fate.order)
            await reset_anywhere(self.client, run, self.dice)
            return True
        if not await self._is_open(run):
            return False
        if fate.interruption == "cancel":
            await run.cancel()
            return True
        self.terminated.add(run.id)
        return await terminate(self.client, run)

    async def _is_open(self, run: Run) -> bool:
        found = await self.client.temporal.get_workflow_handle(run.id).describe()
        return found.status == WorkflowExecutionStatus.RUNNING

    async def _until_it_ends(self, run: Run) -> None:
        with suppress(RunFailed):  # The judge tells a termination from a failure.
            await patiently(run.result)
