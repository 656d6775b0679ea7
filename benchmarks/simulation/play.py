"""Plays one seed: a run on its own, several that compete, or the fulfilment of orders."""

import asyncio
import logging
from collections.abc import Coroutine
from random import Random
from random import seed as seed_jitter
from typing import Any, get_args

from benchmarks.simulation import promises
from benchmarks.simulation.agents import CLERK, RandomModel
from benchmarks.simulation.competing import agents as shop_agents
from benchmarks.simulation.competing.day import Day
from benchmarks.simulation.fulfilment import agents as order_agents
from benchmarks.simulation.fulfilment.week import Week
from benchmarks.simulation.gateway import Gateway
from benchmarks.simulation.people import CUSTOMER, People
from benchmarks.simulation.promises import Played
from benchmarks.simulation.virtual_time import HOUR, MONTH, VirtualTimeLoop
from benchmarks.simulation.worker import FaultyWorker, prepared
from stepwell.activities.runtime import ServedAgent


def play(seed: int, *, guarded: bool = True) -> Played:
    kind = kind_of(seed)
    if kind == "fulfilment run":
        return play_fulfilment(seed, atomic=guarded)
    return play_competing(seed, guarded=guarded) if kind == "competing run" else play_alone(seed)


def kind_of(seed: int) -> str:
    return ("run on its own", "competing run", "fulfilment run", "competing run")[seed % 4]


def play_alone(seed: int) -> Played:
    return _in_virtual_time(seed, _alone(seed, prepared(CLERK)))


def play_competing(seed: int, *, guarded: bool = True) -> Played:
    """Unless `guarded`, the tools have no key, lock, limit or snapshot."""
    agents = prepared(shop_agents.clerk(guarded))

    async def day() -> Played:
        return await Day(agents, Random(seed)).play()

    return _in_virtual_time(seed, day())


def play_fulfilment(seed: int, *, atomic: bool = True) -> Played:
    """Unless `atomic`, the writes are in no group."""
    random = Random(seed)
    keyed, undos = random.random() < 0.4, random.choice(get_args(order_agents.Undos))
    idempotent = random.random() < 0.3
    agents = prepared(order_agents.clerk(keyed, idempotent, undos, atomic))

    async def week() -> Played:
        return await Week(agents, random, keyed=keyed, idempotent=idempotent).play()

    return _in_virtual_time(seed, week())


def _in_virtual_time(seed: int, playing: Coroutine[Any, Any, Played]) -> Played:
    seed_jitter(seed)  # Stepwell draws its jitter from the module's own generator.
    logging.disable()  # Tools fail on purpose.
    try:
        with asyncio.Runner(loop_factory=VirtualTimeLoop) as runner:
            return runner.run(playing)
    except Exception as error:
        return Played([f"crashed: {error!r}"])
    finally:
        logging.disable(logging.NOTSET)


async def _alone(seed: int, agents: dict[str, ServedAgent]) -> Played:
    gateway = Gateway(Random(seed))
    history_events = gateway.random.choice([12, 40, 4000, 4000])
    worker = FaultyWorker(agents, RandomModel, gateway, gateway.random, history_events)
    run = await worker.start(f"seed-{seed}", "Go.", CUSTOMER)
    try:
        async with asyncio.timeout(MONTH):
            await People(run, gateway, worker.service.clock.now).attend()
            result = await run.result()
        await asyncio.sleep(HOUR)  # For writes that outlive the run.
        trace = await run.trace()
        return Played(list(promises.broken(gateway, result, trace, worker.store.commits)), [trace])
    except TimeoutError:
        return Played(["never ended"], [await run.trace()])
    finally:
        await worker.close()
