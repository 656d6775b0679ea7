"""A model, and how to reach it."""

import json
import re
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from stepwell.agents.hooks import Hook
from stepwell.agents.verdicts import Duration
from stepwell.schemas.base import TEN_YEARS, to_seconds

if TYPE_CHECKING:
    from pydantic_ai.models import Model as PydanticModel

Api = Literal["chat", "responses"]

SMALLEST_CONTEXT = 1000
IDLE_SECONDS = 300
"""A reasoning model may think for minutes without sending a byte."""

ATTEMPTS = 6
RETRY_SECONDS = 3600

OPENAI_PROVIDERS = (None, "openai", "openai-chat", "openai-responses")
"""Stepwell's own clients serve these, with no extra installed."""

_OURS = {"model", "messages", "input", "tools", "stream", "response_format", "previous_response_id"}
_OPTIONAL_PRICES = {"cached", "cache_write"}
_HEADER_NAME = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+")
_HEADER_VALUE = re.compile(r"[!-~](?:[ -~]*[!-~])?")


@dataclass(frozen=True)
class Model:
    """A model, and how to reach it. Only its name, window and limits reach history.

    Args:
        name: As the server knows it. If not given, `STEPWELL_MODEL` on the worker.
        provider: One of Pydantic AI's provider names, such as `anthropic`, or any of its models.
            If not given, a server that speaks OpenAI's API.
        context_tokens: The size of its window.
        api: Chat Completions, or the Responses API. If not given, the one that the server needs.
        base_url: If not given, the provider's, or `OPENAI_BASE_URL` on the worker.
        api_key: The key, or a function that gives it before each request. That may be async, and
            may take the run's `ctx`.
        api_key_env: The environment variable, on the worker, that holds the key.
        api_key_header: The header that carries the key, if not `Authorization: Bearer`.
        parameters: Sent with every request, such as `temperature`. None leaves a field out. With a
            provider, these are Pydantic AI's model settings.
        extra_body: The same, for fields that only this server knows.
        headers: Sent with every request.
        timeout: For one attempt.
        idle_timeout: How long a stream may be silent. If not given, 300 seconds, or half of a
            longer `timeout`.
        attempts: The most attempts at one call, with no waiting after them. With `retry_for`,
            the attempts before the next model is tried and the wait begins.
        retry_for: How long a run waits out an outage, once its fallbacks have failed too. If
            neither this nor `attempts` is given, an hour. With 0, a call gets six attempts.
        max_concurrent: The most calls that one worker makes to it at once. Others wait.
        stream: Always ask for a stream, for a server that gives nothing else.
        hints: Whether each prompt ends with a line on what to do next, which helps a small model.
            If not given, they begin once the model has missed.
        prices: US dollars for a million `input` and `output` tokens, and optionally for `cached`
            and `cache_write` ones.
        files: False for a model that takes no images or PDFs. It is then told that they are
            there, as it is anyway once its server has refused them.
    """

    name: str | None = None
    _: KW_ONLY
    provider: "str | PydanticModel | None" = field(default=None, repr=False)
    context_tokens: int = 128_000
    api: Api | None = None
    base_url: str | None = None
    api_key: str | Callable[..., str | Awaitable[str]] | None = field(default=None, repr=False)
    api_key_env: str | None = None
    api_key_header: str | None = None
    parameters: Mapping[str, Any] = field(default_factory=dict)
    extra_body: Mapping[str, Any] = field(default_factory=dict)
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    timeout: Duration = 600
    idle_timeout: Duration | None = None
    attempts: int | None = None
    retry_for: Duration | None = None
    max_concurrent: int | None = None
    stream: bool = False
    hints: bool | None = None
    prices: Mapping[str, float] | None = None
    files: bool = True

    def __post_init__(self) -> None:
        if not isinstance(self.name, str | None):
            raise TypeError(
                f"A model is given by its name, not by a {type(self.name).__name__}. "
                "One of Pydantic AI's goes in Model(provider=...)."
            )
        if self.context_tokens < SMALLEST_CONTEXT:
            raise ValueError(f"Model: context_tokens must be at least {SMALLEST_CONTEXT}.")
        if self.api not in ("chat", "responses", None):
            raise ValueError('Model: api must be "chat" or "responses".')
        if not 0 < to_seconds(self.timeout) <= TEN_YEARS:
            raise ValueError("Model: timeout must be above zero.")
        if not 0 < self._longest_silence <= TEN_YEARS:
            raise ValueError("Model: idle_timeout must be above zero.")
        if not isinstance(self.hints, bool | None):
            raise TypeError("Model: hints is True or False.")
        if self.attempts is not None and not 1 <= self.attempts <= 100:
            raise ValueError("Model: attempts must be from 1 to 100.")
        wait = 0 if self.retry_for is None else to_seconds(self.retry_for)
        if isinstance(wait, bool) or not isinstance(wait, int | float):
            raise TypeError("Model: retry_for is a number of seconds, or a timedelta.")
        if not 0 <= wait <= TEN_YEARS:
            raise ValueError("Model: retry_for must be from zero to ten years.")
        cap = self.max_concurrent
        if cap is not None and (type(cap) is not int or cap < 1):
            raise ValueError("Model: max_concurrent must be a whole number, at least 1.")
        _check_key(self)
        _check_provider(self)
        _check_body({**self.parameters, **self.extra_body})
        _check_headers({self.api_key_header: "key"} if self.api_key_header else {})
        _check_headers(self.headers)
        if self.prices is not None:
            _check_prices(self.prices)

    @property
    def _longest_silence(self) -> float:
        if self.idle_timeout is None:
            return float(max(IDLE_SECONDS, to_seconds(self.timeout) / 2))
        return float(to_seconds(self.idle_timeout))


