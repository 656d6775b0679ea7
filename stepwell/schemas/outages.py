"""Waiting out a provider's outage."""

from pydantic import AwareDatetime

from stepwell.schemas.base import Wire
from stepwell.schemas.result import Spend


class Outage(Wire):
    """In a model's job, says that the run will wait out an outage, or is doing so."""

    models: list[int]
    """The positions of the models that are asked, one on each attempt, in turn."""
    until: AwareDatetime | None = None
    """The end of the wait. Absent before it has begun: the job then gives up early."""
    tries: int = 0
    """How many requests earlier jobs of this wait made."""
    tokens: float | None = None
    """What is left of the run's budget, since an attempt that fails may still be billed."""
    cost: float | None = None

    def model_for(self, attempt: int) -> int:
        return self.models[(self.tries + attempt - 1) % len(self.models)]


class ModelFailure(Wire):
    """The first of the details with which a job that has an `Outage` fails."""

    model: int
    may_pass: bool = False
    """Waiting may help."""
    tries: int = 0
    """How many requests the wait has made."""
    pause: float | None = None
    """The seconds that the server asked for."""
    spend: Spend | None = None
    """What all the job's attempts used."""
