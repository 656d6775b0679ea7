"""Puts the orders through a rig, and judges them."""

import asyncio
import copy
from collections.abc import Iterator, Sequence
from contextlib import suppress

from benchmarks.chaos import judge
from benchmarks.chaos.faults import Faults
from benchmarks.chaos.fulfilment.fates import Fate, fates
from benchmarks.chaos.fulfilment.orders import Orders
from benchmarks.chaos.fulfilment.shop import Shop
from benchmarks.chaos.fulfilment.staff import Staff
from benchmarks.chaos.fulfilment.webhooks import Webhooks
from benchmarks.chaos.fulfilment.wire import RemoteServices, ShopServer
from benchmarks.chaos.rig import Rig
from stepwell import Agent, Model
from stepwell.client import Trace
from stepwell.examples import fulfilment

AT_ONCE = 20
SECONDS_AN_ORDER = 240


def agent(shop: str, atomic: bool) -> Agent:
    """The example's own agent. Without `atomic` it is broken in a way that the judge must find."""
    changed: Agent = copy.copy(fulfilment.agent)
    changed.deps, changed.intake = lambda: RemoteServices(shop), False
    changed.models = [Model(attempts=30)]
    changed.atomic = changed.atomic if atomic else []
    return changed


class FulfilmentTrial:
    def __init__(self, rig: Rig, faults: Faults, orders: int) -> None:
        client, dice, counts = rig.client, rig.dice, rig.counts
        self._rig, self._fates = rig, fates(orders, rig.seed)
        self._webhooks = Webhooks(client, dice, counts)
        self._shop = Shop(self._fates, self._webhooks, dice, counts)
        self.staff = Staff(client, self._shop, faults, dice, counts)
        self._orders = Orders(client, self._shop, self.staff, dice, counts)
        self.url = rig.serve(ShopServer(self._shop)).url

    async def put_through(self) -> None:
        slots = asyncio.Semaphore(AT_ONCE)

        async def one(fate: Fate) -> None:
            async with slots:
                with suppress(TimeoutError):  # The judge finds it open.
                    await asyncio.wait_for(self._orders.see_through(fate), SECONDS_AN_ORDER)

        await asyncio.gather(*map(one, self._fates))

    async def last_webhooks(self) -> None:
        await asyncio.gather(*self._webhooks.sending)

    def problems(self, traces: Sequence[Trace]) -> Iterator[str]:
        for fate in self._fates:
            own = [trace for trace in traces if trace.user_id == fate.customer]
            ledger = self._shop.ledgers[fate.order]
            self._rig.counts[f"order ended {ledger.ending()}"] += 1
            for problem in self._wrong_with(fate, own):
                yield f"{problem}\n  {fate}\n  The ledger has: {ledger}"
        self._rig.counts["undo run"] = sum(trace.run_id.startswith("undo-") for trace in traces)

    def _wrong_with(self, fate: Fate, traces: Sequence[Trace]) -> Iterator[str]:
        ledger = self._shop.ledgers[fate.order]
        yield from ledger.problems([trace.result for trace in traces if trace.result])
        if fate.order in self._webhooks.conflicts_applied:
            yield "conflicting webhook applied"
        if fate.order not in [trace.run_id for trace in traces]:
            yield "stuck run: it never began"
        reasons = ["answered", "not_undone", *["cancelled"] * (fate.interruption == "cancel")]
        for trace in traces:
            if trace.status == "terminated" and trace.run_id in self._orders.terminated:
                continue
            if trace.result is None or trace.result.stop.reason not in reasons:
                yield f"stuck run: {trace.run_id} is {trace.status}, {judge.last_words(trace)}"
            if trace.result:
                yield from (
                    f"{e} ({trace.run_id})" for e in ledger.untrue_in(trace.run_id, trace.result)
                )
