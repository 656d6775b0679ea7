"""What ten times the input, the tools or the parallel calls costs."""

import time
from dataclasses import replace
from typing import NamedTuple

from benchmarks.histories import history_sizes
from benchmarks.scale.rig import Rig, rigged
from benchmarks.scale.world import Errand

USUAL = Errand(steps=3, calls=6, input_bytes=25_000)
"""Ten times this is just within the limits on an input and on a reply's calls."""
USUAL_TOOLS = 20
REPEATS = 5
MOST = 11
"""About ten times."""


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    history_kb: float


async def _cost(rig: Rig, errand: Errand) -> Cost:
    began, cpu = time.monotonic(), rig.cpu_seconds()
    for _ in range(REPEATS):
        run = await rig.complete(errand)
    seconds, cpu = time.monotonic() - began, rig.cpu_seconds() - cpu
    stored = sum(await history_sizes(rig.client.temporal, run.id))
    return Cost(seconds / REPEATS, cpu / REPEATS, stored / 1000)


async def measure() -> bool:
    more_input = replace(USUAL, input_bytes=10 * USUAL.input_bytes)
    more_calls = replace(USUAL, calls=10 * USUAL.calls)
    async with rigged(tools=USUAL_TOOLS) as rig:
        usual = await _cost(rig, USUAL)
        costs = {"input": await _cost(rig, more_input), "calls": await _cost(rig, more_calls)}
    async with rigged(tools=10 * USUAL_TOOLS) as rig:
        costs["tools"] = await _cost(rig, USUAL)
        costs["all three"] = await _cost(rig, replace(more_input, calls=more_calls.calls))
    print("The usual run: {:.2f} s, {:.2f} s of worker CPU, {:.0f} KB of history".format(*usual))
    worst = 0.0
    for name, cost in costs.items():
        times = [large / small for large, small in zip(cost, usual, strict=True)]
        print(
            "Ten times {}: {:.1f} times the time, {:.1f} the CPU, {:.1f} the history".format(
                name, *times
            )
        )
        worst = max(worst, *times)
    return worst <= MOST
