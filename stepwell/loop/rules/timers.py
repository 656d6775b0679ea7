"""The model's `wait` tool: a timer that a message ends early."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

from stepwell.loop.rules import builtin_tools, tool_calls
from stepwell.schemas import events as ev
from stepwell.schemas.run import OpenCall, RunState
from stepwell.schemas.waits import Wait


def began(run: RunState, call: OpenCall, asked: builtin_tools.WaitFor) -> Iterator[ev.Event]:
    seconds, left = _seconds(run, asked), (run.spec.wait or 0) - (run.timer_seconds or 0)
    if seconds > left + 0.001:
        advice = "Wait less, or answer" if left >= 1 else "Answer"
        text = f"You may wait {max(left, 0):.0f} more seconds in all. {advice} with what you have."
        yield from tool_calls.settle(run, call, "invalid", text)
        return
    if seconds <= 0:
        yield from tool_calls.settle(run, call, "noted", "That time has passed already.")
        return
    wait = Wait(
        id=f"timer-{call.call.id}",
        kind="timer",
        run_id=run.run_id,
        ended_by="time",
        since=run.now,
        deadline=run.now + timedelta(seconds=seconds),
        reason=asked.reason,
        call=call.call.id,
    )
    yield ev.WaitOpened(wait=wait)
    if run.simulation:
        yield from _ended(run, wait, "skipped", _is_over(wait))


def _seconds(run: RunState, asked: builtin_tools.WaitFor) -> float:
    """A time with no zone is the user's. In a simulation, now is when the model was told it is."""
    if asked.until is None:
        return asked.seconds or 0
    zone = ZoneInfo(run.user.timezone) if run.user.timezone else UTC
    until = asked.until if asked.until.tzinfo else asked.until.replace(tzinfo=zone)
    times = run.started.recorded_times or {}
    now = max((at for step, at in times.items() if step <= run.usage.steps), default=run.now)
    return (until - now).total_seconds()


def open_timer(run: RunState) -> Wait | None:
    return next((wait for wait in run.other_waits if wait.kind == "timer" and wait.call), None)


def elapsed(run: RunState, wait_id: str, now: datetime) -> Iterator[ev.Event]:
    wait = next(wait for wait in run.other_waits if wait.id == wait_id)
    return _ended(run, wait, "expired", _is_over(wait))


def interrupted(run: RunState) -> Iterator[ev.Event]:
    wait = open_timer(run)
    assert wait and wait.deadline
    left = (wait.deadline - run.now).total_seconds()
    text = f"The wait ended {left:.0f} seconds early, since the user has sent a message."
    return _ended(run, wait, "message", text)


def _is_over(wait: Wait) -> str:
    assert wait.deadline is not None
    return f"You have waited {(wait.deadline - wait.since).total_seconds():.0f} seconds."


def _ended(run: RunState, wait: Wait, closure: str, text: str) -> Iterator[ev.Event]:
    yield ev.WaitClosed(wait_id=wait.id, closure=closure)
    if call := run.open_call(wait.call):
        yield from tool_calls.settle(run, call, "noted", text)
