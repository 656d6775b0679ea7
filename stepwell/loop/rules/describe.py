"""A call or a write in one line."""

from typing import Protocol

from stepwell.schemas.base import Json, clip, dumps


class HasArguments(Protocol):
    tool: str
    arguments: Json


def describe(call: HasArguments, length: int = 120) -> str:
    arguments = ", ".join(f"{name}={dumps(value)}" for name, value in call.arguments.items())
    return f"{clip(call.tool, 80)}({clip(arguments, length)})"
