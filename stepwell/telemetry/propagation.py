"""Interceptors that pass a run's trace context to its activities, sub-agents and next execution.

This makes no span and no metric, so a replay repeats none. What it adds depends only on the run's
history: its first headers, and the `telemetry` flag in its pinned specification.
"""

from collections.abc import Callable, Mapping
from contextvars import ContextVar
from typing import Any, NoReturn, Protocol

from temporalio import activity, worker, workflow
from temporalio.api.common.v1 import Payload

from stepwell.schemas import events as ev
from stepwell.schemas import jobs
from stepwell.schemas.notices import NOTICE_WORKFLOW
from stepwell.schemas.request import WORKFLOW
from stepwell.schemas.run import RunState
from stepwell.telemetry.caller import header
from stepwell.telemetry.trace_context import HEADER, Opening, TraceContext

Headers = Mapping[str, Payload]

HEADERS: ContextVar[Headers] = ContextVar("headers")
"""The current activity's headers."""


class Journal(Protocol):
    """What this reads of the workflow's journal."""

    run: RunState
    begun: bool
    listeners: list[Callable[[ev.Event], None]]
    outbox: list[ev.Event]


class TracePropagation(worker.Interceptor):
    def intercept_activity(
        self, next: worker.ActivityInboundInterceptor
    ) -> worker.ActivityInboundInterceptor:
        return _Activity(next)

    def workflow_interceptor_class(
        self, input: worker.WorkflowInterceptorClassInput
    ) -> type[worker.WorkflowInboundInterceptor]:
        return _Inbound


class _Activity(worker.ActivityInboundInterceptor):
    async def execute_activity(self, input: worker.ExecuteActivityInput) -> Any:
        if jobs.is_stepwells(activity.info().activity_type):
            HEADERS.set(input.headers)
        return await self.next.execute_activity(input)


class _Inbound(worker.WorkflowInboundInterceptor):
    def init(self, outbound: worker.WorkflowOutboundInterceptor) -> None:
        ours = outbound.info().workflow_type in (WORKFLOW, NOTICE_WORKFLOW)
        self._outbound = _Outbound(outbound) if ours else None
        super().init(self._outbound or outbound)

    async def execute_workflow(self, input: worker.ExecuteWorkflowInput) -> Any:
        if self._outbound:
            self._outbound.begin(input.headers)
        return await self.next.execute_workflow(input)


class _Outbound(worker.WorkflowOutboundInterceptor):
    def begin(self, headers: Headers) -> None:
        info, given = workflow.info(), TraceContext.read(headers)
        context = given or TraceContext.first(info.first_execution_run_id, headers)
        self._began, self._openings = (
            context.began or info.workflow_start_time,
            context.openings or {},
        )
        self._context = context.model_copy(update={"began": None, "openings": None})
        self._has_trace_header = bool(given or context.caller)
        self._delegated: ev.Delegated | None = None
        # The workflow that delivers a notice has no journal.
        self._journal: Journal | None = getattr(workflow.instance(), "journal", None)
        if self._journal:
            self._journal.listeners.append(self._on_event)

    @property
    def _wanted(self) -> bool:
        if self._journal and self._journal.begun:
            return bool(self._journal.run.spec.tuning.telemetry)
        return self._has_trace_header

    def _on_event(self, event: ev.Event) -> None:
        if not self._journal or not self._wanted:
            return
        run, sent = self._journal.run, self._delegated
        if isinstance(event, ev.Delegated):
            self._delegated = event
        elif isinstance(event, ev.Returned) and sent:
            tool = next((c.call.tool for c in run.calls if c.call.id == sent.call), sent.agent)
            self._openings[event.seq] = Opening(at=sent.at, tool=tool)
        elif isinstance(event, ev.ReviewClosed) and (review := run.review(event.review_id)):
            kind = "undo" if review.subject == "undo" else review.kind
            self._openings[event.seq] = Opening(at=review.opened_at, tool=review.tool, kind=kind)
        elif isinstance(event, ev.WaitClosed):
            if wait := next((each for each in run.other_waits if each.id == event.wait_id), None):
                self._openings[event.seq] = Opening(at=wait.since, tool=wait.tool, kind=wait.kind)
        elif isinstance(event, ev.UndoEnded) and run.undoing:
            self._openings[event.seq] = Opening(at=run.undoing.at)
        elif isinstance(event, ev.Ended):
            self._openings[event.seq] = Opening(at=self._began)

    def _attached_openings(self) -> dict[int, Opening] | None:
        """The openings whose events have just left the outbox, on the activity being started."""
        if not self._journal or not self._openings:
            return None
        staying = {event.seq for event in self._journal.outbox}
        leaving = [seq for seq in self._openings if seq not in staying]
        return {seq: self._openings.pop(seq) for seq in leaving} or None

    def _agent(self) -> str | None:
        spec = self._journal.run.spec if self._journal and self._journal.begun else None
        return spec.name if spec and any(tool.handoff for tool in spec.tools) else None

    def _with(
        self, headers: Headers, context: TraceContext | None = None, **fields: Any
    ) -> Headers:
        if not self._wanted:
            return headers
        if self._journal and self._journal.begun and self._journal.run.simulation:
            fields["simulated"] = True
        context = (context or self._context).model_copy(update=fields)
        return {**headers, HEADER: header(context.to_bytes())}

    def start_activity(self, input: worker.StartActivityInput) -> workflow.ActivityHandle[Any]:
        openings = self._attached_openings()
        input.headers = self._with(input.headers, openings=openings, agent=self._agent())
        return self.next.start_activity(input)

    def start_local_activity(
        self, input: worker.StartLocalActivityInput
    ) -> workflow.ActivityHandle[Any]:
        input.headers = self._with(input.headers)
        return self.next.start_local_activity(input)

    async def start_child_workflow(
        self, input: worker.StartChildWorkflowInput
    ) -> workflow.ChildWorkflowHandle[Any, Any]:
        sent = self._delegated if input.workflow == WORKFLOW else None
        input.headers = self._with(input.headers, self._context.below(sent.call) if sent else None)
        return await self.next.start_child_workflow(input)

    def continue_as_new(self, input: worker.ContinueAsNewInput) -> NoReturn:
        input.headers = self._with(input.headers, began=self._began, openings=self._openings)
        self.next.continue_as_new(input)
