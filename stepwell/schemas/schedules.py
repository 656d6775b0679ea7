"""What a client says about schedules."""

from datetime import datetime

from pydantic import Field

from stepwell.schemas.base import Wire
from stepwell.schemas.errors import StepwellError


class ScheduleSummary(Wire):
    """A schedule: whose runs it starts, when, and the latest of them."""

    id: str
    agent: str | None = None
    """Absent, like the user, the tenant and the input, if the request is `unreadable`."""
    user_id: str | None = None
    tenant: str | None = None
    input: str | None = None
    task_queue: str
    every: float | None = None
    """In seconds."""
    cron: str | None = None
    timezone: str | None = None
    """The zone in which `cron` is read."""
    paused: bool = False
    next_at: datetime | None = None
    run_ids: list[str] = Field(default_factory=list)
    """Of the latest firings, newest first. Temporal remembers about ten."""
    missed: int = 0
    """Firings that were dropped because Temporal was down for longer than `catch_up`."""
    unreadable: str | None = None
    """Why the request cannot be read, such as a missing encryption key."""


class ScheduleNotFound(StepwellError):
    """The tenant has no schedule with this id."""

    def __init__(self, schedule_id: str) -> None:
        super().__init__(
            f"There is no schedule {schedule_id!r}. "
            "Check the id, the tenant and the Temporal namespace."
        )


class ScheduleIdTaken(StepwellError):
    """The tenant has a schedule with this id already."""

    def __init__(self, schedule_id: str) -> None:
        super().__init__(
            f"There is a schedule {schedule_id!r} already, and it is unchanged. "
            "Delete it first, or choose another id."
        )
