"""Formats events as lines of text, for a trace and for live progress."""

from collections.abc import Callable, Iterator
from datetime import datetime
from typing import Any

from rich.console import Console

from stepwell.cli import output
from stepwell.cli.wait_lines import wait_text, when
from stepwell.schemas import events as ev
from stepwell.schemas.base import Json, clip, dumps
from stepwell.schemas.request import Simulation
from stepwell.schemas.result import Spend
from stepwell.schemas.state import Change

Line = tuple[str, str, str]
"""A label, its style, and the text beside it."""

LINE_LENGTH = 300
GOOD, BAD, WARNING, QUIET, MODEL = "green", "red", "yellow", "dim", "cyan"

_BOOKKEEPING = (ev.Started, ev.StateChanged, ev.Told, ev.Twinned, ev.WriteStarted, ev.Drafted)
_SHOWN_IN_FULL = (ev.Said, ev.ReviewOpened, ev.Ended)


class Printer:
    """Prints each event once, with the time since the first.

    Args:
        brief: Leave out bookkeeping, and what the command prints in full anyway.
        full: Cut no text short.
    """

    def __init__(self, to: Console, *, brief: bool = False, full: bool = False) -> None:
        self._to, self._brief, self._full = to, brief, full
        self._began: datetime | None = None
        self._step = 0
        self.seq = 0
        """The next event to print."""

    def print(self, event: ev.Event) -> None:
        if event.seq < self.seq:
            return
        self.seq, self._began = event.seq + 1, self._began or event.at
        if self._brief and _is_routine(event):
            return
        if event.step != self._step:
            self._step = event.step
            output.say(f"Step {event.step}", "bold", to=self._to)
        clock = _elapsed((event.at - self._began).total_seconds())
        for label, style, words in _brief_lines(event) if self._brief else lines(event):
            head = output.text((f"{clock:>7}  ", QUIET), (label, style))
            if not (self._full or isinstance(event, ev.Replied)):
                words = clip(words, LINE_LENGTH // 2 if self._brief else LINE_LENGTH)
            output.labelled(head, output.text(words), 22, to=self._to)
            clock = ""


def _brief_lines(event: ev.Event) -> list[Line]:
    """Progress leaves out the counts, and an answer that has not passed its checks yet."""
    if not isinstance(event, ev.Decided):
        return lines(event)
    if event.calls:
        return lines(event)[1:]
    return [("decision", MODEL, event.summary + _took(event.timing))]


def _is_routine(event: ev.Event) -> bool:
    if isinstance(event, ev.Gated | ev.Verified):
        return event.verdict in ("allow", "continue")
    if isinstance(event, ev.CallPending | ev.CallbackExpected):  # Its wait says as much.
        return True
    if isinstance(event, ev.Consulted | ev.ReservationsSynced):
        return not event.error
    if isinstance(event, ev.AnswerChecked):
        return not event.problems
    return isinstance(event, (*_BOOKKEEPING, *_SHOWN_IN_FULL, ev.Stopping, ev.Inherited))


def _elapsed(seconds: float) -> str:
    for unit, length in (("d", 86_400), ("h", 3600), ("m", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.1f}{unit}"
    return f"{seconds:.1f}s"


def call_text(tool: str | None, arguments: Json) -> str:
    return f"{tool}({', '.join(f'{name}={dumps(value)}' for name, value in arguments.items())})"


def lines(event: ev.Event) -> list[Line]:
    made = RENDERERS[type(event)](event)
    return [made] if isinstance(made, tuple) else list(made)


def _joined(*parts: object) -> str:
    return ": ".join(str(part) for part in parts if part)


def _took(timing: ev.Timing | None) -> str:
    if timing is None:
        return ""
    retries = f", {timing.attempts} attempts" if timing.attempts else ""
    retries += f", {timing.retry_ms} ms lost to retries" if timing.retry_ms else ""
    return f" ({timing.ms} ms{retries})"


def spent(spend: Spend) -> str:
    cached = f" ({cache})" if (cache := _cache_use(spend)) else ""
    reasoning = f" ({spend.reasoning_tokens:,} reasoning)" if spend.reasoning_tokens else ""
    tokens = f"{spend.input_tokens:,} tokens in{cached}, {spend.output_tokens:,} out{reasoning}"
    cost = "" if spend.cost is None else f", {dollars(spend.cost)}"
    return f"{'about ' if spend.estimated else ''}{tokens}{cost}"


def _cache_use(spend: Spend) -> str:
    parts = []
    if spend.cached_tokens:
        parts.append(f"{spend.cached_tokens:,} cached")
    if spend.cache_write_tokens:
        parts.append(f"{spend.cache_write_tokens:,} written to the cache")
    return ", ".join(parts)


def cached_share(spend: Spend) -> str:
    if not (spend.cached_tokens or spend.cache_write_tokens):
        return ""
    return (
        f"; {(spend.cached_tokens or 0) / max(spend.input_tokens, 1):.0%} of the input was cached"
    )


def dollars(cost: float) -> str:
    return f"${cost:,.2f}" if cost >= 1 else f"${cost:.4f}" if cost >= 0.001 else f"${cost:.6f}"


def simulation_text(simulation: Simulation) -> str:
    what = f"a fork of {simulation.source} from step {simulation.from_step}"
    what = f"the case {simulation.source}" if simulation.recording else what
    return f"No write is made in this run. It is {what}."


def _started(e: ev.Started) -> Iterator[Line]:
    after = f", after {e.after}" if e.after else ""
    parent = f", as a sub-agent of {e.parent.run_id}" if e.parent else ""
    yield "run", QUIET, f"{e.run_id}: agent {e.spec.name} for user {e.user.id}{after}{parent}"
    if e.context:
        yield "context", QUIET, dumps(e.context)
    if hidden := [tool.name for tool in e.spec.tools if tool.hidden]:
        yield "not offered", QUIET, ", ".join(hidden)
    if e.simulation:
        yield "SIMULATED", WARNING, simulation_text(e.simulation)


def _decided(e: ev.Decided) -> Iterator[Line]:
    yield "model", QUIET, f"{e.model}{_took(e.timing)}: {spent(e.spend)}"
    if e.unseen_files:
        yield "files", WARNING, f"the model was only told of {', '.join(e.unseen_files)}"
    if not e.calls:
        yield "decision", MODEL, _joined(e.summary, e.text)
    elif e.text:
        yield "decision", MODEL, e.text
    for call in e.calls:
        yield (
            "call",
            MODEL,
            _joined(f"{call.id} {call_text(call.tool, call.arguments)}", call.problem),
        )


def _consulted(e: ev.Consulted) -> Line:
    what = _joined(
        f"{e.purpose} by {e.model}{_took(e.timing)}", e.spend and spent(e.spend), e.error
    )
    return "model", WARNING if e.error else QUIET, what


def _gated(e: ev.Gated) -> Line:
    style = {"allow": GOOD, "deny": BAD, "review": WARNING}[e.verdict]
    return "gate", style, f"{e.call} {e.verdict}{' (the edit)' if e.edit else ''}: {e.reason}"


def _guardrail(e: ev.GuardrailFired) -> Line:
    fired = e.firing
    what = f"{e.call or ''} {fired.guardrail} on {fired.on}, {fired.effect}: {fired.reason}"
    return "guardrail", BAD if fired.effect == "block" else WARNING, what.strip()


def _observed(e: ev.Observed) -> Iterator[Line]:
    seen = e.observation
    marks = [seen.status, seen.untrusted and "untrusted", seen.same_as and f"as {seen.same_as}"]
    marks[:0] = [seen.simulated and "SIMULATED"]
    marks.append(seen.replayed and f"replayed from {seen.replayed}, not run")
    marks.append(f"{seen.blob.size:,} bytes stored" if seen.blob else None)
    said = ", ".join(mark for mark in marks if isinstance(mark, str))
    head = f"{seen.id} {said}{_took(e.timing)}"
    style = {
        "ok": WARNING if seen.simulated else GOOD,
        "noted": QUIET,
        "responded": GOOD,
        "held": WARNING,
    }.get(seen.status, BAD)
    yield "observation", style, _joined(head, seen.text)
    if seen.note:
        yield "told", QUIET, seen.note


def change_lines(change: Change) -> Iterator[Line]:
    if goal := change.goal:
        yield "goal", "blue", goal.text
        for criterion in goal.criteria:
            yield "done when", "blue", criterion
    for fact in change.facts or ():
        yield "fact", "blue", f"{fact.key} = {fact.value} (from {fact.source})"
    for flag in change.flags or ():
        yield "flag", WARNING, f"{flag.text} (from {flag.source})"
    for n, step in enumerate(change.plan or (), 1):
        yield "plan" if n == 1 else "", "blue", f"{n}. [{step.status}] {step.text}"
    for label, items in (
        ("file", map(str, change.files or ())),
        ("claim", change.claims),
        ("retracted", change.retracted),
        ("missing", change.missing),
        ("settled", change.settled),
        ("unflagged", change.unflagged),
        ("untrusted", change.untrusted),
        ("replan", [change.replan] if change.replan else None),
    ):
        for item in items or ():
            yield label, "blue", item


def _opened(e: ev.ReviewOpened) -> Line:
    review = e.review
    kind = "undo by hand" if review.subject == "undo" else review.kind
    return "review", WARNING, f"{review.id} opened ({kind}): {review.reason}"


def _judged(e: ev.DecisionJudged) -> Line:
    decision = e.decision
    roles = f" ({', '.join(decision.reviewer.roles)})" if decision.reviewer.roles else ""
    outcome = e.reason if e.applied else f"not applied, {e.reason}"
    what = f"{decision.decision} by {decision.reviewer.id}{roles}: {outcome} ({when(e.at)})"
    return "reviewer", GOOD if e.applied else BAD, what


def _closed(e: ev.ReviewClosed) -> Line:
    by = f" by {', '.join(e.by)}" if e.by else ""
    style = BAD if e.closure in ("rejected", "expired", "abandoned") else GOOD
    return "review", style, _joined(f"{e.review_id} {e.closure}{by}", e.comment)


def _edited(e: ev.Edited) -> Iterator[Line]:
    yield "edit", WARNING, f"{e.call} by {e.by.id}, from {dumps(e.before)}"
    yield "", WARNING, f"to {dumps(e.arguments)}"


def _doubted(e: ev.WriteDoubted) -> Line:
    again = "; trying again with the same key" if e.retry else ""
    return "write", BAD, f"{e.write.call} {e.write.tool}, outcome unknown{again}: {e.write.reason}"


def _acted(e: ev.Acted) -> Line:
    action = e.action
    if action.simulated:
        asked = call_text(action.tool, action.arguments)
        return "action", WARNING, f"SIMULATED, not made: {action.call} {asked}"
    what = f"{action.call} {call_text(action.tool, action.arguments)} happened"
    how = "" if action.confirmed_by == "tool" else f" (confirmed: {action.confirmed_by})"
    return "action", "bold green", _joined(what + how, action.unverified)


def _drafted(e: ev.Drafted) -> Line:
    typed = None if e.output is None else dumps(e.output)
    return "draft", MODEL, e.answer or typed or "the model's reply is the draft answer"


def _checked(e: ev.AnswerChecked) -> Line:
    held = e.hold and f"held for review, {e.hold.reason}"
    found = "; ".join(e.problems) or held or ("rewritten" if e.answer else "passed")
    return "check", BAD if e.problems else GOOD, f"{e.by}: {found}"


def _inherited(e: ev.Inherited) -> Line:
    count = len(e.entries) + (e.carried.count if e.carried else 0)
    what = f"{count} context entries and {len(e.state.facts)} facts"
    origin = ", ".join(e.runs[-3:]) if e.steps is None else f"before step {e.steps + 1}"
    if not e.runs and e.steps is None:
        return "imported", QUIET, f"{len(e.entries)} earlier turns"
    return "inherited", QUIET, f"{what}, from {origin}"


def _stopping(e: ev.Stopping) -> Line:
    return "stopping", QUIET, _joined(f"{e.status} ({e.stop.reason})", e.stop.blocker)


def _child_waiting(e: ev.ChildWaiting) -> Iterator[Line]:
    if e.reviews or not e.waits:
        ids = ", ".join(review.id for review in e.reviews)
        yield "sub-agent", WARNING, f"{e.run_id} waits for {ids or 'nobody'}"
    for wait in e.waits or ():
        yield "sub-agent", WARNING, f"{wait.run_id} waits: {wait_text(wait)}"


def callback_text(e: ev.CallbackReceived) -> str:
    outcome = "an error" if e.arrival.failed else "a result"
    return f"{outcome} for {e.call + ', ' if e.call else ''}ref {e.arrival.ref}: {e.reason}"


def _callback(e: ev.CallbackReceived) -> Line:
    style = {"accepted": GOOD, "conflict": BAD, "late": WARNING}.get(e.verdict, QUIET)
    return "callback", style, callback_text(e)


def _undone(e: ev.Undone) -> Line:
    if not e.call:
        return "undone", WARNING, f"the write with the key {e.key}, a second time, by {e.by}"
    return "undone", "bold yellow", f"{e.call} {e.tool}, by {e.by}"


def _replied(e: ev.Replied) -> Line:
    if e.text:
        return "reply", "bold", e.text
    return "reply", WARNING, _joined("none could be given", "; ".join(e.problems or ()))


RENDERERS: dict[type, Callable[[Any], Line | Iterator[Line]]] = {
    ev.Started: _started,
    ev.Inherited: _inherited,
    ev.CarriedLoaded: lambda e: ("inherited", QUIET, f"{len(e.entries)} entries were fetched"),
    ev.FilesReceived: lambda e: ("files", QUIET, "; ".join(map(str, e.files))),
    ev.Said: lambda e: ("user", "bold", e.text),
    ev.MessageQueued: lambda e: ("message", QUIET, f"{e.message_id} is queued"),
    ev.MessageShown: lambda e: ("message", QUIET, _joined("for reviewers", e.message.text)),
    ev.ResetNoticed: lambda e: (
        "reset",
        WARNING,
        f"before the reset, {len(e.made)} writes were made and {len(e.unsettled)} were in doubt",
    ),
    ev.MessageDropped: lambda e: ("message", BAD, f"{e.message_id} was dropped: {e.reason}"),
    ev.SignalRefused: lambda e: ("signal", BAD, f"{e.signal} was refused: {e.reason}"),
    ev.Decided: _decided,
    ev.Consulted: _consulted,
    ev.CallIssued: lambda e: (
        "call",
        WARNING,
        f"{e.call.id} {call_text(e.call.tool, e.call.arguments)} by the runtime: {e.reason}",
    ),
    ev.Gated: _gated,
    ev.GuardrailFired: _guardrail,
    ev.Observed: _observed,
    ev.ClaimsRead: lambda e: ("claims", "blue", "; ".join(map(str, e.claims)) or "none"),
    ev.Verified: lambda e: ("verify", "blue", _joined(f"{e.call} {e.verdict}", e.reason)),
    ev.StateChanged: lambda e: change_lines(e.change),
    ev.Told: lambda e: ("told", QUIET, e.text),
    ev.Noted: lambda e: ("note", QUIET, f"{e.call} {e.name} {dumps(e.data)}"),
    ev.Withheld: lambda e: (
        "observation",
        WARNING,
        f"{e.observation.id} is held back for a review",
    ),
    ev.Twinned: lambda e: ("call", QUIET, f"{e.call} will share the result of {e.same_as}"),
    ev.ReviewOpened: _opened,
    ev.DecisionJudged: _judged,
    ev.Delegated: lambda e: ("sub-agent", "", f"{e.call} starts {e.agent} as run {e.run_id}"),
    ev.ChildWaiting: _child_waiting,
    ev.Returned: lambda e: ("sub-agent", "", f"{e.run_id}: {e.status}, {e.usage.steps} steps"),
    ev.ReviewEscalated: lambda e: (
        "review",
        WARNING,
        f"{e.review_id} escalated to {', '.join(e.roles)}",
    ),
    ev.ReviewClosed: _closed,
    ev.WriteDeferred: lambda e: ("write", QUIET, f"{e.call} was put off. {e.reason}"),
    ev.WriteFound: lambda e: (
        "write",
        WARNING,
        f"{e.call} does not run: {e.write.run_id or 'a purged run'} has used its key",
    ),
    ev.WriteAdopted: lambda e: ("write", WARNING, f"{e.write.tool} is in doubt. {e.write.reason}"),
    ev.RecheckRequested: lambda e: ("reservation", QUIET, "one has changed"),
    ev.ReservationsSynced: lambda e: (
        ("reservation", BAD, e.error) if e.error else ("reservation", QUIET, "the store is in step")
    ),
    ev.WaitOpened: lambda e: ("wait", WARNING, wait_text(e.wait)),
    ev.WaitClosed: lambda e: ("wait", QUIET, f"{e.wait_id} {e.closure}"),
    ev.UnknownEvent: lambda e: (
        "unknown",
        WARNING,
        f"{e.type}, from a newer Stepwell: {dumps(e.fields)}",
    ),
    ev.Edited: _edited,
    ev.WriteStarted: lambda e: ("write", QUIET, f"{e.call} attempt {e.attempt}, key {e.key}"),
    ev.WriteDoubted: _doubted,
    ev.WriteCleared: lambda e: ("write", WARNING, f"{e.call} did not happen: {e.reason}"),
    ev.Acted: _acted,
    ev.CommittedLate: lambda e: (
        "write",
        WARNING,
        f"{e.commit.call} returned late: {e.commit.result}",
    ),
    ev.Drafted: _drafted,
    ev.AnswerChecked: _checked,
    ev.Compacted: lambda e: ("compacted", QUIET, _joined(f"{e.keep} entries stay", e.conclusions)),
    ev.Continued: lambda e: ("continued", QUIET, f"as Temporal execution {e.execution}"),
    ev.Stopping: _stopping,
    ev.CallPending: lambda e: (
        "pending",
        WARNING,
        f"{e.pending.call} finishes later, with the ref {e.pending.ref}",
    ),
    ev.CallbackExpected: lambda e: ("pending", QUIET, f"a callback can now find {e.call}"),
    ev.CallbackReceived: _callback,
    ev.UndoStarted: lambda e: ("undo", WARNING, e.reason),
    ev.Undone: _undone,
    ev.NotUndone: lambda e: ("not undone", BAD, f"{', '.join(e.writes)}: {e.reason}"),
    ev.UndoEnded: lambda e: ("undo", QUIET, "the undoing is over"),
    ev.HandedOff: lambda e: ("handoff", "bold", f"from {e.previous} to {e.spec.name}"),
    ev.Replied: _replied,
    ev.Ended: lambda e: ("ended", GOOD if e.result.status == "completed" else BAD, e.result.status),
}
