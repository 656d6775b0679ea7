"""Start runs, decide reviews and read traces. This imports neither `openai` nor user code."""

from stepwell import sandbox

with sandbox.imports_passed_through():
    from stepwell.analysis.diagnosis import diagnose
    from stepwell.client.client import Client, connect
    from stepwell.client.run import Run
    from stepwell.client.sync import SyncClient, SyncRun, connect_sync
    from stepwell.schemas.errors import RunFailed, RunIdTaken, RunNotFound, StepwellError
    from stepwell.schemas.events import Event
    from stepwell.schemas.result import Result, Status
    from stepwell.schemas.reviews import PendingReview, Receipt
    from stepwell.schemas.schedules import ScheduleIdTaken, ScheduleNotFound, ScheduleSummary
    from stepwell.schemas.token_stream import Token
    from stepwell.schemas.trace import Trace

__all__ = [
    "Client",
    "Event",
    "PendingReview",
    "Receipt",
    "Result",
    "Run",
    "RunFailed",
    "RunIdTaken",
    "RunNotFound",
    "ScheduleIdTaken",
    "ScheduleNotFound",
    "ScheduleSummary",
    "Status",
    "StepwellError",
    "SyncClient",
    "SyncRun",
    "Token",
    "Trace",
    "connect",
    "connect_sync",
    "diagnose",
]
