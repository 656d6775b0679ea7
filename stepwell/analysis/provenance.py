"""Diagnostic rules for runs in which nothing failed: they look for values that have no source."""

import math
import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import product

from stepwell.analysis.agents import specs_of
from stepwell.analysis.findings import Finding, Stage
from stepwell.checks import figures
from stepwell.checks.linear_text import first_places
from stepwell.schemas import events as ev
from stepwell.schemas.base import clip, dumps
from stepwell.schemas.calls import Observation
from stepwell.schemas.state import Fact
from stepwell.schemas.trace import Trace

MOST_OPERANDS = 60
"""With more figures than this, almost any number can be made from two of them."""

_FIGURE = re.compile(r"\d+(?:\.\d+)?")
_FEW_NAMES = 50
"""For so few, a search each is faster than one pass for all."""


def finding(
    stage: Stage, event: ev.Event, rule: str, text: str, recovered: bool = False
) -> Finding:
    text = clip(text, 500)
    return Finding(
        stage=stage, step=event.step, seq=event.seq, rule=rule, text=text, recovered=recovered
    )


def has_all_sources(trace: Trace) -> bool:
    """Does the trace hold every text that the model could take a value from?"""
    excerpts = (isinstance(e, ev.Observed) and e.observation.blob for e in trace.events)
    return not trace.earlier_execution and not any(excerpts)


def sources(events: Sequence[ev.Event | ev.Entry]) -> Iterator[str]:
    """What the user, the agent's author, tools and reviewers said. Not the model."""
    for event in events:
        if isinstance(event, ev.Started | ev.HandedOff):
            yield event.spec.instructions
            yield event.user.model_dump_json() if isinstance(event, ev.Started) else ""
            yield from (f"{t.description} {dumps(t.parameters)}" for t in event.spec.tools)
        elif isinstance(event, ev.Inherited):
            yield from (event.conclusions, event.state.model_dump_json())
            yield from sources(event.entries)
        elif isinstance(event, ev.Said):
            yield event.text
        elif isinstance(event, ev.Observed) and event.observation.status != "invalid":
            seen = event.observation
            yield from (seen.text, seen.note or "")
            yield dumps(seen.arguments) if seen.status == "ok" else ""
        elif isinstance(event, ev.StateChanged):
            yield from (f"{fact.key} {fact.value}" for fact in event.change.facts or ())


def invented(trace: Trace, text: str, before: ev.Event) -> list[str]:
    """The identifiers in the text that nobody had given the model by then."""
    named = figures.identifiers(text)
    if not named or not has_all_sources(trace):
        return []
    known = "\n".join(sources([e for e in trace.events if e.seq < before.seq])).casefold()
    known = known.replace("_", " ")
    if len(named) <= _FEW_NAMES:
        new = {name for name in named if name not in known}
    else:
        new = named - first_places(named, known).keys()
    places = first_places(new, (letter.casefold() for letter in text))
    return sorted(text[at : at + len(name)] for name, at in places.items())


def goal(trace: Trace) -> Iterator[Finding]:
    for event in trace.events:
        read = event.change.goal if isinstance(event, ev.StateChanged) else None
        if read and read.kind and (names := invented(trace, read.text, event)):
            text = f"The goal names {', '.join(names)}, which the user did not: {read.text}"
            yield finding("goal", event, "invented_goal", text)


def unused_tools(trace: Trace) -> Iterator[Finding]:
    """Finds a run that answered or gave up without trying the tool that settles what was missing."""
    specs = specs_of(trace.events)
    replies = [event for event in trace.events if isinstance(event, ev.Decided)]
    if not (specs and replies and trace.result):
        return
    if trace.result.stop.reason not in ("answered", "gave_up"):
        return
    tried = {call.tool for reply in replies for call in reply.calls}
    reads = [tool for tool in specs[-1].tools if tool.risk == "read"]
    for item in trace.state.missing:
        able = {t.name for t in reads if item.casefold() in map(str.casefold, t.settles)}
        if able and not able & tried:
            text = f"It finished without {item}, and never called {' or '.join(sorted(able))}."
            yield finding("tool choice", replies[-1], "unused_tool", text)


