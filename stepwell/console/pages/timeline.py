"""One page of a run's events, in words and grouped by step."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Any

from stepwell.console.pages.hidden_characters import as_json
from stepwell.console.pages.language import Translator
from stepwell.schemas import events as ev
from stepwell.schemas.base import Json, clip
from stepwell.schemas.calls import Action, Evidence
from stepwell.schemas.result import Spend
from stepwell.schemas.waits import Wait

EVENTS_PER_PAGE = 200
LIVE_EVENTS = 60
"""A live page is made again and again, so it has fewer."""
LONGEST_TEXT = 4000


@dataclass
class Line:
    title: str
    text: str | None = None
    tone: str = "quiet"
    code: str | None = None
    marks: list[str] = field(default_factory=list)
    run_id: str | None = None
    review_id: str | None = None


@dataclass
class StepView:
    number: int
    spend: Spend | None
    lines: list[tuple[ev.Event, Line]]


@dataclass
class Timeline:
    steps: list[StepView]
    page: int
    pages: int
    is_cut: bool
    """It has only the latest events of its page."""


def window(page: int | None, total: int, live: bool = False) -> range:
    """The events of one page, by default the latest. Numbered pages stay as they are while the run grows."""
    if live and page is None:
        return range(max(total - min(LIVE_EVENTS, EVENTS_PER_PAGE), 0), total)
    first = max(min((_number(page, total) - 1) * EVENTS_PER_PAGE, total - EVENTS_PER_PAGE), 0)
    return range(first, min(first + EVENTS_PER_PAGE, total))


def _number(page: int | None, total: int) -> int:
    pages = max(-(-total // EVENTS_PER_PAGE), 1)
    return min(max(page or pages, 1), pages)


def timeline_of(
    events: Sequence[ev.Event],
    page: int | None,
    t: Translator,
    total: int | None = None,
    shown: range | None = None,
) -> Timeline:
    """`events` may be only some of the run's `total`, as long as they have those to be `shown`."""
    total = len(events) if total is None else total
    shown = window(page, total) if shown is None else shown
    steps = []
    for number, group in groupby((e for e in events if e.seq in shown), lambda e: e.step):
        own = list(group)
        spend = next((e.spend for e in own if isinstance(e, ev.Decided)), None)
        if lines := [(event, line) for event in own for line in _lines(event, t)]:
            steps.append(StepView(number, spend, lines))
    is_cut = len(shown) < min(total, EVENTS_PER_PAGE)
    return Timeline(steps, _number(page, total), _number(None, total), is_cut)


def evidence_of(events: Sequence[ev.Event]) -> list[Evidence]:
    found: list[Evidence] = []
    for event in events:
        if isinstance(event, ev.Inherited):
            found += event.evidence
        elif isinstance(event, ev.Observed) and (seen := event.observation).is_evidence:
            excerpt = clip(seen.text, LONGEST_TEXT)
            found.append(
                Evidence(id=seen.id, tool=seen.tool, arguments=seen.arguments, excerpt=excerpt)
            )
    return found


def actions_of(events: Sequence[ev.Event], undone_since: Iterable[str] = ()) -> list[Action]:
    """The writes that happened, with those that were later undone marked so."""
    undone = {event.key for event in events if isinstance(event, ev.Undone)} | {*undone_since}
    return [
        a.model_copy(update={"undone": True}) if (a.call if a.simulated else a.key) in undone else a
        for a in (event.action for event in events if isinstance(event, ev.Acted))
    ]


def wait_line(wait: Wait, t: Translator) -> Line:
    until = wait.deadline and t.time(wait.deadline, "%Y-%m-%d %H:%M:%S %Z")
    parts = [
        " ".join(filter(None, [wait.tool, wait.call and f"({wait.call})"])),
        wait.ref and t("run.wait_ref", ref=wait.ref),
        until and t("run.wait_until", when=until),
        wait.reason,
    ]
    title = t("event.wait_opened", kind=t.word("wait", wait.kind))
    return Line(title, " · ".join(part for part in parts if part), "wary")


def callback_line(e: ev.CallbackReceived, t: Translator) -> Line:
    tone = {"accepted": "good", "conflict": "bad", "late": "wary"}.get(e.verdict, "quiet")
    outcome = t("callback.failed" if e.arrival.failed else "callback.succeeded")
    parts = [e.call, t("run.wait_ref", ref=e.arrival.ref), outcome]
    return Line(t(f"callback.{e.verdict}"), " · ".join(filter(None, parts)), tone)


def _child_waiting(e: ev.ChildWaiting, t: Translator) -> Iterator[Line]:
    for wait in e.waits or ():
        yield replace(wait_line(wait, t), run_id=wait.run_id)


def _undone(e: ev.Undone, t: Translator) -> Line:
    if not e.call:
        return Line(t("event.undone_twice", by=e.by), e.key, "bad")
    return Line(t("event.undone", id=e.call, tool=e.tool, by=e.by), tone="wary")


