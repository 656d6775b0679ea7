"""Finds the times of day in a text: 14:30, 2:30 PM, 14h30, 14.30 Uhr, 下午2点半."""

import re
from collections.abc import Iterator
from typing import NamedTuple

_EARLY, _LATE = "午前|上午|早上|凌晨", "午後|下午|晚上|傍晚"
_HALF = r" ?(?:[ap]\.?\ ?m\b\.?|de la (?:mañana|tarde|noche))"
_TIME = re.compile(
    rf"(?:(?P<before>{_EARLY}|{_LATE}) ?)?(?<![A-Za-z\d])(?<!\d[.,:])(?P<hour>[012]?\d)(?:"
    r":(?P<minute>[0-5]\d)(?::[0-5]\d(?:\.\d{1,9})?)?(?!\d)"
    r"(?:Z\b|(?<=:\d\d:\d\d)[+-]\d\d:?\d\d|(?<=\.\d{3})[+-]\d\d:\d\d|(?<=\.\d{6})[+-]\d\d:\d\d)?"
    rf"|(?:\.(?P<dotted>[0-5]\d))?(?= Uhr\b| o'clock|{_HALF})"
    r"|(?P<vague> ?h(?![a-z])| heures?\b| ?[点點])(?: ?(?P<after>[0-5]\d(?!\d)|半)分?)?"
    r"| ?[時时시](?![間间])(?: ?(?P<han>[0-5]?\d(?=[分분])|半)[分분]?)?"
    rf")(?P<half>{_HALF})?",
    re.IGNORECASE,
)


class WrittenTime(NamedTuple):
    start: int
    end: int
    minutes: tuple[int, ...]
    """Since midnight. 2:30 may be either of two."""
    doubtful: bool
    """It may as well be a number: 14h is also a duration, and 3点 three items."""


def times_in(text: str) -> Iterator[WrittenTime]:
    for match in _TIME.finditer(text):
        hour = int(match["hour"])
        written = match["minute"] or match["dotted"] or match["after"] or match["han"] or "0"
        minute = 30 if written == "半" else int(written)
        half = (match["before"] or match["half"] or "").strip().lower()
        if hour > 24:
            continue
        if half and hour <= 12:
            late = half.startswith("p") or half in _LATE or half.endswith(("tarde", "noche"))
            hours = [hour % 12 + 12 * late]
        elif 1 <= hour < 12 and not match["hour"].startswith("0") and match[0].count(":") < 2:
            hours = [hour, hour + 12]
        else:
            hours = [hour % 24]
        doubtful = bool(match["vague"]) and not (half or match["after"])
        yield WrittenTime(*match.span(), tuple(60 * each + minute for each in hours), doubtful)
