"""The race's table, and Stepwell's figures against its targets."""

from collections.abc import Iterator

from benchmarks.race.lane import Figures

PEERS = ("temporal_openai", "temporal_pydantic")
MORE_IS_BETTER = {"steps/s"}
TARGETS = [
    ("stepwell_default", "steps/s", 1.25),
    ("stepwell_inline", "steps/s", 2),
    ("stepwell_default", "worker CPU ms/step", 0.55),
    ("stepwell_default", "long run s", 1 / 3),
    ("stepwell_default", "long run KB", 1 / 15),
]
"""Each as a multiple of whichever peer is better at that measure."""


def table(results: dict[str, Figures]) -> str:
    columns = list(next(iter(results.values())))
    rows = [["contender", *columns]]
    rows += [[name, *(f"{each[c]:,.1f}" for c in columns)] for name, each in results.items()]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.rjust, row, widths))} |" for row in rows)


def against_targets(results: dict[str, Figures]) -> Iterator[tuple[str, bool]]:
    """A line for each target that was measured, and whether it is met."""
    for name, measure, target in TARGETS:
        theirs = [results[peer][measure] for peer in PEERS if measure in results.get(peer, {})]
        if name in results and theirs:
            more = measure in MORE_IS_BETTER
            ratio = results[name][measure] / (max(theirs) if more else min(theirs))
            met = ratio >= target if more else ratio <= target
            verdict = "met" if met else "MISSED"
            yield f"{name}, {measure}: {ratio:.3f} times, target {target:.3f}: {verdict}", met
