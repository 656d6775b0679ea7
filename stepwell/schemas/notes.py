"""Long-term memory."""

from datetime import datetime

from stepwell.schemas.base import Wire


class Note(Wire):
    """Something that a model chose to keep about one user. Nobody has checked it."""

    id: str
    text: str
    run_id: str | None = None
    """The run that wrote it. Absent if a program did, through the client."""
    at: datetime
    untrusted: bool = False
    """It was written after untrusted text had been seen."""
