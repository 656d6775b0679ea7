"""The race's table, and Stepwell's figures against its targets."""

from collections.abc import Iterator

from benchmarks.race.prompt_cache import COST, EXTENDING, FOLLOWING
from benchmarks.race.task import Figures

STEPWELL = ("stepwell_default", "stepwell_inline")
TEMPORAL_PEERS = ("temporal_openai", "temporal_pydantic")
ALL_PEERS = (*TEMPORAL_PEERS, "langgraph_pg", "dbos_openai")
MORE_IS_BETTER = {"steps/s"}
COUNTS = {FOLLOWING, EXTENDING, "long run activities"}
RELEASE = ("stepwell_release",)
NOISE = 1.05
"""On a quiet machine, one contender's rounds differ by about this much."""
TARGETS = [
    ("stepwell_default", "steps/s", 1.5, TEMPORAL_PEERS),
    ("stepwell_inline", "steps/s", 2, TEMPORAL_PEERS),
    ("stepwell_default", "worker CPU ms/step", 0.5, TEMPORAL_PEERS),
    ("stepwell_default", "long run s", 1 / 3, TEMPORAL_PEERS),
    ("stepwell_default", "long run KB", 1 / 15, TEMPORAL_PEERS),
    ("stepwell_default", COST, 1.15, ALL_PEERS),
    ("stepwell_inline", COST, 1.15, ALL_PEERS),
    ("stepwell_default", "long run activities", 1, RELEASE),
    ("stepwell_default", "long run KB", 1.05, RELEASE),
    ("stepwell_default", "steps/s", 1 / NOISE, RELEASE),
    ("stepwell_default", "ms/step alone", NOISE, RELEASE),
    ("stepwell_default", "worker CPU ms/step", NOISE, RELEASE),
    ("stepwell_default", "long run s", NOISE, RELEASE),
]
"""Each as a multiple of whichever of its peers is best at that measure."""


def table(results: dict[str, Figures]) -> str:
    columns = list(dict.fromkeys(column for each in results.values() for column in each))
    rows = [["contender", *columns]]
    rows += [[name, *(cell(c, each.get(c)) for c in columns)] for name, each in results.items()]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.rjust, row, widths))} |" for row in rows)


def cell(column: str, value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:g}" if column in COUNTS else f"{value:,.1f}"


def against_targets(results: dict[str, Figures]) -> Iterator[tuple[str, bool]]:
    """A line for each target that was measured, and whether it is met."""
    yield from against_peers(results)
    yield from all_requests_extend(results)


def against_peers(results: dict[str, Figures]) -> Iterator[tuple[str, bool]]:
    for name, measure, target, peers in TARGETS:
        theirs = [results[peer][measure] for peer in peers if measure in results.get(peer, {})]
        if name in results and theirs:
            more = measure in MORE_IS_BETTER
            ratio = results[name][measure] / (max(theirs) if more else min(theirs))
            met = ratio >= target if more else ratio <= target
            whose = "the release's" if peers == RELEASE else "the best peer's"
            yield verdict(f"{name}, {measure}: {ratio:.3f} of {whose}, target {target:.3f}", met)


def all_requests_extend(results: dict[str, Figures]) -> Iterator[tuple[str, bool]]:
    for name in STEPWELL:
        if EXTENDING in results.get(name, {}):
            extending, following = results[name][EXTENDING], results[name][FOLLOWING]
            line = f"{name}, {EXTENDING}: {extending:g} of {following:g} requests, target all"
            yield verdict(line, extending == following)


def verdict(line: str, met: bool) -> tuple[str, bool]:
    return f"{line}: {'met' if met else 'MISSED'}", met
