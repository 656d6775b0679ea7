"""The span of one attempt at an activity. It is current while the activity works."""

import time

from opentelemetry import trace
from opentelemetry.trace import SpanKind
from temporalio import activity
from temporalio.exceptions import ApplicationError

from stepwell.schemas import jobs
from stepwell.schemas.base import Wire, dumps
from stepwell.schemas.call_results import (
    CallResult,
    NothingDone,
    Ruling,
    SkippedAfterReset,
    ToolPending,
    ToolReturned,
    WriteInDoubt,
)
from stepwell.schemas.calls import Firing
from stepwell.schemas.payloads import unpack
from stepwell.schemas.result import Spend
from stepwell.schemas.spec import ModelSpec
from stepwell.telemetry import content
from stepwell.telemetry.scope import Scope
from stepwell.telemetry.spans import Attributes, describe, usage

_SUCCESS_STATUSES = ("ok", "noted", "responded", "pending")
_PROVIDERS = {
    "azure": "azure.ai.openai",
    "bedrock": "aws.bedrock",
    "google": "gcp.gemini",
    "google-cloud": "gcp.vertex_ai",
    "mistral": "mistral_ai",
    "xai": "x_ai",
}
"""Where the conventions' name is not Pydantic AI's. They name the API, whoever serves it."""