def facts(trace: Trace) -> Iterator[Finding]:
    seen: dict[str, Observation] = {}
    held: dict[str, Fact] = {}
    for event in trace.events:
        if isinstance(event, ev.Observed):
            seen[event.observation.id] = event.observation
        elif isinstance(event, ev.Acted):
            held.clear()  # A write may rightly change any of them.
        elif isinstance(event, ev.StateChanged):
            for fact in event.change.facts or ():
                if source := seen.get(fact.source):
                    yield from _contradicted(event, fact, source)
                    if old := held.get(fact.key):
                        yield from _overwritten(event, fact, old, source, seen[old.source])
                    held[fact.key] = fact


def _contradicted(event: ev.Event, fact: Fact, source: Observation) -> Iterator[Finding]:
    name = re.split(r"[.:/]", fact.key)[-1]
    value = source.data.get(name) if isinstance(source.data, dict) else None
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        return
    stated, given = fact.value.casefold(), str(value).casefold()
    values = [
        set(map(figures.value_of, _FIGURE.findall(t.replace(",", "")))) for t in (stated, given)
    ]
    if values[0] & values[1] or (not any(values) and (stated in given or given in stated)):
        return
    text = f"The state has {fact.key} = {fact.value}, but {source.id} gave {name} = {value}."
    yield finding("state update", event, "contradicted_fact", text)


def _overwritten(
    event: ev.Event, fact: Fact, old: Fact, source: Observation, earlier: Observation
) -> Iterator[Finding]:
    """Finds one fact key that was used for two resources."""
    then, now = (figures.identifiers(dumps(each.arguments)) for each in (earlier, source))
    if old.tool == fact.tool and old.value != fact.value and then and now and not then & now:
        text = (
            f"{fact.key} = {old.value}, about {', '.join(sorted(then))}, was replaced by "
            f"{fact.value}, about {', '.join(sorted(now))}. Put the id in the fact's key."
        )
        yield finding("state update", event, "overwritten_fact", text)


def answer(trace: Trace) -> Iterator[Finding]:
    drafts = [event for event in trace.events if isinstance(event, ev.Drafted)]
    if not (drafts and trace.result and trace.result.answer and has_all_sources(trace)):
        return
    known = list(sources(trace.events))
    inputs = [e.observation.text for e in trace.events if isinstance(e, ev.Observed)]
    if not inputs:
        return  # With no tool's result to rest on, the answer is the model's own knowledge.
    inputs += [event.text for event in trace.events if isinstance(event, ev.Said)]
    unsourced = figures.ungrounded(trace.result.answer, known)
    operands = set(map(float, _FIGURE.findall(" ".join(inputs))))
    results = (
        _arithmetic_results(operands) if unsourced and len(operands) <= MOST_OPERANDS else None
    )
    if unsourced := [item for item in unsourced if not _is_derived(item, results)]:
        text = f"The answer has {', '.join(unsourced[:10])}, which no tool or person gave."
        yield finding("final answer", drafts[-1], "ungrounded_answer", text)


def _arithmetic_results(operands: set[float]) -> list[float]:
    """The operands, and all that one step of arithmetic makes of them, in order."""
    made = [*operands]
    for a, b in product(operands, repeat=2):
        made += [a + b, a - b, a * b, *((a / b, 100 * a / b, abs(100 * (a - b) / b)) if b else ())]
    return sorted(filter(math.isfinite, made))


def _is_derived(item: str, results: list[float] | None) -> bool:
    """Is it a small count, or one of the results? None stands for too many to tell."""
    if not _FIGURE.fullmatch(item := item.replace(",", "")):
        return False
    value, slack = float(item), 0.51 / 10 ** min(len(item.partition(".")[2]), 12)
    if (value <= 10 and value.is_integer()) or results is None:
        return True
    at = bisect_left(results, value)
    return any(abs(value - each) <= slack for each in results[max(at - 1, 0) : at + 1])
