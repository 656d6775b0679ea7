"""The floor for a tool that is an ordinary activity."""

from functools import partial

from benchmarks.race.contenders._floor import floor

start = partial(floor, local_tool=False)
