"""When a schedule fires, checked and put in Temporal's terms."""

from datetime import UTC, datetime, timedelta

from temporalio.client import (
    ScheduleIntervalSpec,
    ScheduleOverlapPolicy,
    SchedulePolicy,
    ScheduleSpec,
)

from stepwell.prompts.v2.clock import zone_named
from stepwell.schemas.base import TEN_YEARS, clip, to_seconds

CATCH_UP = timedelta(hours=1)
"""Temporal's default is a year, which would start all the firings of an outage at once."""
LEAST_CATCH_UP = timedelta(seconds=10)
"""Temporal raises a shorter one to this."""
CRON_CHARACTERS = 200
"""Temporal's limit on a comment."""
SHORTHANDS = ("@hourly", "@daily", "@weekly", "@monthly", "@yearly")


def spec_of(
    every: float | timedelta | None, cron: str | None, timezone: str | None, users_zone: str | None
) -> ScheduleSpec:
    """Raises ValueError. The values in a cron's fields are left for Temporal to judge."""
    if every is not None and cron is None:
        if timezone is not None:
            raise ValueError("timezone: goes with cron, since an interval is the same in any zone")
        return _interval(_duration("every", every, timedelta(seconds=1)))
    if cron is not None and every is None:
        return _calendar(cron, timezone or users_zone or "UTC")
    raise ValueError("Give either every or cron.")


def policy_of(spec: ScheduleSpec, catch_up: float | timedelta | None) -> SchedulePolicy:
    if catch_up is None:
        window = max(min([CATCH_UP, *(each.every for each in spec.intervals)]), LEAST_CATCH_UP)
    else:
        window = _duration("catch_up", catch_up, LEAST_CATCH_UP)
    # By default Temporal skips a firing while the last one is open, and a review can take days.
    return SchedulePolicy(overlap=ScheduleOverlapPolicy.ALLOW_ALL, catchup_window=window)


def _interval(every: timedelta) -> ScheduleSpec:
    """Temporal counts from 1970, so without an offset every weekly run would be on Thursday."""
    first = datetime.now(UTC).replace(microsecond=0) + every
    offset = timedelta(seconds=first.timestamp()) % every
    return ScheduleSpec(intervals=[ScheduleIntervalSpec(every, offset)], start_at=first)


def _calendar(cron: str, zone: str) -> ScheduleSpec:
    fields = cron.split() if isinstance(cron, str) else []
    line = " ".join(fields)
    # Temporal also takes a year, seconds, a zone and a comment, which nobody expects of cron.
    usual = len(fields) == 5 and line.isascii() and not set(line) & set("#=@")
    if not (usual or line in SHORTHANDS) or len(line) > CRON_CHARACTERS:
        raise ValueError(
            f"cron: {clip(repr(cron), 60)} is not five fields (minute, hour, day, month, weekday), "
            f"such as '0 9 * * MON-FRI', nor one of {', '.join(SHORTHANDS)}"
        )
    try:
        zone_named(zone)
    except ValueError as error:
        raise ValueError(str(error).removeprefix("user.")) from None
    # Temporal keeps only the parsed fields and the comment, so the comment repeats the line.
    return ScheduleSpec(cron_expressions=[f"{line} # {line}"], time_zone_name=zone)


def _duration(name: str, value: object, least: timedelta) -> timedelta:
    seconds, lowest = to_seconds(value), least.total_seconds()
    is_number = isinstance(seconds, int | float) and not isinstance(seconds, bool)
    if not (is_number and lowest <= seconds <= TEN_YEARS and seconds % 1 == 0):
        raise ValueError(
            f"{name}: must be whole seconds or a timedelta, from {lowest:g} s to ten years"
        )
    return timedelta(seconds=seconds)
