"""Finds the first difference between two runs, ignoring times, ids, keys and token counts."""

import json
import re
from collections.abc import Iterator
from itertools import zip_longest
from typing import Any, Literal

from stepwell.analysis.agents import specs_of
from stepwell.schemas import events as ev
from stepwell.schemas.base import Json, Wire
from stepwell.schemas.trace import Trace

_VOLATILE = re.compile(
    r"\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b"
    r"|\b\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d\.\d+(?:Z|[+-]\d\d:\d\d)?",
    re.IGNORECASE,
)
"""A UUID, or a timestamp. A time without a fraction of a second is likely to be data."""

_REVIEW_AND_WRITE_EVENTS = (ev.ReviewOpened, ev.ReviewClosed, ev.Edited, ev.WriteDoubted, ev.Acted)
"""Left out when a simulation is compared, since it asks no reviewer and makes no write."""


class Moment(Wire):
    """One thing that happened, in words that are the same in any run."""

    step: int
    seq: int
    kind: str
    text: str
    simulated: bool = False


class Difference(Wire):
    version: Literal[1] = 1
    a: str
    b: str
    same: bool
    """Nothing differs in what happened. `setup` may."""
    setup: list[str]
    """Which of the agent's and the request's settings differ."""
    from_step: int
    """Above 1 for a fork, which has no earlier steps of its own."""
    simulated: list[str]
    """Those of the two that are simulations. If any is, reviews and actions are not compared."""
    first_a: Moment | None = None
    """Where they part. One is absent if that run had nothing more."""
    first_b: Moment | None = None


def diff(a: Trace, b: Trace) -> Difference:
    """Compare two runs. Raises ValueError if either lacks its beginning."""
    for trace in (a, b):
        if trace.earlier_execution:
            raise ValueError(f"This history lacks the beginning of {trace.run_id}. Give its id.")
    simulations = [trace.simulation for trace in (a, b) if trace.simulation]
    start = max((each.from_step for each in simulations if not each.recording), default=0)
    ours, theirs = (
        [m for m in _moments(trace, bool(simulations)) if m.step >= start] for trace in (a, b)
    )
    pairs = zip_longest(ours, theirs)
    divergence = next(
        (pair for pair in pairs if _comparable(pair[0]) != _comparable(pair[1])), None
    )
    settings = _setup(a), _setup(b)
    return Difference(
        a=a.run_id,
        b=b.run_id,
        same=divergence is None,
        setup=[
            name
            for name in settings[0] | settings[1]
            if settings[0].get(name) != settings[1].get(name)
        ],
        from_step=start or 1,
        simulated=[trace.run_id for trace in (a, b) if trace.simulation],
        first_a=divergence[0] if divergence else None,
        first_b=divergence[1] if divergence else None,
    )


def _comparable(moment: Moment | None) -> tuple[str, str] | None:
    return (moment.kind, moment.text) if moment else None


def _setup(trace: Trace) -> Json:
    started = next((e for e in trace.events if isinstance(e, ev.Started)), None)
    if started is None:
        return {}
    spec = started.spec
    settings = {
        "agent": spec.name,
        "user": started.user,
        "instructions": spec.instructions,
        "model": {event.model for event in trace.events if isinstance(event, ev.Decided)},
        "budget": started.budget,
        "options": (spec.intake, spec.plan, spec.reflect, spec.hold_writes, spec.typed),
        "prompt version": spec.prompt_version,
    }
    later = {f"agent {each.name}": each for each in specs_of(trace.events)[1:]}
    return settings | {f"tool {tool.name}": tool for tool in spec.tools} | later


def _moments(trace: Trace, simulated: bool) -> Iterator[Moment]:
    own = {e.key for e in trace.events if isinstance(e, ev.WriteStarted | ev.Delegated)}
    ids = re.compile("|".join([*map(re.escape, own), _VOLATILE.pattern]), re.IGNORECASE)
    gated: set[str] = set()
    for event in trace.events:
        if simulated and isinstance(event, _REVIEW_AND_WRITE_EVENTS):
            continue
        if isinstance(event, ev.Gated):  # The first verdict is the policy's; later ones, people's.
            if event.call in gated:
                continue
            gated.add(event.call)
        is_simulated = (isinstance(event, ev.Observed) and _is_simulated(trace, event)) or (
            isinstance(event, ev.Acted) and event.action.simulated
        )
        for kind, text in _describe(event):
            text = ids.sub("…", text)
            yield Moment(
                step=event.step, seq=event.seq, kind=kind, text=text, simulated=is_simulated
            )
    if trace.result is None and trace.status not in ("running", "waiting"):
        count = len(trace.events)
        yield Moment(step=trace.usage.steps, seq=count, kind="ending", text=trace.status)


def _is_simulated(trace: Trace, event: ev.Observed) -> bool:
    return bool(trace.simulation and (event.observation.simulated or event.observation.replayed))


def _describe(event: ev.Event) -> Iterator[tuple[str, str]]:
    if isinstance(event, ev.Said):
        yield "user", event.text
    elif isinstance(event, ev.Decided):
        asked = [f"{call.tool} {_canonical(call.arguments)}" for call in event.calls]
        yield "decision", "; ".join(asked) or f"Answers: {event.text or ''}"
    elif isinstance(event, ev.Gated):
        yield "gate", f"{event.verdict} {event.tool}"
    elif isinstance(event, ev.GuardrailFired):
        fired = event.firing
        yield "guardrail", f"{fired.guardrail} on {fired.on}: {fired.effect}"
    elif isinstance(event, ev.Observed):
        seen = event.observation
        body = seen.text if isinstance(seen.data, str) else _canonical(seen.data)
        stored = f" (sha256 {seen.blob.digest})" if seen.blob else ""
        yield "observation", f"{seen.tool} {seen.status}: {body}{stored}"
    elif isinstance(event, ev.StateChanged):
        change = event.change
        fields = _without_sources(change.model_dump(exclude_none=True))
        yield "goal" if change.goal else "state", _canonical(fields)
    elif isinstance(event, ev.ReviewOpened):
        review = event.review
        yield "review", f"opened, {review.kind} {review.tool or review.subject}"
    elif isinstance(event, ev.ReviewClosed):
        yield "review", event.closure
    elif isinstance(event, ev.Edited):
        yield "edit", _canonical(event.arguments)
    elif isinstance(event, ev.WriteDoubted) and not event.retry:
        yield "write", f"{event.write.tool}, outcome unknown"
    elif isinstance(event, ev.Acted):
        action = event.action
        yield "action", f"{action.tool} {_canonical(action.arguments)}"
    elif isinstance(event, ev.Undone):
        yield "undo", f"{event.tool} was undone"
    elif isinstance(event, ev.NotUndone):
        yield "undo", f"not undone: {', '.join(event.writes)}"
    elif isinstance(event, ev.HandedOff):
        yield "handoff", f"from {event.previous} to {event.spec.name}"
    elif isinstance(event, ev.AnswerChecked) and event.problems:
        yield "check", " ".join(event.problems)
    elif isinstance(event, ev.Ended):
        result = event.result
        output = "" if result.output is None else _canonical(result.output)
        parts = (f"{result.status} ({result.stop.reason})", result.answer, output)
        yield "ending", " ".join(filter(None, parts))


def _canonical(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, sort_keys=True)


def _without_sources(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _without_sources(each) for name, each in value.items() if name != "source"}
    return [_without_sources(each) for each in value] if isinstance(value, list) else value
