"""An agent as data. The first activity of a run returns this, which pins it in history."""

import re
from typing import Literal

from pydantic import Field

from stepwell.schemas.base import Json, Wire
from stepwell.schemas.request import Budget
from stepwell.schemas.statement import Wording
from stepwell.schemas.undo import UndoSpec

Risk = Literal["read", "write", "write_review"]

HUMAN = "human"

PROMPT_VERSION = 2
"""What new runs pin."""

RULES_VERSION = 2
"""What new runs pin. A run that began before there were versions keeps the rules that it had."""


def alias_of(name: str) -> str:
    """A name that every provider accepts. `ToolSpec.alias` also tells colliding ones apart."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)[:64] or "_"


class ToolSpec(Wire):
    name: str
    alias: str
    """The name that providers see: they refuse dots and long names."""
    description: str
    parameters: Json
    risk: Risk | Literal["control"]
    """A `control` tool is a call to the runtime itself, and runs no activity."""
    timeout: float = 30
    attempts: int = 3
    inline: bool = False
    idempotent: bool = False
    repeatable: bool = False
    settles: list[str] = Field(default_factory=list)
    agent: str | None = None
    """The sub-agent that a call to this tool starts."""
    archive: bool = False
    """It goes back to observations that are out of the model's sight."""
    hidden: bool | None = None
    """The user lacks its roles, or its `offered` said no. The model is not shown it."""
    undo: UndoSpec | None = None
    statement: Wording | None = None
    handoff: str | None = None
    """The agent, or `human`, that a call to this tool passes the conversation to."""

    @property
    def writes(self) -> bool:
        return self.risk in ("write", "write_review")


class ModelSpec(Wire):
    name: str
    context_tokens: int
    timeout: float
    attempts: int
    priced: bool = False
    provider: str | None = None
    """As Pydantic AI names it. Absent for OpenAI's APIs."""
    retry_for: float | None = None
    """For how many seconds a run waits out an outage. Absent: it stops after `attempts`."""


class Tuning(Wire):
    """The worker's settings that the workflow needs."""

    heartbeat_timeout: float = 10
    history_events: int = 4000
    """A run continues as new once its history has grown by this many events, or bytes."""
    history_bytes: int = 3 * 1024 * 1024
    telemetry: bool | None = None
    """The run tells its activities where it stands in an OpenTelemetry trace."""


class AgentSpec(Wire):
    name: str
    instructions: str
    tools: list[ToolSpec]
    models: list[ModelSpec]
    """The model, then its fallbacks."""
    side_model: ModelSpec | None = None
    """Tried first for intake, summaries and reflection."""
    budget: Budget
    intake: bool = True
    plan: bool = False
    reflect: bool = False
    hold_writes: bool = True
    typed: bool = False
    required: list[str] = Field(default_factory=list)
    """The tools that must have given a result before an answer can pass."""
    answer_attempts: int = 3
    notifiers: int = 0
    tuning: Tuning = Field(default_factory=Tuning)
    stream: bool = False
    prompt_version: int = 1
    rules_version: int | None = None
    wait: float | None = None
    """The most seconds that the model may wait for, in all."""
    atomic: list[list[str]] | None = None
    reply_while_waiting: bool | None = None

    @property
    def offered(self) -> list[ToolSpec]:
        return [tool for tool in self.tools if not tool.hidden]

    def tool(self, name: str) -> ToolSpec | None:
        return next((tool for tool in self.tools if tool.name == name), None)
