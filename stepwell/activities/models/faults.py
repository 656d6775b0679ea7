"""What went wrong with a model call, in the four kinds that the run acts on."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import openai

from stepwell.schemas.base import clip
from stepwell.schemas.jobs import ModelFault

LONGEST_PAUSE = 60

_OVERFLOW = re.compile(
    "context_length_exceeded|exceed_context_size_error|maximum context length"
    "|range of input length|input token count|model token limit",
    re.IGNORECASE,
)


class Fault(Exception):
    def __init__(self, kind: ModelFault, message: str, pause: float | None = None) -> None:
        super().__init__(message)
        self.kind, self.message, self.pause = kind, message, pause


def fault_of(status: int, body: Any, headers: Mapping[str, str] | None = None) -> Fault:
    error = body.get("error", body) if isinstance(body, dict) else body
    fields = error if isinstance(error, dict) else {"message": error}
    code = fields.get("code")
    if status == 200:
        status = code if isinstance(code, int) else 502
    said = str(fields.get("message") or "")
    words = f"{code} {fields.get('type')} {said}"
    message = f"The server answered {status}: {clip(said, 500)}"
    if _OVERFLOW.search(words):
        return Fault("overflow", message)
    if "content_filter" in words:
        return Fault("content_filter", message)
    if (status in (408, 409, 429) or status >= 500) and "insufficient_quota" not in words:
        return Fault("transient", message, _pause((headers or {}).get("retry-after")))
    return Fault("unavailable", message)


def _pause(header: str | None) -> float | None:
    try:
        return min(max(float(header or ""), 0.01), LONGEST_PAUSE)
    except ValueError:
        return None


@contextmanager
def classified(model: str, key: str) -> Iterator[None]:
    """Raises only `Fault`, whose message names the model and never holds the key."""
    try:
        yield
    except Fault as error:
        fault = error
    except openai.APIStatusError as error:
        fault = fault_of(error.status_code, error.body, error.response.headers)
    except openai.APIConnectionError:
        fault = Fault("transient", "The server could not be reached.")
    else:
        return
    message = fault.message.replace(key, "[api key]") if len(key) >= 8 else fault.message
    raise Fault(fault.kind, f"Model {model}: {message}", fault.pause)
