"""The first release, as it comes. The race starts this lane in a folder that holds its code."""

from functools import partial
from pathlib import Path

import stepwell
from benchmarks.race.contenders import _stepwell

if Path(stepwell.__file__).is_relative_to(Path(__file__).parents[3]):
    raise RuntimeError("This is today's Stepwell, and not the release.")

start = partial(_stepwell.stepwell, inline=False)
