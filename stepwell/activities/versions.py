"""Refuses work that needs a newer Stepwell, as happens during a rolling deploy.

The refusal comes before anything is done, so the workflow can offer even a write to another worker.
"""

from collections.abc import Iterable
from typing import TypeVar

from pydantic import ValidationError
from temporalio.common import RawValue
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory

from stepwell.schemas import events as ev
from stepwell.schemas.base import Wire, clip, explain
from stepwell.schemas.jobs import NEWER_VERSION, Job
from stepwell.schemas.payloads import unpack
from stepwell.schemas.spec import PROMPT_VERSION, RULES_VERSION

W = TypeVar("W", bound=Wire)

_NEWER_VALUE = ("literal_error", "extra_forbidden")


def too_old(what: str) -> ApplicationError:
    return ApplicationError(
        f"This worker's Stepwell is too old for the run: it does not know {what}.",
        type=NEWER_VERSION,
        non_retryable=True,
        category=ApplicationErrorCategory.BENIGN,
    )


def unpack_known(kind: type[W], value: RawValue) -> W:
    """A field of a user that this code lacks may be one that restricts what they can do."""
    try:
        return unpack(kind, value)
    except ValidationError as error:
        if any(problem["type"] in _NEWER_VALUE for problem in error.errors()):
            raise too_old(f"a field or value of its input ({explain(error)})") from None
        raise


def require_able(job: Job) -> None:
    """An event is in one job only, but every later job names its type in `needs`."""
    for name in job.needs or ():
        if name not in ev.KNOWN_TYPES:
            raise too_old(f"the event {clip(name, 100)}")
    require_known(job.events or ())


def require_known(events: Iterable[ev.Event | ev.Entry]) -> None:
    for event in events:
        if isinstance(event, ev.UnknownEvent):
            raise too_old(f"the event {clip(event.type, 100)}")
        if isinstance(event, ev.Inherited | ev.CarriedLoaded):
            require_known(event.entries)
        if isinstance(event, ev.Started) and event.spec.prompt_version > PROMPT_VERSION:
            raise too_old(f"prompt version {event.spec.prompt_version}")
        if isinstance(event, ev.Started) and (event.spec.rules_version or 1) > RULES_VERSION:
            raise too_old(f"version {event.spec.rules_version} of the rules")
