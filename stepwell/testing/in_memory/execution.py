"""One workflow execution: it feeds the SDK's workflow instance, and carries out its commands."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from contextvars import Context
from dataclasses import dataclass, field, replace
from datetime import timedelta
from functools import partial
from typing import Any, Protocol
from weakref import WeakSet

from temporalio import common, worker, workflow
from temporalio.api.common.v1 import Payload, Payloads
from temporalio.api.enums.v1 import EventType
from temporalio.api.failure.v1 import Failure
from temporalio.api.history.v1 import HistoryEvent
from temporalio.bridge.proto.activity_result import ActivityResolution
from temporalio.bridge.proto.child_workflow import (
    ParentClosePolicy,
    StartChildWorkflowExecutionFailedCause,
)
from temporalio.bridge.proto.workflow_activation import WorkflowActivation, WorkflowActivationJob
from temporalio.bridge.proto.workflow_commands import WorkflowCommand
from temporalio.testing import ActivityEnvironment

from stepwell.testing.in_memory.attempts import CONVERTER, Activity, Command, Perform
from stepwell.testing.in_memory.clock import Clock, Timer

NAMESPACE = "default"
EVENTS_A_TASK = 3
"""A server's history has them for each workflow task. They count, and are not kept."""

_FIRST = ("initialize_workflow", "signal_workflow", "do_update")
_CLOSING = tuple(f"{verb}_workflow_execution" for verb in ("complete", "fail", "continue_as_new"))


@dataclass
class StartRequest:
    """What an execution begins with."""

    workflow_id: str
    workflow_type: str
    task_queue: str
    arguments: Sequence[Payload]
    headers: Mapping[str, Payload]
    parent: "Execution | None" = None
    previous: "Execution | None" = None
    on_close: Callable[[HistoryEvent], None] = lambda event: None
    memo: dict[str, Payload] = field(default_factory=dict)
    after_failure: bool = False
    """It may take the id of a workflow that has failed."""


class Server(Protocol):
    """What an execution asks of the service that holds it."""

    clock: Clock
    perform: Perform
    activities: "WeakSet[Activity]"
    interceptors: list[type[worker.WorkflowInboundInterceptor]]

    def start(self, start: StartRequest) -> "Execution | None": ...
    def running(self, workflow_id: str) -> "Execution | None": ...
    def cancel(self, workflow_id: str, reason: str) -> None: ...
    def definition_of(self, workflow_type: str) -> Any: ...
    def may_skip(self, execution: "Execution") -> bool: ...
    def changed(self) -> None: ...
    def crash(self, failure: Failure) -> None: ...


