"""Applies the events of waits other than reviews and sub-agents."""

from stepwell.loop.reducer.phases import move_to
from stepwell.schemas import events as ev
from stepwell.schemas.run import RunState


def on_opened(run: RunState, event: ev.WaitOpened) -> None:
    run.other_waits.append(event.wait)
    if call := run.open_call(event.wait.call):
        move_to(run, call, "pending")


def on_closed(run: RunState, event: ev.WaitClosed) -> None:
    wait = next((each for each in run.other_waits if each.id == event.wait_id), None)
    run.other_waits = [each for each in run.other_waits if each.id != event.wait_id]
    if wait and wait.kind == "timer" and wait.deadline:
        end = wait.deadline if event.closure == "skipped" else min(wait.deadline, event.at)
        run.timer_seconds = (run.timer_seconds or 0) + (end - wait.since).total_seconds()
        run.progress.seen.clear()  # Time has passed, so an old question may have a new answer.
