"""Prints reviews, results and whole traces for a person to read."""

import shlex

from rich.console import Console
from rich.text import Text

from stepwell.analysis.follow_ups import can_resume
from stepwell.cli import output
from stepwell.cli.event_lines import (
    Printer,
    cached_share,
    call_text,
    callback_text,
    change_lines,
    dollars,
    simulation_text,
    spent,
)
from stepwell.cli.wait_lines import command_for, shell_command, wait_text, when
from stepwell.schemas.base import clip, dumps
from stepwell.schemas.calls import Action, Evidence
from stepwell.schemas.result import InterimReply, Result, Status, StopReport, Usage
from stepwell.schemas.reviews import PendingReview, Rule
from stepwell.schemas.state import Change, State
from stepwell.schemas.trace import Trace
from stepwell.schemas.waits import PERSON, Wait

_STYLES = {"completed": "bold green", "running": "bold cyan", "waiting": "bold yellow"}
_HEADINGS = {
    "action": "A reviewer must decide",
    "outcome": "Did this write happen?",
    "question": "The agent asks the user",
    "undo": "This write could not be undone. Has it been reversed by hand?",
}
_UNDO_CHOICES = "--happened: it has been reversed by hand. --not-happened: it is left standing."


def field(label: str, value: object, to: Console = output.out, style: str = "") -> None:
    if value:
        body = Text(output.plain(value, lines=True), style)
        output.labelled(output.text((f"  {label}", "dim")), body, 13, to=to)


def heading(run_id: str, status: str, to: Console = output.out) -> None:
    output.say(output.text(f"Run {run_id}: ", (status, _STYLES.get(status, "bold red"))), to=to)


def review(pending: PendingReview, to: Console = output.out) -> None:
    """Print a review. What is to be decided is never cut short."""
    output.say(to=to)
    title = _HEADINGS["undo" if pending.subject == "undo" else pending.kind]
    output.say(f"{title} (review {pending.id})", "bold yellow", to=to)
    if pending.kind == "question":
        field("question", pending.reason, to, "bold")
        return
    field("tool", pending.tool and output.plain(pending.tool), to, "bold")
    for n, (name, value) in enumerate(pending.arguments.items()):
        field("" if n else "arguments", output.plain(f"{name} = {dumps(value)}"), to, "bold")
    field(pending.subject, pending.content, to)
    field("why", output.plain(pending.reason), to)
    for words in pending.messages or ():
        field("user says", output.plain(words), to, "bold yellow")
    for file in pending.files or ():
        field("file", output.plain(f"{file}, from {file.tool or 'the user'}"), to)
    field("context", pending.context and output.plain(dumps(pending.context)), to)
    _snapshot(pending, to)
    for use in pending.limits or ():
        field("limit", output.plain(use), to, "bold red" if use.passed else "")
    for other in pending.related or ():
        field("same key", output.plain(f"review {other.id} of run {other.run_id}"), to, "yellow")
    field("key", pending.key or pending.undoes, to)
    field("returned", pending.late_result, to)
    _evidence(pending.evidence, to)
    field("needs", "; and ".join(map(_needs, pending.rules)), to)
    field("escalated", ", ".join(pending.escalated_to), to)
    field("approved", ", ".join(given.reviewer.id for given in pending.approvals), to)
    field("expires", pending.expires_at and when(pending.expires_at), to)


def _snapshot(pending: PendingReview, to: Console) -> None:
    for n, (name, now, before) in enumerate(pending.snapshot_rows):
        line = output.plain(f"{name} = {now}" + (f" (was {before})" if before else ""))
        field("" if n else "rests on", line, to, "bold yellow" if before else "")


def _evidence(evidence: list[Evidence], to: Console = output.out) -> None:
    for n, seen in enumerate(evidence):
        line = f"{seen.id} {call_text(seen.tool, seen.arguments)}: {seen.excerpt}"
        field("" if n else "evidence", output.plain(clip(line, 200)), to)


