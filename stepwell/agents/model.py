"""A model, and how to reach it."""

import json
import re
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal

from stepwell.agents.verdicts import Duration
from stepwell.schemas.base import TEN_YEARS, to_seconds

SMALLEST_CONTEXT = 1000

_OURS = {"model", "messages", "input", "tools", "stream", "response_format", "previous_response_id"}
_HEADER_NAME = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+")
_HEADER_VALUE = re.compile(r"[!-~](?:[ -~]*[!-~])?")


@dataclass(frozen=True)
class Model:
    """Any server that speaks OpenAI's API. Only its name, window and limits reach history.

    Args:
        name: As the server knows it. If not given, `STEPWELL_MODEL` on the worker.
        context_tokens: The size of its window.
        api: Chat Completions, or the Responses API.
        base_url: If not given, `OPENAI_BASE_URL` on the worker. A query goes with every request.
        api_key_env: The environment variable, on the worker, that holds the key.
        api_key_header: The header that carries the key, if not `Authorization: Bearer`.
        parameters: Sent with every request, such as `temperature`. None leaves a field out.
        extra_body: The same, for fields that only this server knows.
        headers: Sent with every request.
        timeout: For one attempt.
        attempts: The most attempts at one call.
        max_concurrent: The most calls that one worker makes to it at once. Others wait.
        stream: Always ask for a stream, for a server that gives nothing else.
        prices: US dollars for a million `input`, `output` and, optionally, `cached` tokens.
    """

    name: str | None = None
    _: KW_ONLY
    context_tokens: int = 128_000
    api: Literal["chat", "responses"] = "chat"
    base_url: str | None = None
    api_key_env: str | None = None
    api_key_header: str | None = None
    parameters: Mapping[str, Any] = field(default_factory=dict)
    extra_body: Mapping[str, Any] = field(default_factory=dict)
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    timeout: Duration = 120
    attempts: int = 6
    max_concurrent: int | None = None
    stream: bool = False
    prices: Mapping[str, float] | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.name, str | None):
            raise TypeError(f"A model is given by its name, not by a {type(self.name).__name__}.")
        if self.context_tokens < SMALLEST_CONTEXT:
            raise ValueError(f"Model: context_tokens must be at least {SMALLEST_CONTEXT}.")
        if self.api not in ("chat", "responses"):
            raise ValueError('Model: api must be "chat" or "responses".')
        if not 0 < to_seconds(self.timeout) <= TEN_YEARS:
            raise ValueError("Model: timeout must be above zero.")
        if not 1 <= self.attempts <= 100:
            raise ValueError("Model: attempts must be from 1 to 100.")
        cap = self.max_concurrent
        if cap is not None and (type(cap) is not int or cap < 1):
            raise ValueError("Model: max_concurrent must be a whole number, at least 1.")
        if self.api_key_env and not re.fullmatch(r"\w+", self.api_key_env):
            raise ValueError("Model: api_key_env is the name of a variable, not the key itself.")
        _check_body({**self.parameters, **self.extra_body})
        _check_headers({self.api_key_header: "key"} if self.api_key_header else {})
        _check_headers(self.headers)
        if self.prices is not None:
            _check_prices(self.prices)


def _check_body(fields: Mapping[str, Any]) -> None:
    if taken := _OURS & set(fields):
        raise ValueError(f"Model: Stepwell sets {', '.join(sorted(taken))} itself.")
    try:
        json.dumps(fields, allow_nan=False, ensure_ascii=False).encode()
    except (TypeError, ValueError) as error:
        raise ValueError(f"Model: parameters and extra_body must be JSON: {error}.") from None


def _check_headers(headers: Mapping[str, str]) -> None:
    for name, value in headers.items():
        text = isinstance(name, str) and isinstance(value, str)
        if not (text and _HEADER_NAME.fullmatch(name) and _HEADER_VALUE.fullmatch(value)):
            raise ValueError(f"Model: the header {name!r} must be one line of ASCII text.")


def _check_prices(prices: Mapping[str, float]) -> None:
    if not isinstance(prices, Mapping) or set(prices) - {"cached"} != {"input", "output"}:
        raise ValueError('Model: prices needs "input" and "output", and may have "cached".')
    for name, price in prices.items():
        if type(price) not in (int, float) or not 0 <= price <= 1e9:
            raise ValueError(f"Model: the {name} price must be an int or a float, zero or more.")
