"""A worker's telemetry. All spans and metrics begin here, in an activity, and none can fail it."""

import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager

from opentelemetry import context, metrics, trace
from temporalio import activity

from stepwell.schemas import events as ev
from stepwell.schemas import jobs
from stepwell.schemas.base import Wire
from stepwell.schemas.notices import NotifyJob
from stepwell.schemas.spec import AgentSpec
from stepwell.telemetry import attempt_spans, content, event_spans
from stepwell.telemetry.logs import RUN_ID
from stepwell.telemetry.meters import Meters
from stepwell.telemetry.propagation import HEADERS
from stepwell.telemetry.providers import Providers
from stepwell.telemetry.scope import Scope
from stepwell.telemetry.spans import Spans
from stepwell.telemetry.trace_context import TraceContext

log = logging.getLogger("stepwell")


class Telemetry:
    def __init__(
        self, providers: Providers | None = None, specs: Mapping[str, AgentSpec] | None = None
    ) -> None:
        providers = providers or Providers()
        self._on, self._traces = providers.any, providers.traces is not None
        self._tracer = (providers.traces or trace.NoOpTracerProvider()).get_tracer("stepwell")
        meter = (providers.metrics or metrics.NoOpMeterProvider()).get_meter("stepwell")
        self.meters = Meters(meter)
        self._specs, self._content = specs or {}, content.capture_enabled()

    @contextmanager
    def watch(self, name: str, job: jobs.Job) -> Iterator[Callable[[Wire], None]]:
        """Instrument an activity's work. It yields a function to call with the activity's result."""
        run_id = job.notice.run_id if isinstance(job, NotifyJob) else activity.info().workflow_id
        RUN_ID.set(run_id)
        answers, attempt = list[Wire](), None
        with ExitStack() as stack:
            if self._on:
                with _log_failures():
                    attempt = self._begin(name, job, run_id or "", stack)
            try:
                yield answers.append
            except BaseException as error:
                if attempt:
                    with _log_failures():
                        attempt.failed(error)
                raise
            if attempt:
                with _log_failures():
                    attempt.answered(answers[0])

    def _begin(
        self, name: str, job: jobs.Job, run_id: str, stack: ExitStack
    ) -> attempt_spans.AttemptSpan | None:
        info, trace_context = activity.info(), TraceContext.read(HEADERS.get({}))
        if isinstance(job, jobs.StartJob):  # The run cannot know yet that telemetry is wanted.
            trace_context = trace_context or TraceContext.first(info.workflow_run_id or "", {})
            trace_context.simulated = bool(job.request.simulation) or None
        elif name in (jobs.RESUME, jobs.PREPARE_UNDO):  # These come before the start.
            trace_context = trace_context or TraceContext.first(info.workflow_run_id or "", {})
        if trace_context is None:
            return None
        scope = self._scope(trace_context, job.agent, run_id)
        if info.attempt == 1:  # An event rides on one activity only, but on each of its attempts.
            self._report(scope, [e for e in job.events or () if e.seq >= (job.fresh or 0)])
        name_and_attributes = attempt_spans.name_and_attributes(scope, name, job)
        attempt = (
            attempt_spans.AttemptSpan(scope, job, *name_and_attributes, info.attempt)
            if name_and_attributes
            else None
        )
        if attempt:
            stack.callback(_end, attempt.span)
        if self._traces:
            current = (
                trace.set_span_in_context(attempt.span) if attempt else scope.spans.run_context()
            )
            stack.callback(context.detach, context.attach(current))
        return attempt

    def _scope(self, trace_context: TraceContext, agent: str, run_id: str) -> Scope:
        spans = Spans(self._tracer, trace_context, agent, run_id)
        return Scope(spans, self.meters, agent, run_id, self._specs.get(agent), self._content)

    def _report(self, scope: Scope, events: list[ev.Event]) -> None:
        """Each event counts for the agent that had the run at the time."""
        trace_context = scope.spans.trace_context
        before = (event.previous for event in events if isinstance(event, ev.HandedOff))
        agent = next(before, trace_context.agent or scope.agent)
        for event in events:
            if agent != scope.agent:
                scope = self._scope(trace_context, agent, scope.run_id)
            event_spans.report(scope, event)
            if isinstance(event, ev.HandedOff):
                agent = event.spec.name


def _end(span: trace.Span) -> None:
    with _log_failures():
        span.end()


@contextmanager
def _log_failures() -> Iterator[None]:
    """A host's sampler may raise, and a write must not become unknown for that."""
    try:
        yield
    except Exception:
        log.exception("Telemetry failed, and the run goes on.")
