"""Replies to the user while the run waits.

The model is shown its context, where each open call stands, and the new messages. That is no step:
it joins no context, and no call runs but `withdraw`. The messages are read as ever once the wait is
over, with a note of what was replied.
"""

from collections.abc import Iterator

from stepwell.loop.rules import budgets, held_writes, tool_calls, undo
from stepwell.loop.rules.describe import describe
from stepwell.loop.waits import waits_of
from stepwell.schemas import events as ev
from stepwell.schemas.calls import Call, ObservationStatus
from stepwell.schemas.jobs import Reply
from stepwell.schemas.reviews import ShownMessage
from stepwell.schemas.run import OpenCall, RunState

ORDER = (
    "The run is waiting, and the user has written meanwhile. Reply to them now, in words: say what "
    "is done, and what is still waited for. Call no tool, since none can run until the wait is over."
)
WITHDRAWN = "You withdrew this call after the user's message, so it did not run."


def is_wanted(run: RunState) -> bool:
    """Whether messages get a reply now. They have to be screened first."""
    if not (run.spec.reply_while_waiting and run.unread and run.heard):
        return False
    return bool(waits_of(run)) and not (run.stopping or run.simulation)


def unanswered(run: RunState) -> list[ShownMessage]:
    if not is_wanted(run):
        return []
    return [m for m in run.shown or () if m.id in run.unread and m.id not in (run.replied or ())]


def obstacle(run: RunState, messages: list[ShownMessage]) -> str | None:
    """Why these messages can have no reply."""
    if not any(map(_is_readable, messages)):
        return "A guardrail keeps the message from the model."
    ending = budgets.exhausted(run, next_step=False)
    return ending.stop.blocker if ending else None


def _is_readable(message: ShownMessage) -> bool:
    return bool(message.text) and not message.held


def entries(run: RunState) -> list[ev.Entry]:
    """What follows the context."""
    open_calls = [call for call in run.calls if call.phase != "done" and not call.issued]
    found: list[ev.Entry] = [
        ev.Observed(observation=tool_calls.observation(call, *_standing(run, call)))
        for call in open_calls
    ]
    for message in filter(_is_readable, run.shown or ()):
        found.append(ev.Said(text=message.text or "", message_id=message.id))
        if message.files:
            found.append(ev.Told(text="It came with files, which you get once the wait is over."))
        found += replied_to(run, message.id)
    for write in undo.being_undone(run):
        text = f"{describe(write)} is being undone. Do not report it as done, or as undone."
        found.append(ev.Told(text=text, undone=write.call))
    lines = [ORDER]
    if run.undoing:
        lines.append(f"The runtime is undoing writes. {run.undoing.reason}")
    if can := [f"{c.call.id}: {describe(c.call)}" for c in open_calls if _can_withdraw(run, c)]:
        lines.append("But if the user no longer wants one of these, call withdraw with its id:")
    return [*found, ev.Told(text="\n".join([*lines, *can]))]


def replied_to(run: RunState, message_id: str | None) -> list[ev.Told]:
    replies = (reply for reply in run.replies or () if reply.messages[-1] == message_id)
    return [ev.Told(text=f"While the run waited, you replied: {reply.text}") for reply in replies]


def _standing(run: RunState, call: OpenCall) -> tuple[ObservationStatus, str]:
    if call.withheld:
        return "held", "The tool has run, and a person is looking at its result."
    if call.key:
        return "unknown", "It is under way. Do not say that it is done, or that it is not."
    if run.child and run.child.call == call.call.id:
        return "unknown", "The sub-agent is at work. What it has done is not known yet."
    if any(review.call == call.call.id for review in run.reviews):
        return "held", "It is waiting for a person."
    wait = next((each for each in run.other_waits if each.call == call.call.id), None)
    if wait and wait.deadline:
        return "held", f"It is waiting, until {wait.deadline:%Y-%m-%d %H:%M} UTC at the latest."
    return "held", "It is waiting for its turn."


def _can_withdraw(run: RunState, call: OpenCall) -> bool:
    tool = run.spec.tool(call.call.tool)
    delegated = run.child and run.child.call == call.call.id
    if tool is None or tool.risk == "control" or call.issued or delegated:
        return False
    return held_writes.has_not_begun(run, call)


def to_withdraw(run: RunState, reply: Reply) -> list[OpenCall]:
    named = [call.arguments.get("call") for call in reply.calls if call.tool == "withdraw"]
    return [c for c in run.calls if c.call.id in named and _can_withdraw(run, c)]


def withdraw(run: RunState, calls: list[OpenCall]) -> Iterator[ev.Event]:
    for call in calls:
        yield from tool_calls.abandon(run, call, WITHDRAWN)
    for wait in [wait for wait in run.other_waits if wait.kind in ("key", "lock")]:
        yield ev.WaitClosed(wait_id=wait.id, closure="woken")


def words_of(reply: Reply) -> str | None:
    """The reply's text for the user. None if it has none, or goes with a call that will not run."""
    match reply.calls:
        case []:
            return reply.text if reply.finish == "stop" else None
        case [Call(tool="final_answer", arguments={"answer": str(answer)})]:
            return answer
    return None


def sent_back(words: str | None, problems: list[str]) -> ev.Told:
    listed = "\n".join(f"- {problem}" for problem in problems)
    quoted = f' "{words}"' if words else ""
    return ev.Told(
        text=f"Your reply{quoted} was not delivered:\n{listed}\nWrite a new one, in words."
    )
