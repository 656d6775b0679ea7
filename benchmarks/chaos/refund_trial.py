"""Puts the refund tickets through a rig, and judges them."""

import asyncio
from collections import Counter
from collections.abc import Iterator, Sequence

from benchmarks.chaos import judge, world
from benchmarks.chaos.faults import Faults
from benchmarks.chaos.interruptions import Operator
from benchmarks.chaos.people import People
from benchmarks.chaos.rig import Rig
from stepwell.client import Trace
from stepwell.schemas.events import Observed

AT_ONCE = 40
SECONDS_A_RUN = 240


class RefundTrial:
    def __init__(self, rig: Rig, faults: Faults, tickets: list[world.Ticket]) -> None:
        gateway = rig.serve(world.Gateway(rig.dice, rig.counts))
        operator = Operator(rig.client, gateway, rig.dice, rig.counts)
        self.people = People(rig.client, gateway, faults, operator, rig.dice, rig.counts)
        self.url, self._tickets = gateway.url, tickets

    async def put_through(self) -> None:
        slots, people = asyncio.Semaphore(AT_ONCE), self.people

        async def one(ticket: world.Ticket) -> None:
            async with slots:
                try:
                    await asyncio.wait_for(people.see_through(ticket), SECONDS_A_RUN)
                except TimeoutError:
                    people.given_up_on += [ticket.id, f"{ticket.id}-after"]

        await asyncio.gather(*map(one, self._tickets))

    def problems(self, traces: Sequence[Trace]) -> Iterator[str]:
        ledger, counts = self.people.gateway.ledger, self.people.counts
        yield from ledger.problems()
        for trace in traces:
            yield from (f"{trace.run_id}: {each}" for each in judge.wrong_with(trace, self.people))

        events = [event for trace in traces for event in trace.events]
        results = Counter(e.observation.status for e in events if isinstance(e, Observed))
        counts["call found its refund made"] = sum(event.type == "write_found" for event in events)
        counts["call denied"] = results["denied"]
        counts["run started with after"] = sum(bool(trace.after) for trace in traces)
        counts["run ended blocked"] = sum(trace.status == "blocked" for trace in traces)
        counts["refund paid"] = len(ledger.payments)
