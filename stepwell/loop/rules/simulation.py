"""Forks and evals: runs that pass today's gate, but in which no write runs and nobody is asked."""

from collections.abc import Iterator, Sequence
from datetime import datetime

from stepwell.loop.reducer import apply
from stepwell.loop.rules import answers, conversation, group_writes, tool_calls, user_input, writes
from stepwell.schemas import events as ev
from stepwell.schemas.call_results import ToolReturned
from stepwell.schemas.calls import ObservationStatus
from stepwell.schemas.files import FileRef
from stepwell.schemas.jobs import Simulated
from stepwell.schemas.run import OpenCall, RunState

NOBODY = "(simulated)"


def forked(events: Sequence[ev.Event], step: int) -> ev.Inherited:
    """The run as it stood when its model was asked for this step. Raises ValueError."""
    starts = {event.step: n for n, event in enumerate(events) if isinstance(event, ev.Decided)}
    run = apply.rebuild(events[: starts[step]]) if step in starts else None
    if run is None:
        known = f"its steps go from {min(starts)} to {max(starts)}" if starts else "it has none"
        raise ValueError(f"The run has no step {step} of its own; {known}.")
    # The source is not among `runs`: its later observations have the ids of the fork's own.
    update = {"state": run.state, "steps": step - 1, "unsettled": [], "runs": run.earlier_runs}
    update["group_writes"] = [
        write.model_copy(update={"reservation": None}) for write in run.ledger.group_writes or ()
    ] or None
    return conversation.inherited(run).model_copy(update=update)


def recorded_time(run: RunState) -> datetime | None:
    """What the model is to take for now, in a fork or an eval."""
    times = run.started.recorded_times or {}
    reached = [step for step in times if step <= run.usage.steps + 1]
    return times[max(reached)] if reached else None


def call_simulated(run: RunState, call: OpenCall, found: Simulated) -> Iterator[ev.Event]:
    result = found.result
    if result.ruling:
        yield from tool_calls.verdict_events(call, result.ruling)
    wrote = isinstance(result, ToolReturned) and writes.tool_of(run, call).writes
    if wrote and writes.is_repeat(run, call):
        yield from writes.repeat(run, call)
        return
    for action in found.actions:
        action = action.model_copy(update={"at": run.now})
        if wrote:
            action.undoes = group_writes.reversed_by(run, call)
        for_undo = result.for_undo if isinstance(result, ToolReturned) else None
        kept = group_writes.of(run, call, action, for_undo) if wrote else None
        yield ev.Acted(action=action, group_write=kept)
    yield from tool_calls.call_finished(run, call, result)


def reviews_skipped(run: RunState) -> Iterator[ev.Event]:
    """Held text goes on as if approved. A question gets the next answer that the user once gave."""
    for review in list(run.reviews):
        call = run.open_call(review.call)
        asked = call is not None and review.kind == "question"
        answer = run.recorded_answers[0] if asked and run.recorded_answers else None
        yield ev.ReviewClosed(
            review_id=review.id,
            closure=("responded" if answer else "expired") if asked else "approved",
            by=[NOBODY],
        )
        if call and asked:
            status: ObservationStatus = "responded" if answer else "rejected"
            seen = tool_calls.observation(call, status, answer or "No answer came.")
            seen.files = _files_of_next_answer(run) if answer else None
            yield from tool_calls.observe(run, call, seen)
        elif review.subject == "input":
            yield from user_input.review_closed(run, review, "approved", None)
        elif review.subject == "answer":
            yield from answers.review_closed(run, "approved", None)


def _files_of_next_answer(run: RunState) -> list[FileRef] | None:
    given = len(run.started.recorded_answers or ()) - len(run.recorded_answers)
    return next(iter((run.started.recorded_files or [])[given:]), None) or None