def _needs(rule: Rule) -> str:
    if rule.by == "user":
        return "the run's own user"
    who = "1 reviewer" if rule.quorum == 1 else f"{rule.quorum} reviewers"
    who += f" with the role {' or '.join(rule.roles)}" if rule.roles else ""
    who += f" among {', '.join(rule.reviewers)}" if rule.reviewers else ""
    return who + (", not the run's user" if rule.by == "others" else "")


def commands_for(pending: PendingReview, tenant: str | None) -> list[str]:
    """The commands that decide a review, safe to paste into a shell whatever the ids hold."""
    rule = pending.rules[0]
    options = f"--reviewer {'USER_ID' if rule.by == 'user' else 'YOUR_ID'}"
    options += "".join(f" --role {shlex.quote(role)}" for role in rule.roles[:1])
    options += f" --tenant {shlex.quote(tenant)}" if tenant else ""
    ids = shlex.join([pending.run_id, pending.id])
    forms = {
        "action": [("approve", ""), ("reject", " --comment WHY")],
        "outcome": [("respond", " --happened"), ("respond", " --not-happened")],
        "question": [("respond", " --message ANSWER")],
    }[pending.kind]
    if pending.run_id.startswith("-"):
        return [f"stepwell {name} {options}{more} -- {ids}" for name, more in forms]
    return [f"stepwell {name} {ids} {options}{more}" for name, more in forms]


def how_to_decide(pending: PendingReview, tenant: str | None, to: Console = output.out) -> None:
    output.say(to=to)
    for line in commands_for(pending, tenant):
        output.say(output.text("  ", (line, "cyan")), to=to)
    if pending.subject == "undo":
        output.say(f"  {_UNDO_CHOICES}", "dim", to=to)


def how_to_resume(ended: Trace, to: Console = output.out) -> None:
    if can_resume(ended):
        field("resume", output.plain(shell_command("resume", [ended.run_id])), to, "cyan")


def usage(used: Usage, to: Console = output.out) -> None:
    tokens = f"{'about ' if used.estimated else ''}{used.tokens:,} tokens"
    parts = [_count(used.steps, "step"), _count(used.tool_calls, "tool call"), tokens]
    if used.cost is not None:
        parts.append(dollars(used.cost))
    parts.append(f"{used.seconds:.1f} s of work")
    if used.waited_seconds >= 0.05:
        parts.append(f"{used.waited_seconds:,.1f} s of waiting")
    field("used", ", ".join(parts), to)


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def stop(report: StopReport, to: Console = output.out) -> None:
    if report.reason == "answered":
        return
    field("reason", report.reason, to)
    field("done", "\n".join(map(output.plain, report.done)), to)
    field("stuck at", report.blocker, to)
    field("next", report.next and report.next + (f" ({report.who})" if report.who else ""), to)
    field("summary", report.summary, to)


def ending(result: Result, to: Console = output.out) -> None:
    """Print a result, except for its answer."""
    field("SIMULATED", result.simulated and "No write was made in this run.", to, "yellow")
    stop(result.stop, to)
    field("handed to", result.agent and output.plain(result.agent), to)
    _replies(result.replies, to)
    for action in result.actions:
        _action(action, to)
    field("", result.actions_omitted and f"and {result.actions_omitted} earlier actions", to)
    for write in result.unsettled:
        what = f"{call_text(write.tool, write.arguments)} may or may not have happened"
        field("unsettled", output.plain(what), to, "bold red")
    field("limits", "\n".join(map(output.plain, result.limits)), to)
    for message in result.unread_messages:
        field(
            "unread", output.plain(f"{clip(message.text, 200) or message.id}: {message.reason}"), to
        )
    usage(result.usage, to)


def _action(action: Action, to: Console) -> None:
    by = f", approved by {', '.join(action.approved_by)}" if action.approved_by else ""
    what = clip(call_text(action.tool, action.arguments), 300)
    what = f"SIMULATED, not made: {what}" if action.simulated else what + by
    label = "undone" if action.undone else "undo" if action.undoes else "action"
    field(label, output.plain(f"{what} ({action.call})"), to, "yellow" if action.undone else "")