def seconds_to_wait(model: Model) -> float | None:
    """For how long a run waits out this model's outage. None if it does not."""
    if model.retry_for is None:
        return RETRY_SECONDS if model.attempts is None else None
    return float(to_seconds(model.retry_for)) or None


def _check_key(model: Model) -> None:
    if model.api_key_env and not re.fullmatch(r"\w+", model.api_key_env):
        raise ValueError("Model: api_key_env is the name of a variable, not the key itself.")
    if model.api_key is None:
        return
    if model.api_key_env:
        raise ValueError("Model: give api_key or api_key_env, not both.")
    if callable(model.api_key):
        Hook(model.api_key, [], "Model: api_key")
    elif not (isinstance(model.api_key, str) and _HEADER_VALUE.fullmatch(model.api_key.strip())):
        raise ValueError("Model: api_key is a function, or one line of ASCII text.")


def _check_provider(model: Model) -> None:
    if model.provider in OPENAI_PROVIDERS:
        return
    if isinstance(model.provider, str):
        foreign, why = ["api", "api_key_header"], "is only for servers that speak OpenAI's API"
    elif hasattr(model.provider, "request") and hasattr(model.provider, "model_name"):
        foreign = ["api", "api_key_header", "base_url", "api_key", "api_key_env"]
        why = "cannot be changed in a Pydantic AI model. Give it to that model's own provider"
    else:
        raise TypeError("Model: provider is a name such as 'anthropic', or a Pydantic AI model.")
    if given := next((name for name in foreign if getattr(model, name)), None):
        raise ValueError(f"Model: {given} {why}.")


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
    if not isinstance(prices, Mapping) or set(prices) - _OPTIONAL_PRICES != {"input", "output"}:
        raise ValueError(
            'Model: prices needs "input" and "output", and may have "cached" and "cache_write".'
        )
    for name, price in prices.items():
        if type(price) not in (int, float) or not 0 <= price <= 1e9:
            raise ValueError(f"Model: the {name} price must be an int or a float, zero or more.")
