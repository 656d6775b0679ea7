"""`@guardrail`: a function that looks at what passes a point in the run. And `requires`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from stepwell.agents.hooks import Hook
from stepwell.agents.tools import Tool
from stepwell.schemas.calls import Stage

_OFFERED: dict[Stage, list[str]] = {
    "input": ["text"],
    "arguments": ["tool", "arguments"],
    "observation": ["tool", "arguments", "text"],
    "answer": ["text", "output"],
}


@dataclass(frozen=True)
class Guardrail:
    on: Stage
    hook: Hook


def guardrail(on: Stage) -> Callable[[Callable[..., Any]], Guardrail]:
    """Make a guardrail of a function, sync or async.

    It returns None to pass, `Rewrite` or `Review`, or raises `Denied` to block. It takes `ctx` and,
    by name: on `input`, `text`; on `arguments`, `tool` and `arguments`; on `observation`, those
    three; on `answer`, `text` and `output`.
    """
    if on not in _OFFERED:
        raise ValueError(f"A guardrail is on one of: {', '.join(_OFFERED)}. Got {on!r}.")
    return lambda function: Guardrail(on, Hook(function, _OFFERED[on], f"A guardrail on {on}"))


@dataclass(frozen=True)
class Requires:
    tools: tuple[str, ...]


def requires(*tools: Tool[..., Any] | str) -> Requires:
    """A check: no answer is delivered until each of these tools has given an observation."""
    if not tools:
        raise ValueError("requires needs at least one tool.")
    return Requires(tuple(each if isinstance(each, str) else each.name for each in tools))
