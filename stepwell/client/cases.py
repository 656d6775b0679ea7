"""Builds a test case from a trace, and reads and writes case files."""

import importlib.util
import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from stepwell.analysis.recordings import recording_of
from stepwell.loop.rules.builtin_tools import BUILTIN_TOOLS
from stepwell.masking import DEFAULT_KINDS, Kind, Masker
from stepwell.masking.findings import SensitiveSpan
from stepwell.schemas import events as ev
from stepwell.schemas import limits
from stepwell.schemas.base import Json, clip, explain, loads
from stepwell.schemas.cases import AskedCall, Case, Expectation, ExpectedVerdict, RecordedReply
from stepwell.schemas.trace import Trace
from stepwell.text_files import read_text

OUTAGES = ("model_unavailable", "store_unavailable")
"""A run that stops for one of these says nothing about its agent."""

_BRACE_OR_STRING = re.compile(r'[{}]|("(?:[^"\\]++|\\.)*+")(\s*+:)?')


def calls_of(trace: Trace) -> list[AskedCall]:
    """The calls that the model made to its agent's own tools, and its handoffs without their words."""
    calls, spec = list[AskedCall](), None
    for event in trace.events:
        if isinstance(event, ev.Started | ev.HandedOff):
            spec = event.spec
        for call in event.calls if isinstance(event, ev.Decided) else ():
            tool = spec.tool(call.tool) if spec else None
            if tool and tool.handoff:
                calls.append(AskedCall(tool=call.tool, arguments={}))
            elif call.tool not in BUILTIN_TOOLS and not (tool and tool.risk == "control"):
                calls.append(AskedCall(tool=call.tool, arguments=call.arguments))
    return calls


def verdicts_of(trace: Trace) -> list[ExpectedVerdict]:
    """The gate's first verdict on each call. A second follows only where a write really runs."""
    first: dict[str, ev.Gated] = {}
    for event in trace.events:
        if isinstance(event, ev.Gated):
            first.setdefault(event.call, event)
    return [ExpectedVerdict(tool=gated.tool, verdict=gated.verdict) for gated in first.values()]


def reviews_of(trace: Trace) -> list[str]:
    return [each.tool for each in verdicts_of(trace) if each.verdict == "review"]


def case_of(trace: Trace, name: str | None = None) -> Case:
    """A masked case that expects what the run did. Raises ValueError if the run cannot be one."""
    events = trace.events
    words = next((e.text for e in events if isinstance(e, ev.Said) and not e.message_id), None)
    if trace.result is None or not isinstance(events[0], ev.Started):
        raise ValueError(
            f"Run {trace.run_id} is {trace.status}. Only one with a result makes a case."
        )
    if words is None:
        raise ValueError(
            f"Run {trace.run_id} has no input of its own: it is a fork, or was blocked, "
            "or it resumes or undoes another."
        )
    if any(isinstance(event, ev.Inherited) and event.carried for event in events):
        raise ValueError(
            f"The turns before run {trace.run_id} are in the store, which could not be read. "
            "Set STEPWELL_DATABASE_URL to the workers' database."
        )
    verdicts = verdicts_of(trace)
    case = Case(
        version=1,
        name=name or trace.run_id[:256],
        agent=events[0].spec.name,
        user=events[0].user,
        input=words,
        expect=Expectation(
            status=trace.result.status,
            stop_reason=reason if (reason := trace.result.stop.reason) in OUTAGES else None,
            calls=calls_of(trace),
            verdicts=[each for n, each in enumerate(verdicts) if each not in verdicts[:n]],
            reviews=reviews_of(trace),
        ),
        intake=_intake(trace),
        replies=[_reply(event) for event in events if isinstance(event, ev.Decided)],
        reflections=[
            e.problems for e in events if isinstance(e, ev.AnswerChecked) and e.by == "reflection"
        ],
        recording=recording_of(events),
    )
    return _masked(case)


def _reply(event: ev.Decided) -> RecordedReply:
    calls = [AskedCall(tool=call.tool, arguments=call.arguments) for call in event.calls]
    return RecordedReply(text=event.text, calls=calls)


