"""Makes a case of a trace, and reads one from a file."""

import codecs
import importlib.util
from pathlib import Path

from stepwell.loop.controls import CONTROLS
from stepwell.loop.recordings import recording_of
from stepwell.masking import DEFAULT_KINDS, Kind, Masker
from stepwell.schemas import events as ev
from stepwell.schemas import limits
from stepwell.schemas.base import Json, explain, loads
from stepwell.schemas.cases import AskedCall, Case, Expectation, ExpectedVerdict, RecordedReply
from stepwell.schemas.trace import Trace


def calls_of(trace: Trace) -> list[AskedCall]:
    """Those to the agent's own tools."""
    asked = [call for e in trace.events if isinstance(e, ev.Decided) for call in e.calls]
    return [AskedCall(tool=c.tool, arguments=c.arguments) for c in asked if c.tool not in CONTROLS]


def verdicts_of(trace: Trace) -> list[ExpectedVerdict]:
    """The gate's first on each call. A second follows only where a write really runs."""
    first: dict[str, ev.Gated] = {}
    for event in trace.events:
        if isinstance(event, ev.Gated):
            first.setdefault(event.call, event)
    return [ExpectedVerdict(tool=gated.tool, verdict=gated.verdict) for gated in first.values()]


def reviews_of(trace: Trace) -> list[str]:
    return [each.tool for each in verdicts_of(trace) if each.verdict == "review"]


def case_of(trace: Trace, name: str | None = None) -> Case:
    """It expects what the run did. Raises ValueError if the run cannot be kept."""
    events = trace.events
    words = next((e.text for e in events if isinstance(e, ev.Said) and not e.message_id), None)
    if trace.result is None or not isinstance(events[0], ev.Started):
        raise ValueError(
            f"Run {trace.run_id} is {trace.status}. Only one with a result makes a case."
        )
    if words is None:
        raise ValueError(
            f"Run {trace.run_id} has no input of its own: it is a fork, or was blocked."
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


def _masked(case: Case) -> Case:
    """A case gets committed, so emails and phones go too. The gate needs the user's id as it is."""
    kinds: list[Kind] = [*DEFAULT_KINDS, "email"]
    kinds += ["phone"] if importlib.util.find_spec("phonenumbers") else []
    masked = Case.model_validate(Masker(kinds).data(case.model_dump(mode="json"))[0])
    masked.user.id = case.user.id
    for call in masked.recording.calls:
        call.observation.blob = None  # The store that has the whole text does not go along.
        for action in call.actions:
            action.approved_by = []
    return masked


def dumped(case: Case) -> str:
    return case.model_dump_json(indent=2, exclude_none=True) + "\n"


def load(path: Path) -> Case:
    """Raises ValueError, naming the file and what is wrong in it."""
    if path.stat().st_size > limits.RESULT_BYTES:
        raise ValueError(f"{path} is over the limit of {limits.RESULT_BYTES // limits.MB} MB.")
    data = path.read_bytes()
    try:
        wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        body = loads(data.decode("utf-16" if wide else "utf-8-sig"), limits.ARGUMENT_DEPTH + 10)
        version = body.get("version") if isinstance(body, dict) else None
        if isinstance(version, int) and version > 1:
            raise ValueError(f"its format, version {version}, needs a newer Stepwell")
        return Case.model_validate(body)
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not a case: it is not UTF-8. Save it as that.") from None
    except ValueError as error:
        raise ValueError(f"{path} is not a case: {explain(error)}") from None
