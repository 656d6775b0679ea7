"""Classifies a failed model call as transient, overflow, content_filter or unavailable."""

import json
import math
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any

from stepwell.schemas.jobs import ModelFault
from stepwell.schemas.result import Spend

LONGEST_PAUSE = 60
THROTTLE_PAUSE = 20
"""For a limit by the minute that comes with no advice."""

_LONGEST_WORDS = 20_000

_OVERFLOW = re.compile(
    "context_length_exceeded|exceed_context_size_error|maximum context length|input token count"
    "|range of input length|model token limit|maximum (?:model|prompt) length"
    "|(?:prompt|input) is too long|exceeds? (?:the )?(?:available )?context (?:size|window|length)"
    "|longer than the model's context|context length is only|reduce the length of the messages",
    re.IGNORECASE,
)
_FILTERED = re.compile(
    "content_filter|content_policy_violation|data_?inspection_?failed|content exists risk",
    re.IGNORECASE,
)
_NO_CREDIT = re.compile("insufficient_quota|exceeded_current_quota_error")
_UNPAID = re.compile(
    "billing_not_active|billing_hard_limit|insufficient[ _](?:balance|credits?|funds)"
    "|credit[ _]balance[ _](?:is too low|exhausted)|credits are depleted"
    "|(?:out of|used all available) credits",
    re.IGNORECASE,
)
"""Unlike a quota, these never mean a limit by the minute, whatever the headers say."""
_DASHSCOPE = re.compile(r"aliyun|alibabacloud|(?<!free )allocated quota", re.IGNORECASE)
_BAD_GENERATION = re.compile("tool_use_failed|output_parse_failed")
"""The model wrote a call that its server could not read. Another attempt may do better."""
_TEMPLATE = re.compile("jinja|must alternate|unexpected (?:message )?role", re.IGNORECASE)
_PERMANENT = re.compile("invalid_|authentication|permission|not_found|insufficient_quota")
_RETRY_DELAY = re.compile(r"retryDelay\W{1,6}([\d.]{1,12})s")


class ModelError(Exception):
    """A failed attempt. `words` is the server's whole error text, if it refused the request."""

    status: int | None = None
    spend: Spend | None = None
    """What the attempt used, if the server reported it."""
    of_the_request = False
    """The server is up, and fails at this request. It is worth a few attempts, but no wait."""

    def __init__(
        self, kind: ModelFault, message: str, pause: float | None = None, words: str = ""
    ) -> None:
        super().__init__(message)
        self.kind, self.message, self.pause, self.words = kind, message, pause, words


def filtered() -> ModelError:
    return ModelError("content_filter", "The provider's content filter stopped the reply.")


def silent(seconds: float | None) -> ModelError:
    return ModelError("transient", f"The stream was silent for {seconds:g} seconds.")


def error_in(status: int, data: bytes, headers: Mapping[str, str]) -> ModelError:
    """Classify an error from its raw body, which may be a proxy's HTML page."""
    text = data.decode(errors="replace")
    try:
        return error_of(status, json.loads(text), headers)
    except (ValueError, RecursionError):
        title = re.search(r"<title>([^<]*)", text, re.IGNORECASE)
        return error_of(status, title[1] if title else re.sub("<[^<>]*>", " ", text), headers)


def error_of(status: int, body: Any, headers: Mapping[str, str] | None = None) -> ModelError:
    """Classify an error from its parsed body. Under a status of 200, the body's own code counts."""
    fields = _fields(body)
    said = _server_message(fields)
    label = f"{fields.get('code')} {fields.get('type')}"
    words = f"{label} {fields.get('param')} {said}"[:_LONGEST_WORDS]
    message = f"The server {'reported an error' if status == 200 else f'answered {status}'}: {said}"
    if status == 200:
        code = str(fields.get("code"))
        guess = 400 if _PERMANENT.search(label) or _FILTERED.search(words) else 502
        status = int(code) if re.fullmatch("[45][0-9][0-9]", code) else guess
    error = _classify(status, message, words, _pause(headers or {}, str(fields.get("details"))))
    error.status = status
    error.of_the_request = bool(_BAD_GENERATION.search(words) or _TEMPLATE.search(words))
    return error


def _classify(status: int, message: str, words: str, pause: float | None) -> ModelError:
    if status == 413 or (status != 429 and _OVERFLOW.search(words)):
        return ModelError("overflow", message)
    if status < 500 and _FILTERED.search(words):
        return ModelError("content_filter", message)
    if _BAD_GENERATION.search(words):
        return ModelError("transient", message)
    if status == 429 and _UNPAID.search(words):
        return ModelError("unavailable", message)
    if _NO_CREDIT.search(words):
        if pause or _DASHSCOPE.search(words):
            return ModelError("transient", message, pause or THROTTLE_PAUSE)
    elif status in (408, 409, 425, 429) or (status >= 500 and status != 501):
        # llama.cpp answers 500 when a chat template refuses the messages.
        return ModelError("transient", message, pause, words if _TEMPLATE.search(words) else "")
    return ModelError("unavailable", message, words=words if status in (400, 404, 422) else "")


def _fields(body: Any) -> dict[str, Any]:
    if isinstance(body, list) and body:
        body = body[0]
    error = (body.get("error") or body) if isinstance(body, dict) else body
    return error if isinstance(error, dict) else {"message": error}


def _server_message(fields: dict[str, Any]) -> str:
    said = str(fields.get("message") or fields.get("detail") or "(no message)")
    metadata = fields.get("metadata")
    if isinstance(metadata, dict) and metadata.get("raw"):  # A router quotes its provider here.
        said += f" {metadata['raw']}"
    return " ".join(said[:_LONGEST_WORDS].split())


def _pause(headers: Mapping[str, str], details: str) -> float | None:
    after, delay = headers.get("retry-after", ""), _RETRY_DELAY.search(details)
    for seconds in (
        lambda: float(headers.get("retry-after-ms", "")) / 1000,
        lambda: float(after),
        lambda: parsedate_to_datetime(after).timestamp() - time.time(),
        lambda: float(delay[1] if delay else ""),
    ):
        with suppress(ValueError, OverflowError):
            if not math.isnan(pause := float(seconds())):  # type: ignore[no-untyped-call]
                return min(max(pause, 0.01), LONGEST_PAUSE)
    return None
