"""Reads what a run wrote in the executions that a reset has undone."""

import json
from contextlib import suppress

from temporalio import activity
from temporalio.client import Client
from temporalio.service import RPCError

from stepwell.activities import sub_agents
from stepwell.activities.runtime import Runtime, run_id
from stepwell.history import reader
from stepwell.loop import atomic
from stepwell.loop.reducer import apply
from stepwell.loop.rules import conversation, repeats
from stepwell.schemas import events as ev
from stepwell.schemas import jobs
from stepwell.schemas.calls import Action, Unsettled
from stepwell.schemas.errors import RunNotFound
from stepwell.schemas.run import OpenCall, RunState
from stepwell.schemas.undo import GroupWrite

MOST_WRITES = 100


async def before_reset(runtime: Runtime, job: jobs.BeforeResetJob) -> ev.ResetNoticed:
    """A sub-agent that an undone execution left running is cancelled, and its writes count too."""
    made: dict[str, Action] = {}
    unsettled: dict[str, Unsettled] = {}
    group_writes: dict[str, GroupWrite] = {}
    undone: dict[str, None] = {}
    undoing: dict[str, str] = {}
    asked_as: dict[str, list[str]] = {}
    for record in await _undone(runtime.temporal):
        run = apply.rebuild(record.events)
        if run is None or run.origin != job.origin:
            continue
        if run.child:
            with suppress(RPCError):  # It has ended.
                await runtime.temporal.get_workflow_handle(run.child.run_id).cancel()
            await sub_agents.catch_up(runtime, run)
        calls = list(run.calls)
        conversation.close_terminated(run)
        undoing |= {call.key: call.undoes.key for call in calls if call.key and call.undoes}
        undone |= {event.key: None for event in record.events if isinstance(event, ev.Undone)}
        asked_as |= repeats.fingerprints_by_key(record.events)
        made |= {action.key: action for action in run.ledger.actions}
        unsettled |= {write.key: _in_full(run, calls, write) for write in run.ledger.unsettled}
        group_writes |= {write.key: write for write in _group_writes(run, record.events)}
    current = (await reader.read(runtime.temporal, run_id())).events
    known = {event.action.key for event in current if isinstance(event, ev.Acted)}
    doubted = [write for key, write in unsettled.items() if key not in made and key not in known]
    made |= {key: made[key].model_copy(update={"undone": True}) for key in undone if key in made}
    # A person's decision to leave a write is lost with the reset, so they are asked again.
    standing = [
        write.model_copy(update={"stands": None})
        for key, write in group_writes.items()
        if key in made and key not in known and not made[key].undone
    ]
    if len(standing) > MOST_WRITES and (now := apply.rebuild(current)):
        standing = atomic.worth_keeping(now, standing, MOST_WRITES)
    lost = [action for key, action in made.items() if key not in known][-MOST_WRITES:]
    doubted = doubted[-MOST_WRITES:]
    keys = [write.key for write in (*lost, *doubted)]
    return ev.ResetNoticed(
        made=lost,
        unsettled=doubted,
        group_writes=standing[-MOST_WRITES:] or None,
        undone=list(undone)[-MOST_WRITES:] or None,
        undoing={w.key: undoing[w.key] for w in doubted if w.key in undoing} or None,
        fingerprints={key: asked_as[key] for key in keys if key in asked_as} or None,
    )


def _group_writes(run: RunState, events: list[ev.Event]) -> list[GroupWrite]:
    """The ledger alone would not do, since it drops whole groups, as at a handoff."""
    recorded = [e.group_write for e in events if isinstance(e, ev.Acted) and e.group_write]
    return [*recorded, *(run.ledger.group_writes or ())]


def _in_full(run: RunState, calls: list[OpenCall], write: Unsettled) -> Unsettled:
    """A write of a group may have to be undone, which needs its arguments uncut."""
    cleared = next((call.clearance for call in calls if call.key == write.key), None)
    if cleared and atomic.is_grouped(run.spec, write.tool):
        return write.model_copy(update={"arguments": cleared.arguments})
    return write


async def _undone(temporal: Client) -> list[reader.History]:
    """Each other line of executions under this id, read back from its last one."""
    current = activity.info().workflow_run_id or ""
    left, seen, found = await _other_executions(temporal, current), {current}, []
    while left:
        if (execution := left.pop(0)) in seen:
            continue
        seen.add(execution)
        with suppress(RunNotFound):
            record = await reader.read_one(temporal, run_id(), execution)
            if record.next:
                left.append(record.next)
            else:
                await reader.read_earlier(temporal, run_id(), record)
                found.append(record)
    return found


async def _other_executions(temporal: Client, current: str) -> list[str]:
    """The history names the execution that was reset. Only the list has those of earlier resets."""
    history = reader.fetch(temporal, run_id(), current, wait=False)
    bases = [item.workflow_task_failed_event_attributes.base_run_id async for item in history]
    listed = []
    with suppress(RPCError):
        query = f"WorkflowId = {json.dumps(run_id(), ensure_ascii=False)}"
        listed = [each.run_id async for each in temporal.list_workflows(query)]
    return [*filter(None, bases), *listed]
