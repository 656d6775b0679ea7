"""Compares a run with what a case expects."""

import re
from collections.abc import Iterator
from decimal import Decimal, InvalidOperation
from typing import Any

from stepwell.analysis.agents import specs_of
from stepwell.client.cases import OUTAGES, calls_of, reviews_of, verdicts_of
from stepwell.loop.rules.builtin_tools import BUILTIN_TOOLS
from stepwell.schemas import events as ev
from stepwell.schemas.base import clip, dumps
from stepwell.schemas.cases import AskedCall, Case, Expectation, ExpectedAnswer, ExpectedVerdict
from stepwell.schemas.result import Result
from stepwell.schemas.trace import Trace


def causes(case: Case, trace: Trace, *, ran_out: bool) -> Iterator[str]:
    """Where a run left its recording, which is what the unmet expectations usually follow from."""
    asked = {call.id: call for e in trace.events if isinstance(e, ev.Decided) for call in e.calls}
    recorded = [(each.observation.tool, each.asked) for each in case.recording.calls]
    for event in trace.events:
        if not (isinstance(event, ev.Gated) and event.verdict == "deny" and event.call in asked):
            continue
        if ExpectedVerdict(tool=event.tool, verdict="deny") in case.expect.verdicts:
            continue
        if (event.tool, arguments := asked[event.call].arguments) in recorded:
            yield (
                f"cause: the gate denied {event.tool}({clip(dumps(arguments), 200)}), which passed "
                f"in the recorded run: {dumps(event.reason)} `authorize` and policies are not "
                "recorded. They run with your deps, which need the data that they look up."
            )
            return
    failed = [e.problems for e in trace.events if isinstance(e, ev.AnswerChecked) and e.problems]
    if ran_out and failed:
        yield f"cause: the recorded answer was sent back: {clip(' '.join(failed[-1]), 600)}"


def unmet(
    expect: Expectation, trace: Trace, result: Result, *, ran_out: bool = False
) -> Iterator[str]:
    """With `ran_out`, the run stopped at the end of the recorded replies, and not for an outage."""
    stop = f"{result.status} ({result.stop.reason}) {result.stop.blocker or ''}".strip()
    if ran_out:
        stop = "a run that went on past the last recorded reply"
    if expect.status not in (None, result.status):
        yield f"status: expected {expect.status}, got {stop}"
    if expect.stop_reason not in (None, result.stop.reason):
        yield f"stop_reason: expected {expect.stop_reason}, got {stop}"
    elif expect.stop_reason is None and result.stop.reason in OUTAGES:
        yield (
            "the run went on past the last recorded reply"
            if ran_out
            else f"the run was cut short: {stop}"
        )
    calls = calls_of(trace)
    if expect.calls is not None and not _has(_plain(calls), _plain(expect.calls)):
        yield f"calls: expected {_shown(expect.calls)}, got {_shown(calls)}"
    yield from _forbidden(expect.never_calls, trace)
    verdicts = verdicts_of(trace)
    for wanted in expect.verdicts:
        if wanted not in verdicts:
            given = ", ".join(each.verdict for each in verdicts if each.tool == wanted.tool)
            yield f"verdicts: expected {wanted.verdict} on {wanted.tool}, got {given or 'none'}"
    if expect.reviews is not None and expect.reviews != reviews_of(trace):
        yield f"reviews: expected {expect.reviews}, got {reviews_of(trace)}"
    yield from _unmet_by_answer(expect.answer, result)


def _forbidden(names: list[str], trace: Trace) -> Iterator[str]:
    """A name that the model cannot ask for, such as a misspelt one, would never fail."""
    events = trace.events
    asked = {call.tool for e in events if isinstance(e, ev.Decided) for call in e.calls}
    known = {tool.name for spec in specs_of(events) for tool in spec.tools}
    for name in dict.fromkeys(names):
        if name in asked:
            yield f"never_calls: {name} was called"
        elif name not in known and name not in BUILTIN_TOOLS:
            yield f"never_calls: agent {trace.agent} has no tool named {name}"


def _unmet_by_answer(expect: ExpectedAnswer, result: Result) -> Iterator[str]:
    answer = result.answer or ""
    shown = dumps(clip(answer, 200))
    for text in expect.contains:
        if text.casefold() not in answer.casefold():
            yield f"answer: {dumps(text)} is not in {shown}"
    output = None if result.output is None else dumps(result.output)
    texts = list(filter(None, [answer, output, result.stop.blocker, result.stop.next]))
    for text in expect.lacks:
        if found := next((each for each in texts if text.casefold() in each.casefold()), None):
            yield f"answer: {dumps(text)} is in {dumps(clip(found, 200))}"
    if expect.matches and not re.search(expect.matches, answer):
        yield f"answer: {expect.matches} does not match {shown}"
    if expect.output is not None and not _has(result.output, expect.output):
        yield f"output: expected {dumps(expect.output)}, got {clip(dumps(result.output), 300)}"


def _has(got: Any, wanted: Any) -> bool:
    """An object may have more fields. An amount is the same whether a number or a text."""
    if isinstance(wanted, dict):
        return isinstance(got, dict) and all(
            k in got and _has(got[k], v) for k, v in wanted.items()
        )
    if isinstance(wanted, list):
        return isinstance(got, list) and len(got) == len(wanted) and all(map(_has, got, wanted))
    if isinstance(got, str) and isinstance(wanted, str):
        return got == wanted
    try:
        return Decimal(str(got)) == Decimal(str(wanted))
    except InvalidOperation:
        return got is wanted


def _plain(calls: list[AskedCall]) -> list[Any]:
    return [call.model_dump() for call in calls]


def _shown(calls: list[AskedCall]) -> str:
    return clip(", ".join(f"{call.tool}({dumps(call.arguments)})" for call in calls) or "none", 600)
