"""Checks on a draft answer, and sending one back. It is delivered only once it has passed them all."""

import re
from collections.abc import Iterator
from typing import Literal

from stepwell.loop import context, note_marker
from stepwell.loop.rules import plan, reviews, stop_conditions, tool_calls
from stepwell.schemas import events as ev
from stepwell.schemas import limits
from stepwell.schemas.base import Wire, clip, dumps
from stepwell.schemas.jobs import CheckResult, Reply
from stepwell.schemas.reviews import Closure, Decision
from stepwell.schemas.run import RunState
from stepwell.schemas.spec import AgentSpec, ToolSpec

Judge = Literal["runtime", "checks", "reflection", "reviewer"]

UNUSABLE = {
    "stop": "Your reply was empty.",
    "length": "Your reply was cut off at the length limit. Be briefer.",
    "oversized": (
        f"Your reply was over the limit of {limits.REPLY_BYTES // limits.MB} MB and "
        f"{limits.REPLY_CALLS} calls, so none of it was used."
    ),
}

_CALL_AS_TEXT = re.compile(r'"name":\s*"([\w-]+)",\s*"(?:arguments|parameters)":')


class Reflection(Wire):
    """What the reflection call answers."""

    sound: bool
    problems: list[str] = []  # noqa: RUF012


def _called_as_text(spec: AgentSpec, text: str) -> ToolSpec | None:
    named = set(_CALL_AS_TEXT.findall(text))
    return next((tool for tool in spec.tools if tool.alias in named), None)


def _missed_call(run: RunState, text: str) -> str | None:
    """The tool that the reply called in its text, unless it may only be quoting such a call."""
    if (tool := _called_as_text(run.spec, text)) is None:
        return None
    if tool.agent or (tool.writes and run.state.untrusted):
        return None
    tried = [s for s in context.observations(run.context) if s.status not in ("held", "invalid")]
    if any(each.tool == tool.name for each in tried):
        return None
    sources = [each.text for each in tried]
    sources += [entry.text for entry in run.context if isinstance(entry, ev.Said)]
    sources += [entry.conclusions for entry in run.context if isinstance(entry, ev.Recap)]
    return None if any(tool.alias.lower() in source.lower() for source in sources) else tool.alias


def proposed(run: RunState, reply: Reply) -> Iterator[ev.Event]:
    """Make a draft answer of a reply that has no calls, or send the reply back."""
    if reply.finish == "refusal":
        yield stop_conditions.model_refused(reply.text)
    elif reply.finish != "stop" or not reply.text:
        yield from sent_back(run, "runtime", [UNUSABLE[reply.finish]])
    else:
        unchecked = reply.unchecked and not run.spec.typed
        yield from drafted(run, ev.Drafted(unchecked=unchecked or None))


def drafted(run: RunState, draft: ev.Drafted) -> Iterator[ev.Event]:
    yield draft
    if problem := plan.unfinished(run):
        yield from sent_back(run, "runtime", [problem])


def sent_back(run: RunState, by: Judge, problems: list[str]) -> Iterator[ev.Event]:
    problems = [clip(problem, 1000) for problem in problems[:10]]
    yield ev.AnswerChecked(by=by, problems=problems)
    if run.progress.failed_answers >= run.spec.answer_attempts:
        yield stop_conditions.unverified(problems)
    else:
        listed = "\n".join(f"- {problem}" for problem in problems)
        reply = next(entry for entry in reversed(run.context) if isinstance(entry, ev.Decided))
        text = reply.text or ""
        unfit = note_marker.MARK in text or bool(_called_as_text(run.spec, text))
        advice = "If that takes a tool call, make the call now. If not, write"
        if run.spec.rules_version:
            advice = "Look up what is missing. Change nothing just to make that answer true. Write"
        yield ev.Told(
            hides_reply=unfit or by == "runtime" or None,
            missed_call=_missed_call(run, text),
            text=f"That answer was not delivered:\n{listed}\n"
            f"{advice} a new answer for the "
            "user, who has seen neither that answer nor this message.",
        )


def checked(run: RunState, result: CheckResult) -> Iterator[ev.Event]:
    screened = result.screened
    for firing in screened.firings:
        yield ev.GuardrailFired(firing=firing)
    if problems := [*result.problems, *filter(None, [screened.blocked])]:
        yield from sent_back(run, "checks", problems)
    else:
        yield ev.AnswerChecked(
            by="checks", answer=screened.text, output=result.output, hold=screened.hold
        )


def reflected(run: RunState, problems: list[str]) -> Iterator[ev.Event]:
    if problems:
        yield from sent_back(run, "reflection", problems)
    else:
        yield ev.AnswerChecked(by="reflection")


def review(run: RunState) -> ev.ReviewOpened:
    assert run.draft and run.draft.hold
    content = run.draft.answer
    if run.draft.output is not None:
        content += f"\n\nOutput: {dumps(run.draft.output)}"
    return reviews.opened(run, "action", run.draft.hold, subject="answer", content=content)


def review_closed(run: RunState, closure: Closure, decision: Decision | None) -> Iterator[ev.Event]:
    if closure in ("approved", "responded"):
        yield ev.AnswerChecked(by="reviewer", answer=decision.message if decision else None)
    else:
        yield from sent_back(run, "reviewer", [tool_calls.refusal_text(closure, decision)])
