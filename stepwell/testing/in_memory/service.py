"""The part of Temporal's API that Stepwell's client calls, answered from memory."""

import asyncio
import uuid
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, NoReturn
from weakref import WeakSet

from temporalio import worker, workflow
from temporalio.api.common.v1 import GrpcStatus
from temporalio.api.enums.v1 import (
    HistoryEventFilterType,
    UpdateWorkflowExecutionLifecycleStage,
    WorkflowExecutionStatus,
)
from temporalio.api.errordetails.v1 import WorkflowExecutionAlreadyStartedFailure
from temporalio.api.failure.v1 import Failure
from temporalio.common import WorkflowIDReusePolicy
from temporalio.service import ConnectConfig, RPCError, RPCStatusCode, ServiceClient

from stepwell.schemas.request import WORKFLOW
from stepwell.schemas.result import Status
from stepwell.testing.in_memory.attempts import Activity, Perform
from stepwell.testing.in_memory.clock import Clock
from stepwell.testing.in_memory.execution import Execution, StartRequest
from stepwell.workflows import WORKFLOWS

SETTLING_SECONDS = 0.05
"""How long a description waits for a run to end or need a person, which spares its caller a poll."""

AFTER_THE_BLOCK = "With temporal=False, runs live only inside the `async with serve(...)` block."

Json = dict[str, Any]


