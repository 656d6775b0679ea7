"""The in-memory service, with what the simulation needs of a server besides: resets and lists.

A reset replays an execution's first tasks into a new one. As on a server, the activities and timers
that were pending at that point start again, and later signals and updates are sent again.
"""

import asyncio
import json
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from random import Random
from typing import Any

from temporalio.bridge.proto.workflow_activation import WorkflowActivationJob
from temporalio.bridge.proto.workflow_commands import WorkflowCommand

from stepwell.schemas.request import RESUME_PREFIX
from stepwell.schemas.undo import UNDO_PREFIX
from stepwell.testing.in_memory.clock import Clock
from stepwell.testing.in_memory.execution import Execution, StartRequest
from stepwell.testing.in_memory.service import InMemoryService, Json, _needs_a_person

NOTICE_SECONDS = 5
"""An activity hears that its execution has closed with a heartbeat, within this long."""

_RESOLVED_BY = {
    "start_timer": "fire_timer",
    "schedule_activity": "resolve_activity",
    "schedule_local_activity": "resolve_activity",
    "start_child_workflow_execution": "resolve_child_workflow_execution",
    "signal_external_workflow_execution": "resolve_signal_external_workflow",
    "request_cancel_external_workflow_execution": "resolve_request_cancel_external_workflow",
}


@dataclass
class Task:
    """One workflow task: how the execution stood before it, its jobs, and its commands."""

    at: float
    events: int
    length: int
    size: int
    jobs: list[WorkflowActivationJob]
    commands: list[WorkflowCommand] = field(default_factory=list)


def _variant(message: WorkflowActivationJob | WorkflowCommand) -> tuple[str, Any]:
    name = str(message.WhichOneof("variant"))
    return name, getattr(message, name)


class RecordedExecution(Execution):
    def __init__(self, service: "Server", start: StartRequest, run_id: str) -> None:
        self.tasks: list[Task] = []
        self.original_run_id = run_id
        self._replayed: list[WorkflowCommand] | None = None
        super().__init__(service, start, run_id)

    @property
    def is_replaying(self) -> bool:
        return self._replayed is not None

    def _activate(self, jobs: list[WorkflowActivationJob]) -> None:
        if self._replayed is None and not self.closed and not jobs[0].HasField("query_workflow"):
            now, events = self._clock.time(), len(self.history)
            self.tasks.append(Task(now, events, self._length, self._size, jobs))
        super()._activate(jobs)

    def _carry_out(self, command: WorkflowCommand) -> None:
        if self._replayed is not None:
            self._replayed.append(command)
            return
        if not command.HasField("respond_to_query"):
            self.tasks[-1].commands.append(command)
        fired = command.HasField("cancel_timer") and command.cancel_timer.seq not in self._timers
        if not fired:  # Before the reset that made this execution.
            super()._carry_out(command)

    def let_activities_linger(self, seconds: float) -> None:
        """Call it before closing the execution from outside. Its activities go on for a moment."""
        for each in self._activities.values():
            each._abandoned = True
            asyncio.get_running_loop().call_later(seconds, each.task.cancel)
            if each._retry:
                self._clock.cancel(each._retry)
        self._activities.clear()

    def pending_before(self, point: int) -> list[tuple[float, WorkflowCommand]]:
        """What earlier tasks had asked for, and when, that was unresolved as this task began."""
        pending: dict[tuple[str, int], tuple[float, WorkflowCommand]] = {}
        for number, task in enumerate(self.tasks[: point + 1]):
            for name, body in map(_variant, task.jobs):
                pending.pop((name, getattr(body, "seq", 0)), None)
            for command in task.commands if number < point else ():
                name, body = _variant(command)
                if name in _RESOLVED_BY:
                    pending[_RESOLVED_BY[name], body.seq] = task.at, command
                elif name == "cancel_timer":
                    pending.pop(("fire_timer", body.seq), None)
        return list(pending.values())

    def can_reset_to(self, point: int) -> bool:
        """Not to where it waits for another workflow, whose answer would have to be rerouted."""
        names = (_variant(command)[0] for _, command in self.pending_before(point))
        return not any("workflow_execution" in name for name in names)

    def messages_after(self, point: int) -> Iterator[WorkflowActivationJob]:
        for jobs in (*(task.jobs for task in self.tasks[point + 1 :]), self._jobs):
            yield from (job for job in jobs if _variant(job)[0] in ("signal_workflow", "do_update"))

    def resume_from(self, base: "RecordedExecution", point: int) -> None:
        """Become `base` as it stood at the start of this task."""
        self.first_run_id, self.original_run_id = base.first_run_id, base.original_run_id
        info = vars(self._instance)["_info"]
        object.__setattr__(info, "first_execution_run_id", self.first_run_id)
        object.__setattr__(info, "original_execution_run_id", self.original_run_id)
        self.tasks, task = base.tasks[:point], base.tasks[point]
        for each in self.tasks:
            self._replay(each)
        self.history, self._length, self._size = base.history[: task.events], task.length, task.size
        self._record("workflow_task_failed", base_run_id=base.run_id, new_run_id=self.run_id)
        self._jobs[:] = task.jobs
        if point:  # Before its first task there is no workflow to tell.
            self.push(update_random_seed={"randomness_seed": uuid.UUID(self.run_id).time_low})
        for at, command in base.pending_before(point):
            name, body = _variant(command)
            if name == "start_timer":
                due = at + body.start_to_fire_timeout.ToTimedelta().total_seconds()
                fire = partial(self.push, fire_timer={"seq": body.seq})
                left = max(due - self._clock.time(), 0)
                self._timers[body.seq] = self._clock.call_later(left, fire, self._may_skip)
            else:
                events, size = len(self.history), self._size
                self._schedule(body, local=name == "schedule_local_activity")
                self.history, self._size = self.history[:events], size  # It was scheduled before.

    def _replay(self, task: Task) -> None:
        clock, self._replayed = self._clock, []
        self._clock, self._length, self._size = _StoppedClock(task.at), task.length, task.size
        patches = (each.set_patch_marker.patch_id for each in task.commands)
        known = [WorkflowActivationJob(notify_has_patch={"patch_id": id}) for id in patches if id]  # type: ignore[arg-type]
        self._activate([*known, *task.jobs])
        again, self._clock, self._replayed = self._replayed, clock, None
        if [_variant(each)[0] for each in again] != [_variant(each)[0] for each in task.commands]:
            raise RuntimeError(f"{self.start.workflow_id} gave other commands on replay.")
        for command in task.commands:
            self.start.memo.update(command.modify_workflow_properties.upserted_memo.fields)


