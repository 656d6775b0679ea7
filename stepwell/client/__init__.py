"""Start runs, decide reviews and read traces. This imports neither `openai` nor user code."""

from stepwell.client.client import Client, connect
from stepwell.client.errors import RunFailed, RunNotFound, StepwellError
from stepwell.client.run import Run

__all__ = ["Client", "Run", "RunFailed", "RunNotFound", "StepwellError", "connect"]
