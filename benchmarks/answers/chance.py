"""Changes one figure at a time in turns that pass, and counts the changes that pass too."""

import random
import re
from collections import Counter
from collections.abc import Iterator

from benchmarks.answers.turns import Turn, share

EACH_KIND = 3
"""Figures changed in a turn."""

# Its own patterns, so that a figure which the check overlooks is changed too.
FIGURES = {
    "amounts": re.compile(r"(?<=\$)\d+(?:,\d{3})*"),
    "dates": re.compile(r"(?:(?<=May )|(?<=\d{4}-\d\d-))\d\d?(?!\d)"),
    "times": re.compile(r"(?<![\d:])\d\d?(?=:\d\d)"),
    "identifiers": re.compile(r"(?<=[A-Z]{3})\d{3}\b|(?<=_)\d{4,}|(?<=ending in )\d{4}"),
    "other numbers": re.compile(r"(?<=[a-z:] )\d{1,3}(?= [a-z]|\n)(?<!May \d\d)"),
}


def changed(kind: str, digits: str, chooser: random.Random) -> str:
    """A near miss, which is likelier to pass than a number at random."""
    value = int(digits.replace(",", ""))
    if kind == "dates":
        choices = [day for day in range(value - 7, value + 8) if 1 <= day <= 31]
    elif kind == "times":
        choices = list(range(1, 13) if value <= 12 else range(13, 24))
    else:
        reach = max(value // 5, 3)
        choices = [chooser.randint(max(value - reach, 1), value + reach) for _ in range(20)]
    new = chooser.choice([each for each in choices if each != value])
    return f"{new:,}" if "," in digits else str(new).zfill(len(digits) if digits[0] == "0" else 0)


def report(turns: list[Turn]) -> Iterator[str]:
    chooser = random.Random(0)
    tried, passed, worked_out = Counter[str](), Counter[str](), Counter[str]()
    for turn in (turn for turn in turns if not turn.loose):
        given = "\n".join([turn.instructions, *turn.given])
        for kind, pattern in FIGURES.items():
            places = list(pattern.finditer(turn.answer))
            for place in chooser.sample(places, min(len(places), EACH_KIND)):
                new = changed(kind, place[0], chooser)
                answer = turn.answer[: place.start()] + new + turn.answer[place.end() :]
                tried[kind] += 1
                if not turn.loose_in(answer):
                    passed[kind] += 1
                    occurs = re.search(rf"(?<!\d)0?{new.replace(',', ',?')}(?!\d)", given)
                    worked_out[kind] += kind == "amounts" and not occurs
    yield f"Changed figures that pass: {share(passed.total(), tried.total())}"
    for kind in FIGURES:
        yield f"  {kind}: {share(passed[kind], tried[kind])}"
    yield f"  amounts that no source has: {share(worked_out.total(), tried['amounts'])}"