def name_and_attributes(scope: Scope, name: str, job: jobs.Job) -> tuple[str, Attributes] | None:
    """The span's name and first attributes. None for an activity that gets no span."""
    match job:
        case jobs.ModelJob():
            spec = _model(scope, job)
            model, provider = (spec.name, spec.provider or "openai") if spec else (None, "openai")
            return f"chat {model or ''}".strip(), {
                "gen_ai.operation.name": "chat",
                "gen_ai.provider.name": _PROVIDERS.get(provider, provider),
                "gen_ai.request.model": model,
                "stepwell.purpose": job.purpose,
            }
        case jobs.CallJob(call=call) if name != jobs.COLLECT:
            about: Attributes = {"gen_ai.tool.name": call.tool, "gen_ai.tool.call.id": call.id}
            about["stepwell.call.is_undo"] = True if job.undoes else None
            if name == jobs.APPLY_CALLBACK:
                return f"callback {call.tool}", about
            if name in (jobs.GATE, jobs.RECONCILE):
                return f"{name.removeprefix('stepwell.')} {call.tool}", about
            about |= {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.type": "function"}
            return f"execute_tool {call.tool}", about
        case jobs.ExpectCallbackJob():
            return "expect callback", {"gen_ai.tool.call.id": job.pending.call}
        case jobs.InheritJob() if name == jobs.RESUME:
            return "prepare resume", {"stepwell.run.follows": job.after}
        case jobs.PrepareUndoJob():
            return "prepare undo", {"stepwell.run.follows": job.request.undo}
        case jobs.StartJob() | jobs.ScreenJob():
            return "guardrails input", {}
        case jobs.CheckJob():
            return "guardrails answer", {}
    return None


def _model(scope: Scope, job: jobs.ModelJob) -> ModelSpec | None:
    if (spec := scope.spec) is None:
        return None
    position = job.outage.model_for(activity.info().attempt) if job.outage else job.model
    if position == jobs.SIDE_MODEL:
        return spec.side_model or spec.models[0]
    return spec.models[min(position, len(spec.models) - 1)]


class AttemptSpan:
    def __init__(self, scope: Scope, job: jobs.Job, name: str, about: Attributes, number: int):
        self._scope, self._job, self._about, self._began = scope, job, about, time.time_ns()
        if isinstance(job, jobs.CallJob) and job.attempt:
            number = job.attempt.number
        kind = SpanKind.CLIENT if isinstance(job, jobs.ModelJob) else SpanKind.INTERNAL
        attributes = about | {"stepwell.attempt": number}
        self.span = scope.spans.start(name, attributes, kind=kind, start_time=self._began)

    def failed(self, error: BaseException) -> None:
        """Record an error by its type alone, since an exception's text has not been masked."""
        kind = type(error).__name__
        if isinstance(error, ApplicationError):
            kind = error.type or kind
            if isinstance(self._job, jobs.ModelJob) and len(error.details) > 1:
                spend = unpack(Spend, error.details[1])  # The first is the sum of all attempts.
                describe(self.span, usage(spend))
                self._count(spend)
        describe(self.span, {"error.type": kind})
        self._record_duration(max(time.time_ns() - self._began, 0) / 1e9, kind)

    def answered(self, answer: Wire) -> None:
        match answer:
            case jobs.Reply():
                self._record_reply(answer)
            case jobs.Simulated(result=result):
                self._record_call(result)
            case (
                ToolReturned()
                | ToolPending()
                | NothingDone()
                | WriteInDoubt()
                | SkippedAfterReset()
            ):
                self._record_call(answer)
            case Ruling():
                self._record_ruling(self.span, answer)
            case jobs.StartResult(screened=None):
                self.span.update_name("load agent")  # The guardrails get a span of their own.
            case (
                jobs.StartResult(screened=jobs.Screened(firings=firings))
                | jobs.CheckResult(screened=jobs.Screened(firings=firings))
                | jobs.Screened(firings=firings)
            ):
                self._record_firings(self.span, firings)
            case jobs.Reconciled():
                describe(self.span, {"stepwell.write.happened": answer.happened})

    def _record_reply(self, reply: jobs.Reply) -> None:
        spend = reply.spend
        self._about["gen_ai.request.model"] = reply.model  # A fork may have named another.
        self.span.update_name(f"chat {reply.model}")
        finish = "tool_call" if reply.calls and reply.finish == "stop" else reply.finish
        attributes = self._about | usage(spend) | {"gen_ai.response.finish_reasons": [finish]}
        if self._scope.content:
            attributes["gen_ai.input.messages"] = content.inputs(self._job.events or ())
            attributes["gen_ai.output.messages"] = content.output(reply.text, reply.calls, finish)
        describe(self.span, attributes)
        self._record_firings(self.span, reply.firings)
        self._record_duration(reply.timing.ms / 1000, None)
        self._count(spend)

    def _count(self, spend: Spend) -> None:
        meters, labels = self._scope.meters, self._model_labels(None)
        meters.input_tokens.add(spend.input_tokens, labels)
        meters.output_tokens.add(spend.output_tokens, labels)
        if spend.cost is not None:
            meters.cost.add(spend.cost, labels)

    def _record_call(self, result: CallResult) -> None:
        ran = result if isinstance(result, ToolReturned | NothingDone) else None
        seen, ruling = ran.observation if ran else None, result.ruling
        status: str = seen.status if seen else result.outcome
        if ruling and ruling.verdict != "allow":
            status = {"deny": "invalid" if ruling.invalid else "denied"}.get(ruling.verdict, "held")
        error = (
            None
            if status in (*_SUCCESS_STATUSES, "held")
            else {"again": "failed"}.get(status, status)
        )
        attributes = {"stepwell.call.status": error or status, "error.type": error}
        if self._scope.content and seen:
            attributes["gen_ai.tool.call.arguments"] = content.text(dumps(seen.arguments))
            attributes["gen_ai.tool.call.result"] = content.text(seen.text)
        describe(self.span, attributes)
        if ruling:  # The gate had the activity's time up to the moment that the tool began.
            tool = self._about["gen_ai.tool.name"]
            parent = trace.set_span_in_context(self.span)
            about = {"gen_ai.tool.name": tool}
            gate = self._scope.spans.start(f"gate {tool}", about, parent, start_time=self._began)
            self._record_ruling(gate, ruling)
            worked = result.timing.ms * 10**6 if result.timing else 0
            gate.end(max(time.time_ns() - worked, self._began))
        self._record_firings(self.span, ran.firings if ran else None)
        if result.timing:
            self._record_duration(result.timing.ms / 1000, error)

    def _record_ruling(self, span: trace.Span, ruling: Ruling) -> None:
        reason = ruling.reason if self._scope.content else None
        describe(span, {"stepwell.gate.verdict": ruling.verdict, "stepwell.reason": reason})
        self._record_firings(span, ruling.firings)

    def _record_firings(self, span: trace.Span, firings: list[Firing] | None) -> None:
        for firing in firings or ():
            about = {
                "stepwell.guardrail.on": firing.on,
                "stepwell.guardrail.effect": firing.effect,
                "stepwell.reason": firing.reason if self._scope.content else None,
            }
            parent = trace.set_span_in_context(span)
            self._scope.spans.start(f"guardrail {firing.guardrail}", about, parent).end()

    def _record_duration(self, seconds: float, error: str | None) -> None:
        scope, operation = self._scope, self._about.get("gen_ai.operation.name")
        if operation == "chat":
            scope.meters.model_time.record(seconds, self._model_labels(error))
        elif operation == "execute_tool" and scope.real:
            labels = scope.labels({"error.type": error}, self._about["gen_ai.tool.name"])
            scope.meters.tool_time.record(seconds, labels)

    def _model_labels(self, error: str | None) -> Attributes:
        """A fork's model calls are paid for like any others, so they count, but apart."""
        more = {"error.type": error, "stepwell.simulated": not self._scope.real}
        return self._scope.labels(self._about | more)