class InMemoryService(ServiceClient):
    perform: Perform
    """The worker's one activity."""
    flush_store: Callable[[], Awaitable[object]]

    def __init__(self, clock: Clock | None = None) -> None:
        super().__init__(ConnectConfig("in-memory"))
        self.clock = clock or Clock()
        self.interceptors: list[type[worker.WorkflowInboundInterceptor]] = []
        self.activities = WeakSet[Activity]()
        self._executions: dict[str, list[Execution]] = {}
        self._awaited = Counter[str]()
        self.watched = Counter[str]()
        """The runs whose `wait()` is being awaited."""
        self._change = asyncio.Event()
        self._crash: RuntimeError | None = None
        self._closed = False
        self._left_open: set[str] = set()

    def start(self, start: StartRequest) -> Execution | None:
        """None if the id has been used."""
        if self._is_taken(start):
            return None
        chain = self._executions.setdefault(start.workflow_id, [])
        name = f"{start.task_queue}/{start.workflow_id}/{len(chain)}"
        chain.append(Execution(self, start, str(uuid.uuid5(uuid.NAMESPACE_URL, name))))
        return chain[-1]

    def _is_taken(self, start: StartRequest) -> bool:
        if start.previous or not (chain := self._executions.get(start.workflow_id)):
            return False
        failed = chain[-1].history[-1].HasField("workflow_execution_failed_event_attributes")
        return not (start.after_failure and failed)

    def running(self, workflow_id: str) -> Execution | None:
        return next((e for e in self._executions.get(workflow_id, ())[-1:] if not e.closed), None)

    def cancel(self, workflow_id: str, reason: str) -> None:
        if execution := self.running(workflow_id):
            execution.push(cancel_workflow={"reason": reason})

    def definition_of(self, workflow_type: str) -> Any:
        found = {each.name: each for each in map(workflow._Definition.must_from_class, WORKFLOWS)}
        return found.get(workflow_type, found[None])

    def may_skip(self, execution: Execution) -> bool:
        """A run's pauses are skipped. A person, a callback or the model's own timer is waited for,
        unless the test awaits the result. `run.wait()` skips that timer too."""
        if execution.start.workflow_type != WORKFLOW:
            return False  # A notice, whose retries would use up a day.
        if _needs_a_person(execution) or "callback" in (kinds := _waits_of(execution)):
            return _is_in(self._awaited, execution)
        if "timer" in kinds:
            return _is_in(self._awaited + self.watched, execution)
        # What is kept for a person or a callback would else be asked for without end.
        others = [each for each in map(self.running, self._executions) if each]
        if "lock" in kinds and any(map(_needs_a_person, others)):
            return False
        return not (kinds & {"lock", "key"} and any("callback" in _waits_of(e) for e in others))

    def changed(self) -> None:
        self._change.set()
        self._change = asyncio.Event()

    def crash(self, failure: Failure) -> None:
        """A server would try the workflow task for ever. A test had better fail."""
        self._crash = RuntimeError(
            f"A workflow task failed: {failure.message}\n{failure.stack_trace}"
        )

    async def stored(self) -> None:
        await asyncio.sleep(0)  # An activity that has just been scheduled hands over its events.
        if not self._closed:
            await self.flush_store()

    async def close(self) -> None:
        self._closed = True
        self.clock.stop()
        for workflow_id in self._executions:
            if execution := self.running(workflow_id):
                self._left_open.add(workflow_id)
                execution.evict()
        await asyncio.gather(*(each.task for each in self.activities), return_exceptions=True)
        self.clock.stop()
        if self._crash:
            raise self._crash

    async def _rpc_call(self, rpc: str, req: Any, resp_type: Any, **_: Any) -> Any:
        if (answer := getattr(self, f"_{rpc}", None)) is None:
            raise NotImplementedError(f"With temporal=False there is no server to {rpc}.")
        await asyncio.sleep(0)
        return resp_type(**await answer(req))

    async def _until(self, condition: Callable[[], object]) -> None:
        while not (self._crash or condition()):
            await self._change.wait()
        if self._crash:
            raise self._crash

    def _find(self, named: Any, *, open: bool = False) -> Execution:
        if named.workflow_id in self._left_open:
            raise RuntimeError(AFTER_THE_BLOCK)
        chain = self._executions.get(named.workflow_id, ())
        found = next((each for each in reversed(chain) if named.run_id in ("", each.run_id)), None)
        if found is None or (open and found.closed):
            raise RPCError("workflow not found, or already completed", RPCStatusCode.NOT_FOUND, b"")
        return found

    async def _start_workflow_execution(self, request: Any) -> Json:
        if self._closed:
            raise RuntimeError(AFTER_THE_BLOCK)
        id, kind, queue = request.workflow_id, request.workflow_type.name, request.task_queue.name
        start = StartRequest(id, kind, queue, request.input.payloads, request.header.fields)
        reuse = request.workflow_id_reuse_policy
        start.after_failure = reuse == WorkflowIDReusePolicy.ALLOW_DUPLICATE_FAILED_ONLY
        if execution := self.start(start):
            return {"run_id": execution.run_id, "started": True}
        raise _already_started(self._executions[id][-1])

    async def _signal_workflow_execution(self, request: Any) -> Json:
        execution = self._find(request.workflow_execution, open=True)
        execution.signal(request.signal_name, request.input.payloads)
        return {}

    async def _request_cancel_workflow_execution(self, request: Any) -> Json:
        self.cancel(self._find(request.workflow_execution).start.workflow_id, request.reason)
        return {}

    async def _terminate_workflow_execution(self, request: Any) -> Json:
        self._find(request.workflow_execution, open=True).terminate(request.reason)
        return {}

    async def _describe_workflow_execution(self, request: Any) -> Json:
        def settled() -> bool:
            execution = self._find(request.execution)
            return execution.closed or _needs_a_person(execution)

        with suppress(TimeoutError):
            async with asyncio.timeout(SETTLING_SECONDS):
                await self._until(settled)
        execution = self._find(request.execution)
        start, last = execution.start, str(execution.history[-1].WhichOneof("attributes"))
        word = last.removeprefix("workflow_execution_").removesuffix("_event_attributes")
        status = f"WORKFLOW_EXECUTION_STATUS_{word.upper() if execution.closed else 'RUNNING'}"
        info = {
            "execution": {"workflow_id": start.workflow_id, "run_id": execution.run_id},
            "type": {"name": start.workflow_type},
            "task_queue": start.task_queue,
            "status": WorkflowExecutionStatus.Value(status),
            "start_time": execution.history[0].event_time,
            "memo": {"fields": start.memo},
            "first_run_id": execution.first_run_id,
        }
        return {"workflow_execution_info": info}

    async def _query_workflow(self, request: Any) -> Json:
        await self._until(lambda: not self._find(request.execution).has_work)
        execution = self._find(request.execution, open=True)
        answer = execution.query(request.query.query_type, request.query.query_args.payloads)
        if answer.HasField("failed"):
            raise RPCError(answer.failed.message, RPCStatusCode.INVALID_ARGUMENT, b"")
        return {"query_result": {"payloads": [answer.succeeded.response]}}

    async def _update_workflow_execution(self, request: Any) -> Json:
        execution = self._find(request.workflow_execution, open=True)
        id, given = request.request.meta.update_id, request.request.input
        update = {"name": given.name, "input": given.args.payloads}
        execution.push(do_update={"id": id, "protocol_instance_id": id, **update})
        await self._until(lambda: id in execution.updates or execution.closed)
        named = {"workflow_id": execution.start.workflow_id, "run_id": execution.run_id}
        stages = UpdateWorkflowExecutionLifecycleStage
        return {
            "update_ref": {"workflow_execution": named, "update_id": id},
            "stage": stages.UPDATE_WORKFLOW_EXECUTION_LIFECYCLE_STAGE_ACCEPTED,
        }

    async def _poll_workflow_execution_update(self, request: Any) -> Json:
        execution = self._find(request.update_ref.workflow_execution)

        def result() -> Any:
            response = execution.updates.get(request.update_ref.update_id)
            return response.completed if response and response.HasField("completed") else None

        await self._until(lambda: result() or execution.closed)
        if result() is None:
            raise RPCError("workflow already completed", RPCStatusCode.NOT_FOUND, b"")
        return {"outcome": {"success": {"payloads": [result()]}}}

    async def _get_workflow_execution_history(self, request: Any) -> Json:
        run_id, _, seen = request.next_page_token.decode().partition(" ")
        request.execution.run_id = run_id or request.execution.run_id
        execution, offset = self._find(request.execution), int(seen or 0)
        only_the_end = HistoryEventFilterType.HISTORY_EVENT_FILTER_TYPE_CLOSE_EVENT
        if request.history_event_filter_type == only_the_end:
            await self._until_closed(execution)
            return {"history": {"events": execution.history[-1:]}}
        if request.wait_new_event:
            await self._until(lambda: len(execution.history) > offset)
        more = request.wait_new_event and not execution.closed
        token = f"{execution.run_id} {len(execution.history)}".encode() if more else b""
        return {"history": {"events": execution.history[offset:]}, "next_page_token": token}

    async def _get_workflow_execution_history_reverse(self, request: Any) -> Json:
        return {"history": {"events": self._find(request.execution).history[::-1]}}

    async def _list_workflow_executions(self, request: Any) -> Json:
        """For the console, which asks for the runs that no worker has begun. Here there are none."""
        return {}

    async def _until_closed(self, execution: Execution) -> None:
        self._awaited[execution.start.workflow_id] += 1
        self.clock.recheck()
        try:
            await self._until(lambda: execution.closed)
        finally:
            self._awaited[execution.start.workflow_id] -= 1

    @property
    def worker_service_client(self) -> NoReturn:
        raise NotImplementedError("With temporal=False there is no server for another worker.")

    def update_rpc_metadata(self, metadata: Any) -> None:
        """Nothing is sent anywhere."""

    def update_api_key(self, api_key: str | None) -> None:
        """Nothing is sent anywhere."""


def _already_started(execution: Execution) -> RPCError:
    """The error as a server sends it, which the SDK turns into WorkflowAlreadyStartedError."""
    status = GrpcStatus(code=RPCStatusCode.ALREADY_EXISTS, message="workflow already started")
    status.details.add().Pack(WorkflowExecutionAlreadyStartedFailure(run_id=execution.run_id))
    return RPCError(status.message, RPCStatusCode.ALREADY_EXISTS, status.SerializeToString())


def _needs_a_person(execution: Execution) -> bool:
    status = execution.start.memo.get("status")
    return status is not None and status.data == b'"waiting"'


def _is_in(awaited: Counter[str], execution: Execution) -> bool:
    parent = execution.start.parent
    return awaited[execution.start.workflow_id] > 0 or bool(parent and _is_in(awaited, parent))


def _waits_of(execution: Execution) -> set[str]:
    """Their kinds."""
    if execution.start.workflow_type != WORKFLOW or execution.closed:
        return set()
    status = Status.model_validate_json(execution.query("status", []).succeeded.response.data)
    return {wait.kind for wait in status.waits}
