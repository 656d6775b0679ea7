"""Shows reviewers what the user says while a call waits for them.

A review that lacks a message is replaced by one with a new id. So a decision that was made from
the old view names a closed review, and is refused.
"""

from collections.abc import Iterator

from stepwell.loop import ids
from stepwell.loop.rules import files, interim, reviews
from stepwell.schemas import events as ev
from stepwell.schemas.base import Json
from stepwell.schemas.reviews import PendingReview, ShownMessage
from stepwell.schemas.run import RunState


def unshown(run: RunState) -> list[str]:
    """The ids of the unread messages that must be screened for a review or an interim reply."""
    if not (run.unread and run.spec.rules_version) or run.simulation or run.stopping:
        return []
    live = (run.spec.tool(call.call.tool) for call in run.calls if call.phase != "done")
    reviewed = _of_calls(run) or any(tool and (tool.writes or tool.agent) for tool in live)
    if not (reviewed or interim.is_wanted(run)):
        return []
    known = {message.id for message in run.shown or ()}
    return [each for each in run.unread if each not in known]


def show(run: RunState, messages: list[ShownMessage]) -> Iterator[ev.Event]:
    known = {message.id for message in run.shown or ()}
    new = [message for message in messages if message.id not in known]
    yield from (ev.MessageShown(message=message) for message in new)
    for review in _of_calls(run) if any(message.text for message in new) else ():
        successor = ids.review_id(run, review.id)
        comment = f"The user has sent a message. Read it in review {successor}, and decide there."
        yield ev.ReviewClosed(review_id=review.id, closure="abandoned", comment=comment)
        update: Json = {"id": successor, "approvals": [], "messages": reviews.messages_shown(run)}
        update["files"] = files.shown_to_reviewers(run)
        yield ev.ReviewOpened(review=review.model_copy(update=update))


def _of_calls(run: RunState) -> list[PendingReview]:
    return [each for each in run.reviews if (each.kind, each.subject) == ("action", "call")]
