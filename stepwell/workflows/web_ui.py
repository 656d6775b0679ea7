"""What the Temporal Web UI shows of a run: its memo, and what it is waiting for."""

import json
import textwrap

from temporalio import workflow

from stepwell.loop.reducer.apply import status_word
from stepwell.loop.waits import waits_of
from stepwell.schemas.base import Json, clip
from stepwell.schemas.reviews import PendingReview
from stepwell.schemas.run import RunState
from stepwell.schemas.waits import Wait
from stepwell.workflows.journal import Journal

REVIEWS_SHOWN = 10
LINES_SHOWN = 20
COLUMNS = 54
VALUE_LENGTH = 600
_WAIT_FIELDS = {"kind", "id", "deadline", "tool", "reason"}


class WebUI:
    """Keeps the workflow's memo and current details in step with the run."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._status: str | None = None
        self._agent: str | None = None
        self._waited = False

    def refresh(self) -> None:
        run = self._journal.run
        status = status_word(run)
        if status != self._status or run.spec.name != self._agent:
            memo = {"status": status, "agent": run.spec.name}
            if run.result:
                memo["stop_reason"] = run.result.stop.reason
            workflow.upsert_memo(memo)
        waits = bool(waits_of(run))
        if status != self._status or waits or self._waited or run.last_refusal:
            workflow.set_current_details(details(run))
        self._status, self._agent, self._waited = status, run.spec.name, waits


def details(run: RunState) -> str:
    """Markdown. Whatever a model, a tool or a user wrote stands in a code block."""
    if run.result:
        stop = run.result.stop.model_dump(exclude_none=True, exclude={"done"})
        return f"**{run.result.status.capitalize()}**\n\n{_fields(stop)}"
    if not run.pending_reviews:
        heading = "**Undoing**" if run.undoing else "**Running**"
        parts = [heading, *(_wait(run, wait) for wait in waits_of(run))]
    else:
        parts = [_review(run, review) for review in run.pending_reviews[:REVIEWS_SHOWN]]
    if run.last_refusal:
        parts.insert(0, f"**The last signal was refused**\n\n{_fields({'why': run.last_refusal})}")
    if len(run.pending_reviews) > REVIEWS_SHOWN:
        parts.append(f"The `status` query has all {len(run.pending_reviews)} reviews.")
    return "\n\n".join(parts)


def _wait(run: RunState, wait: Wait) -> str:
    fields = wait.model_dump(mode="json", include=_WAIT_FIELDS, exclude_none=True)
    if wait.run_id != run.run_id:
        return _fields(fields | {"in run": wait.run_id})
    if wait.ref is None:
        return _fields(fields)
    body = f'```\n{{\n  "ref": {_json(wait.ref)},\n  "result": ...\n}}\n```'
    return f"{_fields(fields)}\n\nSend the signal `resolve`, with `result` or `error`:\n\n{body}"


def _review(run: RunState, review: PendingReview) -> str:
    parts = [f"**Waiting for a person: {review.kind} review**"]
    if review.kind == "question":
        parts.append(_fields({"question": review.reason}))
    else:
        what = {"tool": review.tool, review.subject: review.content, "why": review.reason}
        what["the user has since said"] = " / ".join(review.messages or ())
        what["files"] = "; ".join(map(str, review.files or ()))
        what["limits"] = "; ".join(map(str, review.limits or ()))
        what["targets"] = " ".join(map(str, review.targets or ()))
        what["same key in runs"] = ", ".join(other.run_id for other in review.related or ())
        what["approved by"] = ", ".join(given.reviewer.id for given in review.approvals)
        parts.append(_fields({name: value for name, value in what.items() if value}))
        if review.arguments:
            parts += ["The arguments:", _fields(review.arguments)]
        if review.context:
            parts += ["The caller's context:", _fields(review.context)]
        if review.snapshot:
            parts += ["An approval rests on:", _fields(review.snapshot)]
        if review.previous_snapshot:
            parts += ["The last one, now void, rested on:", _fields(review.previous_snapshot)]
    rule = review.rules[0]
    reviewer = {"id": "THE_USERS_ID" if rule.by == "user" else "YOUR_ID", "roles": rule.roles[:1]}
    if run.user.tenant and rule.by == "user":
        reviewer["tenant"] = run.user.tenant
    body: Json = {"review_id": review.id, "reviewer": reviewer}
    signal = "`approve` or `reject`"
    if review.kind != "action":
        signal = "`respond`"
        body |= {"happened": "true OR false"} if review.kind == "outcome" else {"message": "..."}
    lines = ",\n".join(f'  "{name}": {_json(value)}' for name, value in body.items())
    if review.run_id != run.run_id:
        parts += [
            "It is a sub-agent's. Signal that workflow, not this one:",
            _fields({"id": review.run_id}),
        ]
    return "\n\n".join([*parts, f"Send the signal {signal} with:", f"```\n{{\n{lines}\n}}\n```"])


def _fields(fields: Json) -> str:
    """The Web UI does not wrap a code block: it hides the end of a long line."""
    lines: list[str] = []
    for name, value in fields.items():
        if len(lines) > LINES_SHOWN:
            lines.append("…")
            break
        line = f"{_json(clip(name, 100))[1:-1]}: {_json(value)}"
        lines += textwrap.wrap(
            line, COLUMNS if line.isascii() else COLUMNS // 2, subsequent_indent="  "
        )
    block = "```\n" + "\n".join(lines) + "\n```"
    if any(line.endswith("…") for line in lines):
        return f"{block}\n\n**Cut short.** The `status` query has all of it."
    return block


def _json(value: object) -> str:
    """With no backtick to close the block, and nothing invisible."""
    text = clip(json.dumps(value, ensure_ascii=False), VALUE_LENGTH)
    shown = "".join(c if c.isprintable() else json.dumps(c)[1:-1] for c in text)
    return shown.replace("`", "\\u0060")