class _StoppedClock(Clock):
    def __init__(self, at: float) -> None:
        self._at = at

    def time(self) -> float:
        return self._at


class Server(InMemoryService):
    on_start: Callable[[StartRequest], None] | None = None
    """Told of each workflow that starts, but not of one that continues or is reset."""

    def may_skip(self, execution: Execution) -> bool:
        return False  # The event loop skips time, for tools and people too.

    def start(self, start: StartRequest) -> Execution | None:
        """A sub-agent or a recovery run may take the id of one that has ended. An undo or a
        resumed run may not."""
        if not start.previous and self.running(start.workflow_id):
            return None
        if start.workflow_id.startswith((UNDO_PREFIX, RESUME_PREFIX)) and self._is_taken(start):
            return None
        if self.on_start and not start.previous:
            self.on_start(start)
        return self._add(start)

    def terminate(self, workflow_id: str, random: Random) -> bool:
        execution = self.running(workflow_id)
        if not isinstance(execution, RecordedExecution):
            return False
        execution.let_activities_linger(random.uniform(0, NOTICE_SECONDS))
        execution.terminate("An operator ended it.")
        return True

    def reset(self, workflow_id: str, random: Random) -> bool:
        """Reset an open run to any of its tasks, also one from before it continued as new."""
        line: list[RecordedExecution] = []
        execution = self.running(workflow_id)
        while isinstance(execution, RecordedExecution):
            line.insert(0, execution)
            execution = execution.start.previous
        points = [(n, point) for n, each in enumerate(line) for point in range(len(each.tasks))]
        if not points:
            return False
        number, point = random.choice(points)
        base, current = line[number], line[-1]
        if not base.can_reset_to(point):
            return False
        messages = list(base.messages_after(point))
        messages += [job for each in line[number + 1 :] for job in each.messages_after(-1)]
        current.let_activities_linger(random.uniform(0, NOTICE_SECONDS))
        current._record("workflow_execution_terminated", reason="reset")
        current.evict()
        fresh = self._add(replace(base.start, memo={}))
        fresh.resume_from(base, point)
        for name, body in map(_variant, messages):
            if name == "signal_workflow":
                fresh.signal(body.signal_name, body.input)
            else:
                fresh.push(do_update=body)
        self.changed()
        return True

    async def needs_a_person(self, workflow_id: str) -> bool:
        """Wait until the run does, or has ended. This spares the reviewers their polls."""
        await self._until(lambda: not (run := self.running(workflow_id)) or _needs_a_person(run))
        return self.running(workflow_id) is not None

    def _add(self, start: StartRequest) -> RecordedExecution:
        chain = self._executions.setdefault(start.workflow_id, [])
        name = f"{start.task_queue}/{start.workflow_id}/{len(chain)}"
        execution = RecordedExecution(self, start, str(uuid.uuid5(uuid.NAMESPACE_URL, name)))
        chain.append(execution)
        return execution

    async def _list_workflow_executions(self, request: Any) -> Json:
        id = json.loads(request.query.removeprefix("WorkflowId = "))
        named = [{"workflow_id": id, "run_id": each.run_id} for each in self._executions[id]]
        return {"executions": [{"execution": each} for each in reversed(named)]}