def _replies(replies: list[InterimReply], to: Console = output.out) -> None:
    for reply in replies:
        field("replied", output.plain(reply.text), to)


def answer_of(result: Result) -> str:
    return "\n".join(
        filter(None, [result.answer, None if result.output is None else dumps(result.output)])
    )


def state(known: State, *, whole: bool = False) -> None:
    for label, _, words in change_lines(Change.model_validate(known.model_dump())):
        field(label, output.plain(words if whole else clip(words, 300)))


def status(run_id: str, found: Status, result: Result | None, tenant: str | None) -> None:
    heading(run_id, found.status)
    if found.simulated and not result:
        field("SIMULATED", "No write is made in this run.", output.out, "yellow")
    state(found.state)
    _result_or_usage(result, found.usage)
    if not result:
        _replies(found.replies)
        waits(run_id, found.waits, found.pending_reviews, tenant)


def waits(run_id: str, every: list[Wait], reviews: list[PendingReview], tenant: str | None) -> None:
    _other_waits(run_id, every)
    for wait in every:
        if line := command_for(wait, run_id, tenant):
            field("to end it", output.plain(line), style="cyan")
    _open_reviews(reviews, tenant)


def _other_waits(run_id: str, every: list[Wait]) -> None:
    """Print the waits that need no person. The others are shown in full, as reviews."""
    for wait in every:
        if wait.ended_by != PERSON:
            field("waits for", output.plain(wait_text(wait, run_id)))


def trace(found: Trace, *, full: bool = False, hints: bool = True) -> None:
    printer = Printer(output.out, full=full)
    for event in found.events:
        printer.print(event)
    trace_end(found, hints=hints)


def trace_end(found: Trace, *, hints: bool = True) -> None:
    if found.events:
        output.say()
    outcome(found)
    _evidence(found.result.evidence if found.result else [])
    if found.events:
        field("tokens", spent(found.usage) + cached_share(found.usage))
        field("time", _time(found))
        field("began", when(found.events[0].at))
    if hints:
        how_to_resume(found)
    _open_reviews(found.pending_reviews if hints else [], found.tenant)


def outcome(found: Trace) -> None:
    heading(found.run_id, found.status)
    field("simulation", found.simulation and output.plain(simulation_text(found.simulation)))
    field("error", found.error)
    field("after", output.plain(found.after or ""))
    field("parent", output.plain(found.parent or ""))
    field("sub-agents", "\n".join(map(output.plain, found.children)))
    if execution := found.earlier_execution:
        field("partial", output.plain(f"Its earlier events are in the execution {execution}."))
    if execution := found.later_execution:
        field("partial", output.plain(f"It goes on in the execution {execution}."))
    _result_or_usage(found.result, found.usage)
    _other_waits(found.run_id, found.waits)
    after_the_end(found)


def after_the_end(found: Trace) -> None:
    for late in found.late_commits:
        what = f"{call_text(late.commit.tool, late.commit.arguments)} happened"
        line = f"{what}, and returned at {when(late.at)}, after the end: {late.commit.result}"
        field("late commit", output.plain(line), style="bold red")
    for came in found.late_callbacks:
        line = f"came at {when(came.at)}, after the end, with {callback_text(came)}"
        field("callback", output.plain(line), style="bold red")


def _time(found: Trace) -> str:
    time = found.time
    parts = [f"model {time.model_seconds:.2f} s", f"tools {time.tool_seconds:.2f} s"]
    parts.append(f"retries {time.retry_seconds:.2f} s ({time.retries})")
    return ", ".join([*parts, f"waiting {found.usage.waited_seconds:,.2f} s"])


def _result_or_usage(result: Result | None, used: Usage) -> None:
    if result:
        field("answer", answer_of(result), style="bold")
        ending(result)
    else:
        usage(used)


def _open_reviews(reviews: list[PendingReview], tenant: str | None) -> None:
    for pending in reviews:
        review(pending)
        how_to_decide(pending, tenant)
