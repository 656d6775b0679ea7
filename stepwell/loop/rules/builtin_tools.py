"""The built-in tools, which the runtime answers itself. The models' docstrings go into prompts."""

from datetime import datetime
from typing import Annotated, Any, Self

from pydantic import Field, WithJsonSchema, model_validator

from stepwell.schemas.base import Inbound
from stepwell.schemas.spec import ToolSpec

Line = Annotated[str, Field(min_length=1, max_length=300)]
_ANY_TEXT = WithJsonSchema({"type": "string"})
"""A long limit is checked, but not shown: llama.cpp can make no grammar of such a `maxLength`."""


class GiveUp(Inbound):
    """Stop, because the task cannot be done. Use it only when no tool can take you further."""

    reason: Annotated[str, Field(min_length=1, max_length=2000), _ANY_TEXT]
    next: Annotated[str, Field(max_length=2000), _ANY_TEXT] | None = None
    """What the user could do next."""


class AskUser(Inbound):
    """Ask the user for something that no tool can tell you, and wait for the answer."""

    question: Annotated[str, Field(min_length=1, max_length=4000), _ANY_TEXT]


class Planned(Inbound):
    text: Line
    tool: Line | None = None
    """The tool that does this step, if one does."""
    assumes: dict[Line, Line] | None = Field(default=None, max_length=5)
    """The values, by fact name, without which this step makes no sense."""


class UpdatePlan(Inbound):
    """Set the steps that remain. Steps already done stay on record."""

    steps: list[Planned] = Field(max_length=20)


class FinalAnswer(Inbound):
    """Give your final answer."""

    answer: str = Field(min_length=1)
    """The answer in words, for the user."""
    output: Any


class WaitFor(Inbound):
    """Wait, and then go on: to look again at something that takes time. Give seconds or until."""

    seconds: float | None = Field(default=None, gt=0)
    until: datetime | None = None
    """As in 2030-01-31T09:00."""
    reason: Line | None = None

    @model_validator(mode="after")
    def _one_time(self) -> Self:
        if (self.seconds is None) == (self.until is None):
            raise ValueError("give seconds or until, and not both")
        return self


class Withdraw(Inbound):
    """Take back a call that is waiting and has not run, if the user no longer wants it."""

    call: Line
    """Its id, as the runtime's note gives it."""


class HandOff(Inbound):
    reason: Annotated[str, Field(max_length=2000), _ANY_TEXT] | None = None
    """What the next one needs to know."""


BUILTIN_TOOLS: dict[str, type[Inbound]] = {
    "give_up": GiveUp,
    "ask_user": AskUser,
    "update_plan": UpdatePlan,
    "final_answer": FinalAnswer,
}
USER_FACING_ARGUMENTS = {"give_up": ("reason", "next"), "ask_user": ("question",)}
OPTIONAL_TOOLS: dict[str, type[Inbound]] = {"wait": WaitFor, "withdraw": Withdraw}
"""An agent without their options may have tools of its own with these names."""


def arguments_of(tool: ToolSpec) -> type[Inbound]:
    return HandOff if tool.handoff else (BUILTIN_TOOLS | OPTIONAL_TOOLS)[tool.name]