def _replied(e: ev.Replied, t: Translator) -> Line:
    if e.text:
        return Line(t("event.replied"), e.text, "model")
    return Line(t("event.not_replied"), "\n".join(e.problems or ()), "wary")


def _lines(event: ev.Event, t: Translator) -> list[Line]:
    made = RENDERERS[type(event)](event, t)
    lines = [made] if isinstance(made, Line) else list(made)
    for line in lines:
        line.text = line.text and clip(line.text, LONGEST_TEXT)
        line.code = line.code and clip(line.code, LONGEST_TEXT)
    return lines


def _call(tool: str, arguments: Json) -> str:
    return f"{tool} {as_json(arguments, None)}"


def _inherited(e: ev.Inherited, t: Translator) -> Line:
    turns = [x for x in e.entries if isinstance(x, ev.Said | ev.Decided) and x.imported]
    if turns and not e.runs:
        return Line(t("event.imported"), code="\n\n".join(x.text or "" for x in turns[-20:]))
    return Line(t("event.inherited"), run_id=e.runs[-1] if e.runs else None)


def _decided(e: ev.Decided, t: Translator) -> Iterator[Line]:
    if e.unseen_files:
        yield Line(t("event.unseen_files"), ", ".join(e.unseen_files), "wary")
    if e.text or not e.calls:
        yield Line(t("event.decided"), e.text, "model")
    for call in e.calls:
        yield Line(
            t("event.call", id=call.id), call.problem, "model", _call(call.tool, call.arguments)
        )


def _gated(e: ev.Gated, t: Translator) -> Iterator[Line]:
    """The verdict on an edit is told with the decision."""
    tone = {"allow": "quiet", "deny": "bad", "review": "wary"}[e.verdict]
    if not e.edit:
        yield Line(t(f"verdict.{e.verdict}", id=e.call), e.reason, tone)


def _fired(e: ev.GuardrailFired, t: Translator) -> Line:
    return Line(t(f"guardrail.{e.firing.effect}", name=e.firing.guardrail), e.firing.reason, "wary")


def _observed(e: ev.Observed, t: Translator) -> Line:
    seen = e.observation
    tones = {"ok": "good", "responded": "good", "noted": "quiet", "held": "wary"}
    title = t("event.observed", id=seen.id, tool=seen.tool, status=t(f"observation.{seen.status}"))
    marks = [mark for mark in ("untrusted", "simulated", "replayed") if getattr(seen, mark)]
    return Line(title, seen.note, tones.get(seen.status, "bad"), seen.text, marks)


def _changed(e: ev.StateChanged, t: Translator) -> Iterator[Line]:
    change = e.change
    for key, items in {
        "goal": [change.goal.text] if change.goal else [],
        "claims": change.claims,
        "facts": [f"{fact.key} = {fact.value}" for fact in change.facts or ()],
        "retracted": change.retracted,
        "missing": change.missing,
        "flags": [flag.text for flag in change.flags or ()],
        "plan": [f"{step.text} ({t(f'plan.{step.status}')})" for step in change.plan or ()],
    }.items():
        if items:
            yield Line(t(f"state.{key}"), "\n".join(items))


def _judged(e: ev.DecisionJudged, t: Translator) -> Line:
    sent = e.decision
    title = t(f"decision.{sent.decision}", who=sent.reviewer.id)
    if not e.applied:
        return Line(title, t.refusal(e.reason), "bad", marks=["refused"])
    return Line(title, "\n".join(filter(None, [sent.message, sent.comment])), "person")


def _closed(e: ev.ReviewClosed, t: Translator) -> Line:
    return Line(t(f"closure.{e.closure}", who=t.listed(e.by)))


def _acted(e: ev.Acted, t: Translator) -> Line:
    done = e.action
    title = t("event.simulated" if done.simulated else "event.acted", id=done.call)
    marks = ["simulated"] * done.simulated
    return Line(title, done.unverified, "good", _call(done.tool, done.arguments), marks)


def _checked(e: ev.AnswerChecked, t: Translator) -> Line:
    if e.problems:
        return Line(t("event.check_failed"), "\n".join(e.problems), "bad")
    return Line(t("event.check_held"), e.hold.reason) if e.hold else Line(t("event.check_passed"))


def _ended(e: ev.Ended, t: Translator) -> Line:
    status = e.result.status
    tone = "good" if status == "completed" else "bad"
    return Line(t("event.ended", status=t(f"status.{status}")), e.result.stop.blocker, tone)


def _bookkeeping(e: ev.Event, t: Translator) -> Iterator[Line]:
    return iter(())


