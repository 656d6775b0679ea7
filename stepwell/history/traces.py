"""Builds a run's trace from its history, or from the store once Temporal has dropped that."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

from temporalio.api.common.v1 import Payloads
from temporalio.api.history.v1 import HistoryEvent
from temporalio.client import Client
from temporalio.common import RawValue
from temporalio.converter import DataConverter

from stepwell.analysis import steps
from stepwell.analysis.timing import time_spent
from stepwell.history import reader
from stepwell.history.reader import History
from stepwell.loop.reducer import apply
from stepwell.loop.rules import conversation, result
from stepwell.loop.waits import waits_of
from stepwell.schemas import jobs
from stepwell.schemas.continue_as_new import Handover, TextPage
from stepwell.schemas.errors import RunNotFound
from stepwell.schemas.events import Delegated, Event, Started, for_readers
from stepwell.schemas.payloads import read_payload, unpack
from stepwell.schemas.result import Usage
from stepwell.schemas.run import RunState
from stepwell.schemas.state import State
from stepwell.schemas.trace import Step, Trace

if TYPE_CHECKING:
    from stepwell.store import Store


FROM_THE_STORE = (
    "Temporal has dropped some or all of this history. The store keeps no reasoning, "
    "so any that was sent back to the model is missing here."
)


@dataclass
class SingleExecution(History):
    """One execution, read without the others."""

    base: RunState | None = None
    """The run's state at the continue-as-new that began this execution."""


async def find(
    temporal: Client, store: Callable[[], "Store | None"], run_id: str, execution: str | None = None
) -> History:
    """A run's events, from Temporal or the store. Raises RunNotFound if neither has its beginning."""
    found = None
    with suppress(RunNotFound):
        found = await reader.read(temporal, run_id, execution)
        if not found.previous:
            return found
    opened = store()
    stored = await opened.events(run_id) if opened else []
    summary = await opened.run(run_id) if opened and found is None else None
    if found and stored and found.events and len(stored) >= found.events[0].seq:
        found.events[:0] = stored[: found.events[0].seq]
        return found
    if found:
        raise RunNotFound(
            run_id,
            f"Temporal has dropped the beginning of run {run_id!r}, and the store lacks it. "
            "Check that STEPWELL_DATABASE_URL names the workers' database.",
        )
    if summary is None:
        raise RunNotFound(run_id)
    asked = {"agent": summary.agent, "user": {"id": summary.user_id, "tenant": summary.tenant}}
    record = History(events=stored, request=asked, error=summary.error)
    if summary.status in ("failed", "terminated", "timed_out"):
        record.interruption = summary.status
    return record


async def read_execution(
    items: Sequence[HistoryEvent], converter: DataConverter
) -> SingleExecution:
    record = SingleExecution()
    for item in items:
        await reader.absorb(record, item, converter)
    if record.previous:
        given = items[0].workflow_execution_started_event_attributes.input
        handover = read_payload(Handover, await _first(given, converter))
        whole = await _unparked(items, converter) if handover.parked else None
        record.base = steps.run_after(handover.since, whole) if whole else handover.run
    if record.next:
        left = items[-1].workflow_execution_continued_as_new_event_attributes.input
        last = record.events[-1].seq if record.events else -1
        outbox = read_payload(Handover, await _first(left, converter)).outbox
        record.events += [event for event in outbox if event.seq > last]
    return record


async def _unparked(items: Sequence[HistoryEvent], converter: DataConverter) -> RunState | None:
    """A state that was too large for continue-as-new, from the activities that fetched it back."""
    fetches, text = set(), ""
    for item in items:
        done = item.activity_task_completed_event_attributes
        if item.activity_task_scheduled_event_attributes.activity_type.name == jobs.UNPARK:
            fetches.add(item.event_id)
        elif done.scheduled_event_id in fetches:
            page = unpack(TextPage, await _first(done.result, converter))
            text += page.text
            if not page.more:
                return RunState.model_validate_json(text, extra="ignore")
    return None


async def _first(given: Payloads, converter: DataConverter) -> RawValue:
    return (await reader.decode(converter, given.payloads[:1]))[0]


def step_of(record: History, number: int) -> Step:
    part = record if isinstance(record, SingleExecution) else None
    step = steps.step_of(record.events, number, part.base if part else None)
    if part is None and (record.started_at is None or record.previous):
        step.caveats.append(FROM_THE_STORE)
    return step


def trace_of(run_id: str, record: History) -> Trace:
    part = record if isinstance(record, SingleExecution) else SingleExecution()
    return trace_with(run_id, record, steps.run_after(record.events, part.base), record.events)


def trace_with(
    run_id: str, record: History, run: RunState | None, events: Sequence[Event]
) -> Trace:
    """`run` is the state after the record's events, and `events` are those to be shown."""
    part = record if isinstance(record, SingleExecution) else SingleExecution()
    user = record.request.get("user")
    started = next((e for e in run.context[:1] if isinstance(e, Started)), None) if run else None
    asked_agent, asked_user = record.request.get("agent"), user if isinstance(user, dict) else {}
    interruption = None if run and run.result else record.interruption
    live = run if run and not (record.interruption or run.result) else None
    return Trace(
        run_id=run_id,
        agent=run.spec.name if run else _text(asked_agent),
        user_id=run.user.id if run else _text(asked_user.get("id")),
        tenant=run.user.tenant if run else _text(asked_user.get("tenant")) or None,
        parent=run.parent if run else None,
        children=[event.run_id for event in events if isinstance(event, Delegated)],
        after=started.after if started else None,
        conversation=conversation.id_of(run) if run and started else None,
        context=started.context if started else None,
        simulation=run.simulation if run else None,
        status=interruption or (apply.status_word(run) if run else "running"),
        error=record.error,
        state=run.state if run else State(),
        usage=run.usage if run else Usage(),
        time=time_spent(events),
        pending_reviews=live.pending_reviews if live else [],
        waits=waits_of(live) if live else [],
        result=result.final_result(run) if run else None,
        events=[for_readers(event) for event in events],
        earlier_execution=part.previous,
        later_execution=part.next,
    )


async def add_late(trace: Trace, store: Callable[[], "Store | None"]) -> None:
    """Add the writes and callbacks that came after the run's end. A store that is down gives none.

    They are looked for only where a write was in doubt or in flight, or a call was pending.
    """
    kinds = {event.type for event in trace.events}
    in_doubt = ("write_started" if trace.result is None else "write_doubted") in kinds
    if trace.status in ("running", "waiting") or not (in_doubt or "call_pending" in kinds):
        return
    from stepwell.store import StoreError, callbacks

    with suppress(StoreError):
        if opened := store():
            trace.late_commits = await opened.late_commits(trace.run_id)
            trace.late_callbacks = await callbacks.after_end(opened.database, trace.run_id)


def _text(value: object) -> str | None:
    return value if isinstance(value, str) else None
