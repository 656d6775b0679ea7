"""Sets two workers to the refunds, the fulfilments or both, breaks things, and gathers the verdicts."""

import asyncio
import math
import random
from collections import Counter
from functools import partial
from typing import Any

from benchmarks.chaos import judge, world
from benchmarks.chaos.faults import Faults
from benchmarks.chaos.fulfilment import model as fulfilment_model
from benchmarks.chaos.fulfilment import trial as fulfilment_trial
from benchmarks.chaos.refund_trial import RefundTrial
from benchmarks.chaos.rig import Rig, rigged
from benchmarks.ledger import stuck_in
from stepwell import Agent
from stepwell.examples.fulfilment import agent as example
from stepwell.schemas.reservations import RECOVERY_PREFIX
from stepwell.testing import ModelRequest, ScriptedModel
from stepwell.testing.harness import pointed_at
from stepwell.testing.scripted import Reply
from tests.processes import WorkerProcess

RUNS_AN_ORDER = 5


async def trial(
    runs: int,
    seed: int,
    *,
    orders: int | None = None,
    fulfilments: int = 0,
    protected: bool = True,
    guarded: bool = True,
    atomic: bool = True,
    faults: bool = True,
) -> tuple[list[str], Counter[str]]:
    """What went wrong, and how often each fault was injected. The two agents explain the flags.

    `runs` and `orders` are the refunds'.
    """
    chance, workers = random.Random(seed), list[WorkerProcess]()
    tickets = world.tickets(runs, orders or math.ceil(runs / RUNS_AN_ORDER), chance)
    async with rigged(seed) as rig:
        injector = Faults(workers, rig.temporal, rig.postgres, rig.counts)
        refunds = RefundTrial(rig, injector, tickets)
        shop = fulfilment_trial.FulfilmentTrial(rig, injector, fulfilments)
        model = rig.stack.enter_context(ScriptedModel(partial(_reply, rig)))
        arguments = {
            "model": model.url,
            "refunds": {"gateway": refunds.url, "protected": protected, "guarded": guarded},
            "fulfilment": {"shop": shop.url, "atomic": atomic},
        }
        options = {"heartbeat_timeout": 5, "sweep_interval": 5, "model": model}
        for _ in range(2):
            worker = WorkerProcess(rig.client, f"{__name__}:agents", arguments=arguments, **options)
            workers.append(rig.stack.enter_context(worker))

        async with asyncio.TaskGroup() as tasks:
            people = [refunds.people] * bool(runs) + [shop.staff] * bool(fulfilments)
            inboxes = [tasks.create_task(each.watch_the_inbox()) for each in people]
            done = asyncio.Event()
            injecting = tasks.create_task(injector.inject(chance, done)) if faults else None
            await asyncio.gather(refunds.put_through(), shop.put_through())
            done.set()
            if injecting:
                await injecting
            await shop.last_webhooks()
            await rig.let_recovery_finish([example.name] * atomic)
            for inbox in inboxes:
                inbox.cancel()

        traces = await rig.traces()
        problems = await stuck_in(rig.store.database)
        problems += refunds.problems([each for each in traces if each.agent != example.name])
        problems += shop.problems([each for each in traces if each.agent == example.name])
        problems += [f"{id}: store differs" for id in await judge.stale_in(rig.store, traces)]
        problems += await judge.not_replaying(rig.client, [each.run_id for each in traces])
        rig.counts["recovery run"] = sum(t.run_id.startswith(RECOVERY_PREFIX) for t in traces)
        return problems, +rig.counts


def _reply(rig: Rig, request: ModelRequest) -> Reply:
    fulfils = str(example.instructions) in request.messages[0]["content"]
    return (fulfilment_model.reply if fulfils else world.reply)(request, rig.dice, rig.counts)


def agents(model: str, refunds: dict[str, Any], fulfilment: dict[str, Any]) -> Agent:
    """A `WorkerProcess` is given one agent, and also serves those that it can hand off to."""
    both = [world.agent(**refunds), fulfilment_trial.agent(**fulfilment)]
    return Agent(name="desk", instructions="Unused.", handoffs=[pointed_at(a, model) for a in both])
