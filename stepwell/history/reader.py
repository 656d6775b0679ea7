"""Reads a run's events out of its Temporal histories, with no worker and no user code."""

from collections.abc import AsyncGenerator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime

from temporalio.api.common.v1 import Payload
from temporalio.api.history.v1 import HistoryEvent
from temporalio.client import Client
from temporalio.common import RawValue
from temporalio.converter import DataConverter
from temporalio.service import RPCError, RPCStatusCode

from stepwell.schemas import limits
from stepwell.schemas.base import Json, clean
from stepwell.schemas.continue_as_new import Handover, is_handover
from stepwell.schemas.errors import RunNotFound
from stepwell.schemas.events import Event
from stepwell.schemas.jobs import Job
from stepwell.schemas.payloads import read_payload, receive
from stepwell.schemas.request import WORKFLOW
from stepwell.schemas.result import Interruption
from stepwell.schemas.reviews import DECISIONS, Decision


@dataclass
class History:
    """What Temporal's histories hold of one run: its request, its events, and how it closed."""

    events: list[Event] = field(default_factory=list)
    """They start above `seq` 0 if Temporal has dropped the run's early executions."""
    request: Json = field(default_factory=dict)
    interruption: Interruption | None = None
    error: str | None = None
    started_at: datetime | None = None
    closed_at: datetime | None = None
    previous: str | None = None
    """The execution that the earliest one read continues."""
    next: str | None = None
    was_reset: bool = False
    """The latest execution began with a reset."""
    last_event_id: int = 0
    """Of Temporal's events in the latest execution, the last that is sure to stay."""
    decisions: list[Decision] = field(default_factory=list)
    """Those that came as signals, and that no worker has taken yet."""


async def read(temporal: Client, run_id: str, execution: str | None = None) -> History:
    """Read a whole run, backwards from its current execution, leaving out what a reset has undone."""
    whole = await read_one(temporal, run_id, execution)
    await read_earlier(temporal, run_id, whole)
    return whole


async def read_earlier(temporal: Client, run_id: str, whole: History, down_to: int = -1) -> None:
    """Add the executions that `whole` continues, until it has the event with this `seq`."""
    while whole.previous:
        first = whole.events[0].seq if whole.events else float("inf")
        if first <= down_to:
            break
        try:
            earlier = await read_one(temporal, run_id, whole.previous)
        except RunNotFound:
            break
        whole.events[:0] = [event for event in earlier.events if event.seq < first]
        whole.request, whole.started_at = earlier.request, earlier.started_at
        whole.previous = earlier.previous


async def read_one(temporal: Client, run_id: str, execution: str | None) -> History:
    """Read one execution, by default the current one."""
    history = History()
    async for item in fetch(temporal, run_id, execution, wait=False):
        await absorb(history, item, temporal.data_converter)
    return history


async def fetch(
    temporal: Client, run_id: str, execution: str | None, *, wait: bool
) -> AsyncGenerator[HistoryEvent, None]:
    handle = temporal.get_workflow_handle(run_id, run_id=execution)
    try:
        async for item in handle.fetch_history_events(wait_new_event=wait):
            started = item.workflow_execution_started_event_attributes
            if item.event_id == 1 and started.workflow_type.name != WORKFLOW:
                raise RunNotFound(run_id)
            yield item
    except RPCError as error:
        if error.status in (RPCStatusCode.NOT_FOUND, RPCStatusCode.INVALID_ARGUMENT):
            raise RunNotFound(run_id) from None
        raise


async def absorb(history: History, item: HistoryEvent, converter: DataConverter) -> None:
    """Add to `history` what one of Temporal's history events holds."""
    kind = (item.WhichOneof("attributes") or "").removesuffix("_event_attributes")
    if kind not in ("workflow_task_scheduled", "workflow_task_started"):
        history.last_event_id = item.event_id
    if kind == "activity_task_scheduled":
        payloads = item.activity_task_scheduled_event_attributes.input.payloads
        job = read_payload(Job, (await decode(converter, payloads))[0])
        last = history.events[-1].seq if history.events else (job.fresh or 0) - 1
        history.events += [event for event in job.events or () if event.seq > last]
    elif kind == "workflow_task_completed":
        history.decisions = []
    elif kind == "workflow_task_failed":
        history.was_reset |= bool(item.workflow_task_failed_event_attributes.base_run_id)
    elif kind == "workflow_execution_signaled":
        signal = item.workflow_execution_signaled_event_attributes
        if signal.signal_name in DECISIONS:
            with suppress(ValueError, KeyError):
                body = receive(
                    await decode(converter, signal.input.payloads), limits.DECISION_BYTES
                )
                history.decisions.append(Decision(**{"decision": signal.signal_name} | body))
    elif kind == "workflow_execution_started":
        await _started(history, item, converter)
    elif kind == "workflow_execution_continued_as_new":
        history.next = (
            item.workflow_execution_continued_as_new_event_attributes.new_execution_run_id
        )
    elif kind in _CLOSINGS:
        history.closed_at = item.event_time.ToDatetime(UTC)
        history.interruption = _CLOSINGS[kind]
        if kind == "workflow_execution_failed":
            failure = item.workflow_execution_failed_event_attributes.failure
            history.error = clean(
                str(getattr(await converter.decode_failure(failure), "message", ""))
            )
        elif kind == "workflow_execution_terminated":
            history.error = (
                clean(item.workflow_execution_terminated_event_attributes.reason) or None
            )


_CLOSINGS: dict[str, Interruption | None] = {
    "workflow_execution_completed": None,
    "workflow_execution_failed": "failed",
    "workflow_execution_terminated": "terminated",
    "workflow_execution_canceled": "terminated",
    "workflow_execution_timed_out": "timed_out",
}


async def _started(history: History, item: HistoryEvent, converter: DataConverter) -> None:
    started = item.workflow_execution_started_event_attributes
    history.started_at = item.event_time.ToDatetime(UTC)
    args = await decode(converter, started.input.payloads)
    if started.continued_execution_run_id and args and is_handover(args[0].payload.data):
        history.previous = started.continued_execution_run_id
        history.events += read_payload(Handover, args[0]).outbox
    else:
        with suppress(ValueError):
            history.request = receive(args, limits.PAYLOAD_BYTES)


async def decode(converter: DataConverter, payloads: Sequence[Payload]) -> list[RawValue]:
    values: list[RawValue] = await converter.decode(payloads, [RawValue] * len(payloads))
    return values
