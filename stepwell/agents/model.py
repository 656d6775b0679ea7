"""A model, and how to reach it."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from stepwell.agents.verdicts import Duration
from stepwell.schemas.base import TEN_YEARS, to_seconds

SMALLEST_CONTEXT = 1000


@dataclass(frozen=True)
class Model:
    """Any server that speaks OpenAI's API.

    Args:
        name: As the server knows it. If not given, `STEPWELL_MODEL` on the worker.
        context_tokens: The size of its window.
        base_url: If not given, `OPENAI_BASE_URL` on the worker.
        api_key_env: The environment variable, on the worker, that holds the key.
        parameters: Sent with every request, such as `temperature`.
        timeout: For one attempt.
        attempts: The most attempts at one call.
    """

    name: str | None = None
    _: KW_ONLY
    context_tokens: int = 128_000
    base_url: str | None = None
    api_key_env: str | None = None
    parameters: Mapping[str, Any] = field(default_factory=dict)
    timeout: Duration = 120
    attempts: int = 6

    def __post_init__(self) -> None:
        if self.context_tokens < SMALLEST_CONTEXT:
            raise ValueError(f"Model: context_tokens must be at least {SMALLEST_CONTEXT}.")
        if not 0 < to_seconds(self.timeout) <= TEN_YEARS:
            raise ValueError("Model: timeout must be above zero.")
        if not 1 <= self.attempts <= 100:
            raise ValueError("Model: attempts must be from 1 to 100.")
        if taken := {"model", "messages", "tools", "stream"} & set(self.parameters):
            raise ValueError(f"Model: Stepwell sets {', '.join(sorted(taken))} itself.")
