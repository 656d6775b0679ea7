"""The floor for a tool that is a local activity."""

from functools import partial

from benchmarks.race.contenders._floor import floor

start = partial(floor, local_tool=True)
