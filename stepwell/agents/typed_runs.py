"""Lets a caller give the agent itself, in place of its name, and get its output as its own type."""

from typing import Any, Protocol, TypeVar

from pydantic import TypeAdapter

from stepwell.agents.agent import Agent
from stepwell.masking.fields import HIDDEN
from stepwell.schemas.base import dumps, explain
from stepwell.schemas.result import Result

T_co = TypeVar("T_co", covariant=True)

_READINGS: list[dict[str, Any]] = [
    {"by_alias": by_alias, "by_name": by_name, "extra": extra}
    for extra in (None, "ignore")
    for by_alias, by_name in ((True, True), (False, True))
]
"""An output is written by name or by alias, as its type says, and with its computed fields."""


class Gives(Protocol[T_co]):
    """An `Agent`, by the type of its results' `output`: its own type or None."""

    name: str

    def _result_output(self) -> T_co: ...


def name_of(agent: str | Gives[Any]) -> object:
    """Anything but an agent is left for the request to judge."""
    return agent.name if isinstance(agent, Agent) else agent


def with_typed_output(result: Result, agent: str | Gives[Any] | None) -> Result[Any]:
    """Raises ValueError if the output does not fit the agent's type."""
    if not isinstance(agent, Agent) or agent.output is None or result.output is None:
        return result
    if result.agent not in (None, agent.name):  # After a handoff, it has another agent's type.
        return result
    problems = []
    for reading in _READINGS:
        try:
            return result.model_copy(update={"output": _read(agent.output, result.output, reading)})
        except Exception as error:  # A validator may raise anything.
            problems.append(error)
    first = problems[0]
    why = explain(first) if isinstance(first, ValueError) else f"it raised {type(first).__name__}"
    raise ValueError(
        f"Its output does not fit agent {agent.name}'s type: {why}. A value was masked, the "
        "worker has another version of the type, or the type cannot read its own JSON back."
    )


def _read(adapter: TypeAdapter[Any], recorded: Any, reading: dict[str, Any]) -> Any:
    """The worker has validated it once. A validator that converts must not do so a second time."""
    output = adapter.validate_json(dumps(recorded), **reading)
    again = adapter.dump_python(output, mode="json", exclude_computed_fields=True, warnings=False)
    if not _agrees(recorded, again):
        raise ValueError("validating it again changes a value")
    return output


def _agrees(recorded: Any, again: Any) -> bool:
    """Another version of the type may have more fields or fewer, and a set has no order."""
    if isinstance(recorded, dict) and isinstance(again, dict):
        return all(_agrees(recorded[key], again[key]) for key in recorded.keys() & again.keys())
    if isinstance(recorded, list) and isinstance(again, list) and len(recorded) == len(again):
        in_order = all(map(_agrees, recorded, again))
        return in_order or sorted(map(dumps, recorded)) == sorted(map(dumps, again))
    return recorded in (again, HIDDEN)
