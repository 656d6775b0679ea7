"""Creates, lists and deletes the Temporal Schedules that start runs."""

import asyncio
import re
from collections.abc import AsyncIterator
from datetime import timedelta

from temporalio.api.workflowservice.v1 import ListSchedulesRequest
from temporalio.client import (
    Client,
    Schedule,
    ScheduleActionStartWorkflow,
    ScheduleAlreadyRunningError,
    ScheduleDescription,
    SchedulePolicy,
    ScheduleSpec,
)
from temporalio.service import RPCError, RPCStatusCode

from stepwell.history import reader
from stepwell.loop.ids import digest
from stepwell.schemas.base import clip, explain
from stepwell.schemas.payloads import Undecodable, pack, read_payload
from stepwell.schemas.request import WORKFLOW, Request
from stepwell.schemas.schedules import ScheduleIdTaken, ScheduleNotFound, ScheduleSummary
from stepwell.schemas.summaries import Page

ID_BYTES = 200
"""With the prefix, and the time that Temporal appends, a firing's id is within a run id's limit."""
PAGE_LIMIT = 1000
AT_ONCE = 10
TIMEOUT = timedelta(seconds=30)

_OURS = re.compile(r"stepwell(-[0-9a-f]{16})?:")


async def create(
    temporal: Client,
    schedule_id: str,
    request: Request,
    task_queue: str,
    spec: ScheduleSpec,
    policy: SchedulePolicy,
) -> ScheduleSummary:
    if not _is_valid(schedule_id):
        raise ValueError(f"id: must be 1 to {ID_BYTES} bytes of printable text")
    full_id = _prefix(request.user.tenant) + schedule_id
    action = ScheduleActionStartWorkflow(WORKFLOW, pack(request), id=full_id, task_queue=task_queue)
    try:
        handle = await temporal.create_schedule(
            full_id, Schedule(action, spec, policy), rpc_timeout=TIMEOUT
        )
    except ScheduleAlreadyRunningError:
        raise ScheduleIdTaken(schedule_id) from None
    except RPCError as error:
        if error.status == RPCStatusCode.INVALID_ARGUMENT:
            what = "cron: " if spec.cron_expressions and "spec" in error.message else ""
            raise ValueError(f"{what}Temporal refuses it: {clip(error.message, 300)}") from None
        raise
    created = await _summary(temporal, await handle.describe(rpc_timeout=TIMEOUT))
    if created.next_at is None:  # Temporal accepts the 30th of February.
        await handle.delete(rpc_timeout=TIMEOUT)
        raise ValueError(f"cron: {created.cron!r} names a day that never comes")
    return created


async def delete(temporal: Client, schedule_id: str, tenant: str | None) -> None:
    full_id = f"{_prefix(tenant)}{schedule_id}"
    if not (_is_valid(schedule_id) and await _describe(temporal, full_id)):
        raise ScheduleNotFound(schedule_id)
    try:
        await temporal.get_schedule_handle(full_id).delete(rpc_timeout=TIMEOUT)
    except RPCError as error:
        if error.status != RPCStatusCode.NOT_FOUND:
            raise
        raise ScheduleNotFound(schedule_id) from None


async def page(
    temporal: Client,
    *,
    agent: str | None,
    user: str | None,
    tenant: str | None,
    limit: int,
    cursor: str | None,
) -> Page[ScheduleSummary]:
    if not 1 <= limit <= PAGE_LIMIT:
        raise ValueError(f"limit: must be from 1 to {PAGE_LIMIT}")
    prefix, last = "" if tenant is None else _prefix(tenant), _position(cursor)
    ids = {each async for each in _all_ids(temporal) if each.startswith(prefix) and each > last}
    items: list[ScheduleSummary] = []
    async for description in _descriptions(temporal, sorted(ids)):
        found = await _summary(temporal, description)
        if agent not in (None, found.agent) or user not in (None, found.user_id):
            continue
        if len(items) == limit:
            return Page(items=items, cursor=last.encode().hex())
        items.append(found)
        last = description.id
    return Page(items=items)


def _prefix(tenant: str | None) -> str:
    """Gives each tenant its own ids. It is a digest because Temporal never encrypts an id."""
    return f"stepwell-{digest('tenant', tenant, length=16)}:" if tenant else "stepwell:"


def _is_valid(schedule_id: object) -> bool:
    printable = isinstance(schedule_id, str) and schedule_id.isprintable()
    return printable and 0 < len(str(schedule_id).encode()) <= ID_BYTES


def _position(cursor: str | None) -> str:
    try:
        last = bytes.fromhex(cursor or "").decode()
    except ValueError:
        last = ""
    if cursor and not _OURS.match(last):
        raise ValueError("cursor: is not one that a list of schedules gave")
    return last


async def _all_ids(temporal: Client) -> AsyncIterator[str]:
    """The SDK's own list raises at any schedule whose action it does not know, ours or not."""
    request = ListSchedulesRequest(namespace=temporal.namespace, maximum_page_size=PAGE_LIMIT)
    while True:
        reply = await temporal.workflow_service.list_schedules(request, retry=True, timeout=TIMEOUT)
        for entry in reply.schedules:
            if _OURS.match(entry.schedule_id):
                yield entry.schedule_id
        if not reply.next_page_token:
            return
        request.next_page_token = reply.next_page_token


async def _descriptions(temporal: Client, ids: list[str]) -> AsyncIterator[ScheduleDescription]:
    for start in range(0, len(ids), AT_ONCE):
        batch = [_describe(temporal, each) for each in ids[start : start + AT_ONCE]]
        for description in filter(None, await asyncio.gather(*batch)):
            yield description


async def _describe(temporal: Client, full_id: str) -> ScheduleDescription | None:
    """None if it is gone, or starts another kind of workflow."""
    try:
        found = await temporal.get_schedule_handle(full_id).describe(rpc_timeout=TIMEOUT)
    except RPCError as error:
        if error.status != RPCStatusCode.NOT_FOUND:
            raise
        return None
    action = found.raw_description.schedule.action.start_workflow
    return found if action.workflow_type.name == WORKFLOW and action.input.payloads else None


async def _summary(temporal: Client, description: ScheduleDescription) -> ScheduleSummary:
    raw, spec = description.raw_description, description.schedule.spec
    action, paused = raw.schedule.action.start_workflow, raw.schedule.state.paused
    summary = ScheduleSummary(
        id=description.id.partition(":")[2],
        task_queue=action.task_queue.name,
        every=spec.intervals[0].every.total_seconds() if spec.intervals else None,
        cron=spec.calendars[0].comment if spec.calendars else None,
        timezone=spec.time_zone_name,
        paused=paused,
        next_at=None if paused else min(description.info.next_action_times, default=None),
        run_ids=[each.start_workflow_result.workflow_id for each in raw.info.recent_actions][::-1],
        missed=raw.info.missed_catchup_window,
    )
    try:
        [body] = await reader.decode(temporal.data_converter, action.input.payloads[:1])
        request = read_payload(Request, body)
    except Undecodable as error:
        summary.unreadable = str(error)
    except ValueError as error:
        summary.unreadable = f"The request is malformed: {explain(error)}"
    else:
        summary.agent, summary.input = request.agent, request.input
        summary.user_id, summary.tenant = request.user.id, request.user.tenant
    return summary
