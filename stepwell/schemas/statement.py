"""What a run keeps for its statement, beyond its actions."""

from typing import Literal

from stepwell.schemas.base import Json, Wire

Language = Literal["en", "zh"]
Wording = dict[Language, str]
"""A tool's name for one of its writes, with `{argument}` for its arguments."""

Why = Literal["rejected", "denied", "failed", "not_run", "made_earlier", "in_doubt"]


class UnmadeWrite(Wire):
    """A write that was asked for, and that this run did not make."""

    call: str
    tool: str
    arguments: Json
    why: Why
