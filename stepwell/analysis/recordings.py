"""Extracts the recorded calls from a run's events, for forks and cases, and looks a call up in them."""

from collections.abc import Collection, Sequence
from datetime import datetime

from stepwell.schemas import events as ev
from stepwell.schemas.base import Json
from stepwell.schemas.calls import Action, Observation
from stepwell.schemas.cases import RecordedCall, Recording
from stepwell.schemas.state import Change


def recording_of(events: Sequence[ev.Event]) -> Recording:
    """The results that tools and people gave. Verdicts are left out: the current gate gives its own."""
    recording = Recording(times=times_of(events) or None)
    asked: dict[str, Json] = {}
    verified: dict[str, ev.Verified] = {}
    reviewed: set[str | None] = set()
    pending: set[str] = set()
    actions: list[Action] = []
    answers: list[Observation] = []
    own: set[str] = set()
    for event, following in zip(events, [*events[1:], None], strict=True):
        if isinstance(event, ev.Started):
            own.add(event.run_id)
            recording.context = event.context
        elif isinstance(event, ev.Said) and not event.message_id:
            recording.files = event.files
        elif isinstance(event, ev.Inherited):
            recording.inherited = event
            own.update(event.runs)
        elif isinstance(event, ev.Decided):
            asked = {call.id: call.arguments for call in event.calls}
        elif isinstance(event, ev.CallIssued):
            asked[event.call.id] = event.call.arguments
        elif isinstance(event, ev.Verified):
            verified[event.call] = event
        elif isinstance(event, ev.ReviewOpened) and event.review.kind == "action":
            reviewed.add(event.review.call)
        elif isinstance(event, ev.CallPending):
            pending.add(event.pending.call)
        elif isinstance(event, ev.Acted):
            actions.append(event.action)
        elif isinstance(event, ev.Observed) and event.observation.tool == "ask_user":
            answers += [event.observation] if event.observation.status == "responded" else []
        elif isinstance(event, ev.Observed) and not event.observation.same_as:
            seen = event.observation
            ran = event.timing or (seen.id in pending and seen.status in ("ok", "error", "failed"))
            if ran or seen.replayed or seen.status in ("rejected", "responded"):
                call = RecordedCall(
                    step=event.step,
                    asked=asked.get(seen.id, {}),
                    observation=seen,
                    change=_tool_change(following),
                    verified=verified.get(seen.id),
                    # Its own or its sub-agent's, not an earlier call's that came to light.
                    actions=[a for a in actions if a.call == seen.id or a.run_id not in own],
                    reviewed=seen.id in reviewed,
                )
                recording.calls.append(call)
            actions = []
    recording.answers = [each.text for each in answers]
    if any(each.files for each in answers):
        recording.answer_files = [each.files or [] for each in answers]
    return recording


def times_of(events: Sequence[ev.Event]) -> dict[int, datetime]:
    """The time that the model was told, from each step on. Before that, when the run began."""
    times = {0: events[0].at} if events else {}
    for event in events:
        if isinstance(event, ev.Decided) and event.note and event.note.time:
            times[event.step] = event.note.time
    return times


def _tool_change(event: ev.Event | None) -> Change | None:
    """The part of a change that the tool stated. The rest follows from the rules."""
    if not isinstance(event, ev.StateChanged):
        return None
    stated = {
        name: getattr(event.change, name) for name in ("facts", "retracted", "flags", "unflagged")
    }
    return Change(**stated) if any(stated.values()) else None


def find(
    recording: Recording,
    tool: str,
    forms: Sequence[Json],
    *,
    from_step: int,
    used: Collection[str | None],
    reviewed: bool,
) -> RecordedCall | None:
    """The call's next unused result, or else its last. `forms` are its arguments, raw and validated.

    What a reviewer made of a call holds only if the call needs a reviewer today as well.
    """
    found = []
    for call in recording.calls:
        seen = call.observation
        as_it_ran = seen.arguments in forms and seen.status not in ("rejected", "responded")
        as_asked = call.asked in forms and (reviewed or not call.reviewed)
        if seen.tool == tool and (as_it_ran or as_asked):
            found.append(call)
    unused = (c for c in found if c.step >= from_step and c.observation.id not in used)
    return next(unused, found[-1] if found else None)
