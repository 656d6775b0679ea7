"""What the client raises."""

from stepwell.schemas.errors import StepwellError

__all__ = ["RunFailed", "RunNotFound", "StepwellError"]


class RunNotFound(StepwellError):
    def __init__(self, run_id: str, message: str | None = None) -> None:
        usual = f"There is no run {run_id!r}. Check the id, and the Temporal namespace."
        super().__init__(message or usual)


class RunFailed(StepwellError):
    """The workflow closed without a result: its request was refused, or it was terminated."""