class Execution:
    def __init__(self, service: Server, start: StartRequest, run_id: str) -> None:
        self._service, self._clock, self.start, self.run_id = service, service.clock, start, run_id
        self.first_run_id: str = start.previous.first_run_id if start.previous else run_id
        self.history: list[HistoryEvent] = []
        self.closed = False
        self.updates: dict[str, Any] = {}
        """The latest response to each, by its id."""
        self._length = self._size = 0
        self._jobs: list[WorkflowActivationJob] = []
        self._timers: dict[int, Timer] = {}
        self._activities: dict[int, Activity] = {}
        self._children: dict[int, tuple[str, int]] = {}
        self._query: Any = None
        self._instance = self._instantiate()
        self._record(
            "workflow_execution_started",
            workflow_type={"name": start.workflow_type},
            task_queue={"name": start.task_queue},
            input={"payloads": start.arguments},
            continued_execution_run_id=start.previous.run_id if start.previous else "",
        )
        self.push(initialize_workflow={"arguments": start.arguments, "headers": start.headers})

    @property
    def has_work(self) -> bool:
        return bool(self._jobs) and not self.closed

    def push(self, **job: Any) -> None:
        """Jobs that come in one turn of the event loop share a workflow task."""
        if not self._jobs and not self.closed:
            self._clock.busy += 1
            asyncio.get_running_loop().call_soon(self._run_task, context=Context())
        self._jobs.append(WorkflowActivationJob(**job))

    def signal(self, name: str, payloads: Sequence[Payload]) -> None:
        self._record("workflow_execution_signaled", signal_name=name, input={"payloads": payloads})
        self.push(signal_workflow={"signal_name": name, "input": payloads})

    def query(self, name: str, payloads: Sequence[Payload]) -> Any:
        query = {"query_id": "query", "query_type": name, "arguments": payloads}
        self._activate([WorkflowActivationJob(query_workflow=query)])  # type: ignore[arg-type]
        return self._query

    def terminate(self, reason: str) -> None:
        self._close(self._record("workflow_execution_terminated", reason=reason))

    def evict(self) -> None:
        """Ends the workflow's own tasks, which would otherwise be destroyed while pending."""
        self.closed = True
        for timer in self._timers.values():
            self._clock.cancel(timer)
        for each in self._activities.values():
            each.abandon()
        self._activate([WorkflowActivationJob(remove_from_cache={})])  # type: ignore[arg-type]

    @property
    def is_replaying(self) -> bool:
        return False

    def _run_task(self) -> None:
        jobs, self._jobs = self._jobs, []
        self._clock.busy -= 1
        if not self.closed:
            self._length += EVENTS_A_TASK + len(jobs)
            self._activate(sorted(jobs, key=lambda job: job.WhichOneof("variant") not in _FIRST))
        self._clock.recheck()
        self._service.changed()

    def _activate(self, jobs: list[WorkflowActivationJob]) -> None:
        activation = WorkflowActivation(
            run_id=self.run_id,
            history_length=self._length,
            history_size_bytes=self._size,
            is_replaying=self.is_replaying,
            jobs=jobs,
        )
        activation.timestamp.FromDatetime(self._clock.now())
        loop = asyncio.get_running_loop()
        asyncio._set_running_loop(None)  # A workflow instance is an event loop of its own.
        try:
            completion = Context().run(self._instance.activate, activation)
        finally:
            asyncio._set_running_loop(loop)
        if self.closed:
            return
        if completion.HasField("failed"):
            self._service.crash(completion.failed.failure)
        commands = completion.successful.commands
        for command in sorted(commands, key=lambda each: each.WhichOneof("variant") in _CLOSING):
            self._carry_out(command)

    def _carry_out(self, command: WorkflowCommand) -> None:
        name = str(command.WhichOneof("variant"))
        body = getattr(command, name)
        match name:
            case "respond_to_query":
                self._query = body
            case "update_response":
                self.updates[body.protocol_instance_id] = body
            case "modify_workflow_properties":
                self.start.memo.update(body.upserted_memo.fields)
            case "set_patch_marker":
                self._length += 1
            case "start_timer":
                fire = partial(self.push, fire_timer={"seq": body.seq})
                seconds = body.start_to_fire_timeout.ToTimedelta().total_seconds()
                self._timers[body.seq] = self._clock.call_later(seconds, fire, self._may_skip)
            case "cancel_timer":
                self._clock.cancel(self._timers.pop(body.seq))
            case "schedule_activity" | "schedule_local_activity":
                self._schedule(body, local=name == "schedule_local_activity")
            case "request_cancel_activity" | "request_cancel_local_activity":
                if activity := self._activities.get(body.seq):
                    activity.cancel()
            case "start_child_workflow_execution":
                self._start_child(body)
            case "cancel_child_workflow_execution":
                self._service.cancel(self._children[body.child_workflow_seq][0], body.reason)
            case "signal_external_workflow_execution":
                if target := self._external(body, "resolve_signal_external_workflow"):
                    target.signal(body.signal_name, body.args)
            case "request_cancel_external_workflow_execution":
                if target := self._external(body, "resolve_request_cancel_external_workflow"):
                    target.push(cancel_workflow={"reason": body.reason})
            case "complete_workflow_execution":
                result = {"payloads": [body.result]}
                self._close(self._record("workflow_execution_completed", result=result))
            case "fail_workflow_execution":
                self._close(self._record("workflow_execution_failed", failure=body.failure))
            case "continue_as_new_workflow_execution":
                self._continue_as_new(body)
            case _:
                raise NotImplementedError(f"In memory, a workflow cannot {name}.")

    def _may_skip(self) -> bool:
        return self._service.may_skip(self)

    def _schedule(self, command: Command, *, local: bool) -> None:
        if not local:
            kind, given = {"name": command.activity_type}, {"payloads": command.arguments}
            self._record("activity_task_scheduled", activity_type=kind, input=given)
        info = replace(
            ActivityEnvironment.default_info(),
            task_queue=self.start.task_queue,
            workflow_id=self.start.workflow_id,
            workflow_run_id=self.run_id,
            workflow_type=self.start.workflow_type,
        )

        def resolve(outcome: ActivityResolution) -> None:
            del self._activities[command.seq]
            self._size += outcome.ByteSize()
            self.push(resolve_activity={"seq": command.seq, "result": outcome})

        perform = self._service.perform
        activity = Activity(command, info, perform, self._clock, self._may_skip, resolve)
        self._activities[command.seq] = activity
        self._service.activities.add(activity)

    def _start_child(self, command: Any) -> None:
        def on_close(event: HistoryEvent) -> None:
            done = event.workflow_execution_completed_event_attributes.result.payloads
            failure = {"message": "The child failed.", "application_failure_info": {}}
            result = (
                {"completed": {"result": done[0]}} if done else {"failed": {"failure": failure}}
            )
            self.push(resolve_child_workflow_execution={"seq": command.seq, "result": result})

        id, kind = command.workflow_id, command.workflow_type
        start = StartRequest(id, kind, self.start.task_queue, command.input, command.headers, self)
        if child := self._service.start(replace(start, on_close=on_close)):
            self._children[command.seq] = id, command.parent_close_policy
            outcome: dict[str, Any] = {"succeeded": {"run_id": child.run_id}}
        else:
            causes = StartChildWorkflowExecutionFailedCause
            cause = causes.START_CHILD_WORKFLOW_EXECUTION_FAILED_CAUSE_WORKFLOW_ALREADY_EXISTS
            outcome = {"failed": {"workflow_id": id, "workflow_type": kind, "cause": cause}}
        self.push(resolve_child_workflow_execution_start={"seq": command.seq, **outcome})

    def _external(self, command: Any, resolution: str) -> "Execution | None":
        target = self._service.running(command.workflow_execution.workflow_id)
        absent = {"failure": {"message": "No such workflow.", "application_failure_info": {}}}
        self.push(**{resolution: {"seq": command.seq, **({} if target else absent)}})
        return target

    def _continue_as_new(self, command: Any) -> None:
        start = replace(self.start, arguments=command.arguments, headers=command.headers)
        following = self._service.start(replace(start, previous=self, memo=dict(start.memo)))
        assert following is not None
        given = {"payloads": command.arguments}
        self._record(
            "workflow_execution_continued_as_new",
            new_execution_run_id=following.run_id,
            input=given,
        )
        self.evict()

    def _close(self, event: HistoryEvent) -> None:
        self.evict()
        self.start.on_close(event)
        for id, policy in self._children.values():
            if policy != ParentClosePolicy.PARENT_CLOSE_POLICY_ABANDON:
                self._service.cancel(id, "")
        self._service.changed()

    def _record(self, kind: str, **attributes: Any) -> HistoryEvent:
        """Only the events that Stepwell reads are kept."""
        fields: dict[str, Any] = {f"{kind}_event_attributes": attributes}
        event = HistoryEvent(event_id=len(self.history) + 1, **fields)
        event.event_type = EventType.Value(f"EVENT_TYPE_{kind.upper()}")
        event.event_time.FromDatetime(self._clock.now())
        self.history.append(event)
        self._length, self._size = self._length + 1, self._size + event.ByteSize()
        return event

    def _instantiate(self) -> worker.WorkflowInstance:
        start, parent, now = self.start, self.start.parent, self._clock.now()
        info = workflow.Info(
            attempt=1,
            continued_run_id=start.previous.run_id if start.previous else None,
            cron_schedule=None,
            execution_timeout=None,
            first_execution_run_id=self.first_run_id,
            headers=dict(start.headers),
            namespace=NAMESPACE,
            original_execution_run_id=self.run_id,
            parent=workflow.ParentInfo(NAMESPACE, parent.run_id, parent.start.workflow_id)
            if parent
            else None,
            root=None,
            priority=common.Priority.default,
            raw_memo=dict(start.memo),
            retry_policy=None,
            run_id=self.run_id,
            run_timeout=None,
            search_attributes={},
            start_time=now,
            task_queue=start.task_queue,
            task_timeout=timedelta(seconds=10),
            typed_search_attributes=common.TypedSearchAttributes.empty,
            workflow_id=start.workflow_id,
            workflow_start_time=now,
            workflow_type=start.workflow_type,
        )
        details = worker.WorkflowInstanceDetails(
            payload_converter_factory=lambda: CONVERTER.payload_converter,
            failure_converter_class=CONVERTER.failure_converter_class,
            interceptor_classes=self._service.interceptors,
            defn=self._service.definition_of(start.workflow_type),
            info=info,
            randomness_seed=0,
            extern_functions={"__temporal_assert_local_activity_valid": lambda name: None},
            disable_eager_activity_execution=True,
            worker_level_failure_exception_types=[],
            patch_activation_callback=None,
            last_completion_result=Payloads(),
            last_failure=None,
        )
        return worker.UnsandboxedWorkflowRunner().create_instance(details)
