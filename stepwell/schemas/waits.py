"""What a run is waiting for."""

from pydantic import AwareDatetime

from stepwell.schemas.base import Wire

PERSON = "person"


class Wait(Wire):
    """One thing that a run is waiting for. Later versions add values to `kind` and `ended_by`."""

    id: str
    """A review's id, or a sub-agent's run id."""
    kind: str
    """`review`, `child`, `callback`, `timer`, `provider`, `key`, `lock` or `database`."""
    run_id: str
    """The run that keeps the deadline: this one, or one of its sub-agents."""
    ended_by: str
    """`person`, `child`, `service`, `time`, `provider`, `run` or `database`. A run is `waiting`
    only while it needs a person."""
    since: AwareDatetime
    deadline: AwareDatetime | None = None
    """When the runtime next acts by itself. A review then escalates or expires."""
    uses_time_budget: bool = False
    """The time counts as work, as a sub-agent's does."""
    reason: str | None = None
    """The model's reason for a timer, or the provider's failure."""
    call: str | None = None
    """The call that a callback or a timer ends."""
    tool: str | None = None
    ref: str | None = None
    """What a callback must name."""
