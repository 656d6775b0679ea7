"""Opening a review, and who may decide it. `decisions.py` applies what they decide."""

from collections.abc import Sequence
from datetime import timedelta
from typing import Any

from stepwell.loop import ids
from stepwell.loop.rules import files
from stepwell.schemas import events as ev
from stepwell.schemas import limits
from stepwell.schemas.base import brief, clip
from stepwell.schemas.request import User
from stepwell.schemas.reviews import (
    Approval,
    Audience,
    Hold,
    PendingReview,
    ReviewKind,
    Rule,
)
from stepwell.schemas.run import RunState

EVIDENCE_SHOWN = 10
CONTEXT_CHARACTERS = 4000


def opened(
    run: RunState, kind: ReviewKind, hold: Hold, *, salt: str | None = None, **fields: Any
) -> ev.ReviewOpened:
    """The id is bound to the arguments, so a decision cannot stray to other ones."""
    lives = [rule.expires_after for rule in hold.rules if rule.expires_after]
    subject = [fields.get(name) for name in ("tool", "arguments", "content", "key")]
    fields["files"] = files.shown_to_reviewers(run, fields.get("files"))
    if given := run.started.context:
        fields["context"] = brief(given, CONTEXT_CHARACTERS)
    return ev.ReviewOpened(
        review=PendingReview(
            id=ids.review_id(run, kind, *subject, salt),
            run_id=run.run_id,
            kind=kind,
            reason=hold.reason,
            rules=hold.rules,
            evidence=run.evidence[-EVIDENCE_SHOWN:],
            opened_at=run.now,
            expires_at=run.now + timedelta(seconds=min(lives)) if lives else None,
            **fields,
        )
    )


def messages_shown(run: RunState) -> list[str] | None:
    """The user's unread messages, each cut to its share of the room."""
    texts = [message.text for message in run.shown or () if message.text]
    share = max(limits.SHOWN_MESSAGE_CHARACTERS // max(len(texts), 1), 200)
    return [clip(text, share) for text in texts[-limits.SHOWN_MESSAGE_CHARACTERS // 200 :]] or None


def names_people(rule: Rule) -> bool:
    return bool(rule.roles or rule.reviewers or rule.by != "others")


def with_default_reviewers(rule: Rule, usual: Rule) -> list[Rule]:
    """A rule that names nobody tightens the usual one. Raises ValueError if none could meet it."""
    if names_people(rule):
        return [rule]
    if usual.by == "user" and (rule.quorum > 1 or rule.escalate_to):
        return [usual, rule]
    fields = dict(usual) | rule.model_dump(exclude_defaults=True)
    fields["quorum"] = max(rule.quorum, usual.quorum)
    lives = filter(None, [rule.expires_after, usual.expires_after])
    return [Rule(**fields | {"expires_after": min(lives, default=None)})]


def objection(rule: Rule, reviewer: User, user_id: str, escalated_to: Sequence[str]) -> str | None:
    """Why this person does not count under this rule, if they do not."""
    if rule.by == "others" and reviewer.id == user_id:
        return "the run's own user may not decide this review"
    if rule.by == "user" and reviewer.id != user_id:
        return "only the run's own user may decide this review"
    added = [role for role in rule.escalate_to if role in escalated_to]
    if any(role in reviewer.roles for role in added):
        return None
    if rule.reviewers and reviewer.id not in rule.reviewers:
        return f"{reviewer.id} is not among this review's reviewers"
    if rule.roles and not any(role in reviewer.roles for role in rule.roles):
        return f"this review needs the role {' or '.join([*rule.roles, *added])}"
    return None


def why_barred(review: PendingReview | Audience, reviewer: User, user_id: str) -> str | None:
    """Why this person may not decide this review, if they count under none of its rules."""
    found = [objection(rule, reviewer, user_id, review.escalated_to) for rule in review.rules]
    return found[0] if all(found) else None


def approvals_lacking(
    rules: Sequence[Rule], approvals: Sequence[Approval], user_id: str, escalated_to: Sequence[str]
) -> int:
    """The most approvals that any one rule still lacks. Zero: every rule is met."""

    def lacking(rule: Rule) -> int:
        people = [approval.reviewer for approval in approvals]
        counted = {p.id for p in people if not objection(rule, p, user_id, escalated_to)}
        return max(rule.quorum - len(counted), 0)

    return max(map(lacking, rules))


def outcome_rules(rules: list[Rule]) -> list[Rule]:
    """One of the tool's reviewers settles it, never the run's own user, and it never expires."""
    staff = [rule for rule in rules if rule.by != "user" and (rule.roles or rule.reviewers)]
    update = {"quorum": 1, "by": "others", "expires_after": None}
    return [rule.model_copy(update=update) for rule in staff]