RENDERERS: dict[type, Callable[[Any, Translator], Line | Iterator[Line]]] = {
    ev.Started: lambda e, t: Line(t("event.started", agent=e.spec.name, user=e.user.id)),
    ev.Inherited: _inherited,
    ev.CarriedLoaded: _bookkeeping,
    ev.FilesReceived: lambda e, t: Line(t("event.files_received"), "\n".join(map(str, e.files))),
    ev.Said: lambda e, t: Line(t("event.said"), e.text, "person"),
    ev.MessageQueued: lambda e, t: Line(t("event.message_queued")),
    ev.MessageShown: lambda e, t: Line(t("event.message_shown"), e.message.text, "person"),
    ev.ResetNoticed: lambda e, t: Line(
        t("event.reset_noticed"),
        tone="wary",
        code="\n".join(_call(each.tool, each.arguments) for each in (*e.made, *e.unsettled)),
    ),
    ev.MessageDropped: lambda e, t: Line(t("event.message_dropped"), e.reason, "bad"),
    ev.SignalRefused: lambda e, t: Line(t("event.signal_refused", name=e.signal), e.reason, "bad"),
    ev.Decided: _decided,
    ev.Consulted: lambda e, t: Line(
        t(f"purpose.{e.purpose}", model=e.model), e.error, "bad" if e.error else "quiet"
    ),
    ev.CallIssued: lambda e, t: Line(
        t("event.call_issued", id=e.call.id), e.reason, "wary", _call(e.call.tool, e.call.arguments)
    ),
    ev.Gated: _gated,
    ev.GuardrailFired: _fired,
    ev.Observed: _observed,
    ev.ClaimsRead: lambda e, t: Line(t("event.claims_read"), code="; ".join(map(str, e.claims))),
    ev.Verified: lambda e, t: Line(t("event.verified", id=e.call), e.reason),
    ev.StateChanged: _changed,
    ev.Told: lambda e, t: Line(t("event.told"), e.text),
    ev.Noted: lambda e, t: Line(t("event.noted", id=e.call), code=_call(e.name, e.data)),
    ev.Withheld: lambda e, t: Line(t("event.withheld", id=e.observation.id), tone="wary"),
    ev.ReviewOpened: lambda e, t: Line(
        t("event.review_opened"), e.review.reason, "wary", review_id=e.review.id
    ),
    ev.DecisionJudged: _judged,
    ev.ReviewEscalated: lambda e, t: Line(
        t("review.escalated", roles=t.listed(e.roles)), None, "wary"
    ),
    ev.ReviewClosed: _closed,
    ev.WriteDeferred: lambda e, t: Line(t("event.write_deferred"), e.reason),
    ev.WriteFound: lambda e, t: Line(
        t("event.write_found"), e.write.run_id, "wary", code=_call(e.tool, e.write.arguments or {})
    ),
    ev.WriteAdopted: lambda e, t: Line(t("event.write_adopted"), e.write.reason, "wary"),
    ev.RecheckRequested: lambda e, t: Line(t("event.recheck_requested")),
    ev.ReservationsSynced: lambda e, t: (
        Line(t("event.sync_failed"), e.error, "bad") if e.error else Line(t("event.synced"))
    ),
    ev.WaitOpened: lambda e, t: wait_line(e.wait, t),
    ev.WaitClosed: lambda e, t: Line(
        t("event.wait_closed", closure=t.word("wait_end", e.closure)), e.wait_id
    ),
    ev.UnknownEvent: lambda e, t: Line(
        t("event.unknown", name=e.type),
        tone="wary",
        code=as_json(e.fields, None) if e.fields else None,
    ),
    ev.Edited: lambda e, t: Line(
        t("event.edited", id=e.call),
        tone="person",
        code=f"{as_json(e.before, None)}\n→ {as_json(e.arguments, None)}",
    ),
    ev.WriteDoubted: lambda e, t: Line(t("event.doubted", id=e.write.call), e.write.reason, "bad"),
    ev.WriteCleared: lambda e, t: Line(t("event.cleared", id=e.call), e.reason, "wary"),
    ev.Acted: _acted,
    ev.CommittedLate: lambda e, t: Line(t("event.late", id=e.commit.call), e.commit.result, "wary"),
    ev.Delegated: lambda e, t: Line(t("event.delegated", agent=e.agent), run_id=e.run_id),
    ev.Returned: lambda e, t: Line(
        t("event.returned", status=t(f"status.{e.status}")), run_id=e.run_id
    ),
    ev.AnswerChecked: _checked,
    ev.Compacted: lambda e, t: Line(t("event.compacted"), e.conclusions),
    ev.ChildWaiting: _child_waiting,
    ev.CallPending: lambda e, t: Line(t("event.pending", id=e.pending.call)),
    ev.CallbackExpected: _bookkeeping,
    ev.CallbackReceived: callback_line,
    ev.UndoStarted: lambda e, t: Line(t("event.undo_started"), e.reason, "wary", run_id=e.of),
    ev.Undone: _undone,
    ev.NotUndone: lambda e, t: Line(t("run.not_undone"), e.reason, "bad", "\n".join(e.writes)),
    ev.UndoEnded: lambda e, t: Line(t("event.undo_ended")),
    ev.HandedOff: lambda e, t: Line(
        t("event.handed_off", previous=e.previous, agent=e.spec.name), tone="model"
    ),
    ev.Replied: _replied,
    ev.Ended: _ended,
    **dict.fromkeys(
        (ev.Twinned, ev.WriteStarted, ev.Drafted, ev.Continued, ev.Stopping),
        _bookkeeping,
    ),
}
