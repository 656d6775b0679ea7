"""A run's OpenTelemetry trace and span ids. They are derived, so any worker can name a parent span."""

import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from typing import Annotated, Self

from pydantic import Field
from temporalio.api.common.v1 import Payload

from stepwell.loop.ids import digest
from stepwell.schemas.base import Wire
from stepwell.telemetry.caller import CALLER_HEADER

HEADER = "stepwell-trace"
LONGEST_TRACESTATE = 512

TraceId = Annotated[str, Field(pattern="^[0-9a-f]{32}$")]
SpanId = Annotated[str, Field(pattern="^[0-9a-f]{16}$")]

_TRACEPARENT = re.compile(
    r"(?!ff)[0-9a-f]{2}-(?!0{32})([0-9a-f]{32})-(?!0{16})([0-9a-f]{16})-([0-9a-f]{2})(-.*)?"
)


class Opening(Wire):
    """How something began that an event ends: a run, a wait, an undo or a sub-agent's call."""

    at: datetime
    tool: str | None = None
    kind: str | None = None


class Caller(Wire):
    span: SpanId
    flags: int
    state: str | None = None


class _Carrier(Wire):
    traceparent: str
    tracestate: str = ""


class TraceContext(Wire):
    trace: TraceId
    span: SpanId
    """The run's own."""
    caller: Caller | None = None
    """Of the topmost run."""
    parent: SpanId | None = None
    """For a sub-agent, the span of the call that started it."""
    simulated: bool | None = None
    agent: str | None = None
    """Whose the run is, if it can be handed off. A job may be the next agent's already."""
    openings: dict[int, Opening] | None = None
    """By the `seq` of the event that ends each."""
    began: datetime | None = None
    """Only from one execution to the next."""

    @classmethod
    def first(cls, execution: str, headers: Mapping[str, Payload]) -> Self:
        """A new run's context: under the caller's span, or a new trace if no header names one."""
        context = cls(trace=digest("trace", execution), span=digest("span", execution, length=16))
        with suppress(ValueError):
            carrier = _Carrier.model_validate_json(_data(headers, CALLER_HEADER))
            if found := _TRACEPARENT.fullmatch(carrier.traceparent.strip()):
                state = carrier.tracestate if len(carrier.tracestate) <= LONGEST_TRACESTATE else ""
                context.trace = found[1]
                context.caller = Caller(span=found[2], flags=int(found[3], 16), state=state or None)
        return context

    @classmethod
    def read(cls, headers: Mapping[str, Payload]) -> Self | None:
        try:
            return cls.model_validate_json(_data(headers, HEADER))
        except ValueError:
            return None

    def span_of(self, name: str) -> str:
        """The span id for the run's call or review with this id."""
        return digest(self.span, name, length=16)

    def below(self, call: str) -> "TraceContext":
        parent = self.span_of(call)
        span = digest(parent, length=16)
        return TraceContext(trace=self.trace, span=span, caller=self.caller, parent=parent)


def _data(headers: Mapping[str, Payload], name: str) -> bytes:
    return headers[name].data if name in headers else b""  # Indexing a protobuf map adds the key.
