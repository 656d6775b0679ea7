"""The agents that a run has pinned: the one it began as, and each that it was handed to."""

from collections.abc import Iterable

from stepwell.schemas import events as ev
from stepwell.schemas.spec import AgentSpec


def specs_of(events: Iterable[ev.Event]) -> list[AgentSpec]:
    return [event.spec for event in events if isinstance(event, ev.Started | ev.HandedOff)]


def spec_at(events: Iterable[ev.Event], seq: int) -> AgentSpec | None:
    """The agent that had the run at this event. None if these events do not say."""
    return next(reversed(specs_of(event for event in events if event.seq <= seq)), None)
