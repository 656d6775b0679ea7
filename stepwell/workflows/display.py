"""What the Temporal Web UI shows of a run: its memo, and what it is waiting for."""

import json

from temporalio import workflow

from stepwell.loop.fold import status_word
from stepwell.schemas.base import Json, brief, clip
from stepwell.schemas.reviews import PendingReview
from stepwell.schemas.run import Run
from stepwell.workflows.journal import Journal

REVIEWS_SHOWN = 10


class Display:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._status: str | None = None

    def refresh(self) -> None:
        run = self._journal.run
        status = status_word(run)
        if status != self._status:
            memo = {"status": status, "agent": run.spec.name}
            if run.result:
                memo["stop_reason"] = run.result.stop.reason
            workflow.upsert_memo(memo)
        if status != self._status or run.reviews:
            workflow.set_current_details(details(run))
        self._status = status


def details(run: Run) -> str:
    """Markdown. Whatever a model, a tool or a user wrote stands in a code block."""
    if run.result:
        stop = run.result.stop.model_dump(exclude_none=True, exclude={"done"})
        return f"**{run.result.status.capitalize()}**\n\n{_block(stop)}"
    if not run.reviews:
        return "**Running**"
    return "\n\n".join(_review(review) for review in run.reviews[:REVIEWS_SHOWN])


def _review(review: PendingReview) -> str:
    what: Json = {"tool": review.tool, "arguments": brief(review.arguments, 600)}
    what |= {"content": clip(review.content or "", 600), "reason": clip(review.reason, 600)}
    rule = review.rules[0]
    reviewer = {"id": "THE_USERS_ID" if rule.by == "user" else "YOUR_ID", "roles": rule.roles[:1]}
    body: Json = {"review_id": review.id, "reviewer": reviewer}
    signal = "`approve` or `reject`"
    if review.kind != "action":
        signal = "`respond`"
        body |= {"happened": "true OR false"} if review.kind == "outcome" else {"message": "..."}
    return (
        f"**Waiting for a person: {review.kind} review**\n\n"
        f"{_block({name: value for name, value in what.items() if value})}\n\n"
        f"Send the signal {signal} with:\n\n{_block(body)}"
    )


def _block(value: Json) -> str:
    lines = [f"  {json.dumps(k)}: {json.dumps(v, ensure_ascii=False)}" for k, v in value.items()]
    text = ",\n".join(lines).replace("`", "\\u0060")
    return f"```json\n{{\n{text}\n}}\n```"
