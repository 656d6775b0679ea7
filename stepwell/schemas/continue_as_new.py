"""What one execution of a run hands to the next at continue-as-new."""

from pydantic import Field

from stepwell.schemas.base import Wire
from stepwell.schemas.callbacks import Callback
from stepwell.schemas.calls import Blob, LateCommit
from stepwell.schemas.events import Event
from stepwell.schemas.jobs import Job
from stepwell.schemas.request import Message
from stepwell.schemas.run import RunState


class Handover(Wire):
    run: RunState
    """Without its context, calls and reviews if `parked` is set."""
    parked: Blob | None = None
    """The whole run, in the store."""
    since: list[Event] = Field(default_factory=list)
    """What happened while it was being put there."""
    outbox: list[Event] = Field(default_factory=list)
    """Events that no activity has carried yet."""
    inbox: list[Message] = Field(default_factory=list)
    late: list[LateCommit] = Field(default_factory=list)
    callbacks: list[Callback] | None = None
    """Those that were sent to the run itself, and have not been applied."""
    was_reset: bool = False
    reset_unexamined: bool | None = None
    """The run has yet to look at what it wrote before that reset."""


class _RunIdentity(Wire):
    run_id: str
    origin: str


class _HandoverShape(Wire):
    run: _RunIdentity


def is_handover(data: bytes) -> bool:
    """A workflow that Temporal retries or runs by cron also continues one, but from a request.

    This asks for little, so that a newer version's handover is never taken for a bad request.
    """
    try:
        _HandoverShape.model_validate_json(data)
    except ValueError:
        return False
    return True


class PageJob(Job):
    blob: Blob
    offset: int = 0


class TextPage(Wire):
    """A slice of a long text. Offsets count characters."""

    text: str
    more: bool


def page_of(text: str, offset: int) -> TextPage:
    end = offset + 300_000  # At most 1.2 MB, whatever the characters.
    return TextPage(text=text[offset:end], more=end < len(text))
