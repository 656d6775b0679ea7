"""`Pending`: what a tool returns when the outcome comes later."""

from dataclasses import dataclass
from datetime import timedelta
from functools import reduce
from operator import or_
from types import UnionType
from typing import Any, Union, get_args, get_origin
from uuid import UUID

from pydantic import TypeAdapter

from stepwell.agents.verdicts import Duration
from stepwell.schemas.base import Seconds, explain
from stepwell.schemas.callbacks import Ref

_REF, _SECONDS = TypeAdapter[str](Ref), TypeAdapter[float](Seconds)


@dataclass(frozen=True, init=False)
class Pending:
    """From a tool: the work was accepted, and `resolve` will bring its result or its error.

    Args:
        ref: What the callback will name, such as the gateway's id. Give each write its own.
        expires_after: If no callback has come by then, a write is in doubt, and a read has failed.
    """

    ref: str
    expires_after: float

    def __init__(
        self, ref: str | int | UUID, *, expires_after: Duration = timedelta(days=7)
    ) -> None:
        ref = str(ref) if isinstance(ref, UUID) else ref
        for name, kind, value in (("ref", _REF, ref), ("expires_after", _SECONDS, expires_after)):
            try:
                object.__setattr__(self, name, kind.validate_python(value))
            except ValueError as error:
                raise ValueError(f"Pending: {name}: {explain(error)}") from None


def without_pending(hint: Any) -> Any:
    """The type of the result that a callback brings: `Receipt`, for `Receipt | Pending`."""
    if hint is Pending:
        return Any
    if get_origin(hint) in (Union, UnionType) and Pending in get_args(hint):
        return reduce(or_, [each for each in get_args(hint) if each is not Pending])
    return hint
