"""Adds up the time that a run spent on models, tools and retries."""

from collections.abc import Sequence
from datetime import datetime

from stepwell.schemas import events as ev
from stepwell.schemas.trace import TimeSpent


def time_spent(events: Sequence[ev.Event]) -> TimeSpent:
    model = tools = retrying = 0.0
    retries = 0
    writes = {event.call for event in events if isinstance(event, ev.WriteStarted)}
    for event in events:
        if isinstance(event, ev.Decided | ev.Consulted | ev.Observed) and (took := event.timing):
            if isinstance(event, ev.Observed):
                tools += took.ms / 1000
                if event.observation.id in writes:
                    continue  # Each of its attempts is an event, and is counted from that.
            else:
                model += took.ms / 1000
            retries += (took.attempts or 1) - 1
            retrying += (took.retry_ms or 0) / 1000
    lost = [*_failed_models(events), *_repeated_writes(events)]
    return TimeSpent(
        model_seconds=round(model, 3),
        tool_seconds=round(tools, 3),
        retry_seconds=round(retrying + sum(lost), 3),
        retries=retries + len(lost),
    )


def _failed_models(events: Sequence[ev.Event]) -> list[float]:
    """The seconds lost to each model that never answered: the gap between the events around it."""
    lost, since = [], None
    for event in events:
        if isinstance(event, ev.Consulted) and event.error and not event.retried and since:
            lost.append((event.at - since).total_seconds())
        if not isinstance(event, ev.MessageQueued | ev.SignalRefused | ev.DecisionJudged):
            since = event.at
    return lost


def _repeated_writes(events: Sequence[ev.Event]) -> list[float]:
    """The seconds from each write attempt to the next, or to a wait for a review or a callback."""
    began: dict[str, datetime] = {}
    paused: dict[str | None, datetime] = {}
    lost = []
    for event in events:
        if isinstance(event, ev.ReviewOpened):
            paused.setdefault(event.review.call, event.at)
        elif isinstance(event, ev.CallPending):
            paused.setdefault(event.pending.call, event.at)
        elif isinstance(event, ev.WriteStarted):
            until = paused.pop(event.call, event.at)
            if event.call in began:
                lost.append((until - began[event.call]).total_seconds())
            began[event.call] = event.at
    return lost