def _intake(trace: Trace) -> Json | None:
    change = next(
        (e.change for e in trace.events if isinstance(e, ev.StateChanged) and e.change.goal), None
    )
    if change is None or change.goal is None or change.goal.kind is None:
        return None
    goal = {"goal": change.goal.text, "kind": change.goal.kind, "criteria": change.goal.criteria}
    risks = [flag.text for flag in change.flags or ()]
    return goal | {"claims": change.claims or [], "missing": change.missing or [], "risks": risks}


class _LearningMasker(Masker):
    """Remembers the values that it recognised by their label, and then masks them without it too."""

    def __init__(self, kinds: list[Kind]) -> None:
        super().__init__(kinds)
        self._known: dict[str, SensitiveSpan] = {}

    def _find(self, text: str, label: str) -> list[SensitiveSpan]:
        findings = super()._find(text, label)
        for finding in findings:
            value = text[finding.start : finding.end]
            if len(value) >= 7 and re.search(r"\d", value):  # Not a word that means other things.
                self._known[value] = finding
        for value in [value for value in self._known if value in text]:
            alone = rf"(?<![0-9]){re.escape(value)}(?![0-9])"
            findings += [
                self._known[value]._replace(start=match.start(), end=match.end())
                for match in re.finditer(alone, text)
            ]
        return sorted(findings)


def _masked(case: Case) -> Case:
    """A case gets committed, so emails and phones go too. The gate needs the user's id and tenant."""
    kinds: list[Kind] = [*DEFAULT_KINDS, "email"]
    kinds += ["phone"] if importlib.util.find_spec("phonenumbers") else []
    masker, body, recording = _LearningMasker(kinds), case.model_dump(mode="json"), case.recording
    facts = [fact for call in recording.calls if call.change for fact in call.change.facts or ()]
    facts += recording.inherited.state.facts if recording.inherited else []
    masker.data([body, *(f"{fact.key}: {fact.value}" for fact in facts)])  # Only to learn.
    masked = Case.model_validate(masker.data(body)[0])
    masked.user.id, masked.user.tenant = case.user.id, case.user.tenant
    for call in masked.recording.calls:
        call.observation.blob = None  # The store that has the whole text does not go along.
        for action in call.actions:
            action.approved_by = []
    return masked


def dumped(case: Case) -> str:
    return case.model_dump_json(indent=2, exclude_none=True) + "\n"


def load(path: Path) -> Case:
    """Read a case file. Raises ValueError, naming the file and what is wrong in it."""
    if path.stat().st_size > limits.RESULT_BYTES:
        raise ValueError(f"{path} is over the limit of {limits.RESULT_BYTES // limits.MB} MB.")
    try:
        body = _parsed(read_text(path))
        version = body.get("version") if isinstance(body, dict) else None
        if isinstance(version, int) and version > 1:
            raise ValueError(f"its format, version {version}, needs a newer Stepwell")
        return Case.model_validate(body)
    except ValueError as error:
        raise ValueError(f"{path} is not a case: {explain(error)}") from None


def _parsed(text: str) -> Any:
    try:
        with suppress(RecursionError):  # `loads` says that it is too deep.
            json.loads(text)
    except json.JSONDecodeError as error:
        place = f"line {error.lineno}, column {error.colno}"
        raise ValueError(f"not valid JSON at {place} ({error.msg.removesuffix(' at')})") from None
    body = loads(text, limits.ARGUMENT_DEPTH + 10)
    _refuse_duplicate_keys(text)
    return body


def _refuse_duplicate_keys(text: str) -> None:
    """For valid JSON. The parser would keep the last of the two, and cannot say where they are."""
    objects: list[dict[str, int]] = []
    for token in _BRACE_OR_STRING.finditer(text):
        if token[0] == "{":
            objects.append({})
        elif token[0] == "}":
            objects.pop()
        elif token[2]:
            first = objects[-1].setdefault(json.loads(token[1]), token.start())
            if first != token.start():
                was, now = (text.count("\n", 0, at) + 1 for at in (first, token.start()))
                key = clip(token[1], 60)
                raise ValueError(f"line {now} repeats the key {key} of line {was}. Merge the two.")
