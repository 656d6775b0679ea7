"""The data for the page of one review, read from its run's trace."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime

from stepwell.analysis.agents import spec_at
from stepwell.console.pages import forms
from stepwell.console.pages.hidden_characters import has_hidden
from stepwell.console.service import ReviewView
from stepwell.loop.rules import reviews
from stepwell.loop.waits import escalations
from stepwell.schemas import events as ev
from stepwell.schemas.base import Json, clip
from stepwell.schemas.request import User
from stepwell.schemas.reviews import Decision, PendingReview, Rule
from stepwell.schemas.spec import AgentSpec, ToolSpec
from stepwell.schemas.trace import Trace
from stepwell.store.write_outcomes import WriteOutcomes

WORDS_SHOWN = 5

_SENTENCE_END = re.compile(r"(?<=[.!?])\s+(?=[A-Z])|(?<=。)|\n\n")


@dataclass
class RuleProgress:
    """How many approvals one of a review's rules still lacks."""

    rule: Rule
    roles: list[str]
    """With those that escalation has let in."""
    lacking: int


@dataclass
class ReviewPage:
    trace: Trace
    started: ev.Started
    review: PendingReview
    opened: ev.ReviewOpened
    closed: ev.ReviewClosed | None
    is_open: bool
    outcomes: Mapping[str, str] = field(default_factory=dict)
    """By key, from the write log, which knows what later runs have settled or undone."""

    @classmethod
    def of(cls, found: ReviewView) -> "ReviewPage | None":
        """None if the review closed without this person, who then may not see its run."""
        if (trace := found.trace) is None or not isinstance(trace.events[0], ev.Started):
            return None
        openings = (e for e in trace.events if isinstance(e, ev.ReviewOpened))
        opened = next(e for e in openings if e.review.id == found.review.id)
        return cls(trace, trace.events[0], found.review, opened, found.closed, found.is_open)

    @property
    def shape(self) -> str:
        return shape_of(self.review)

    @property
    def spec(self) -> AgentSpec:
        return spec_at(self.trace.events, self.opened.seq) or self.started.spec

    @property
    def tool(self) -> ToolSpec | None:
        return self.spec.tool(self.review.tool or "")

    @property
    def description(self) -> tuple[str, str]:
        """The tool's first sentence, which says what it does, and the rest."""
        first, *rest = _SENTENCE_END.split(self.tool.description if self.tool else "", maxsplit=1)
        return first, "".join(rest)

    @property
    def schema(self) -> Json:
        return self.tool.parameters if self.tool else {}

    @property
    def form(self) -> forms.Field:
        return forms.form_of(self.schema, self.review.arguments)

    @property
    def hides_characters(self) -> bool:
        return has_hidden([self.review.arguments, self.review.content])

    @property
    def can_respond(self) -> bool:
        return not (self.shape == "answer" and self.spec.typed)

    @property
    def said(self) -> list[str]:
        """The user's latest words before the review, those of earlier runs included."""
        found: list[str] = []
        for event in self.trace.events[: self.opened.seq]:
            entries = event.entries if isinstance(event, ev.Inherited) else [event]
            found += [entry.text for entry in entries if isinstance(entry, ev.Said)]
        return found[-WORDS_SHOWN:]

    @property
    def needs(self) -> list[RuleProgress]:
        review, user = self.review, self.started.user.id
        return [
            RuleProgress(
                rule,
                rule.roles
                and rule.roles + [r for r in rule.escalate_to if r in review.escalated_to],
                reviews.approvals_lacking([rule], review.approvals, user, review.escalated_to),
            )
            for rule in review.rules
        ]

    @property
    def escalations(self) -> list[tuple[datetime, list[str]]]:
        return escalations(self.review)

    @property
    def edit(self) -> ev.Edited | None:
        """The edit that closed this review."""
        if not (closed := self.closed) or closed.closure != "edited":
            return None
        return next((e for e in self.trace.events[closed.seq :] if isinstance(e, ev.Edited)), None)

    @property
    def earlier_edit(self) -> ev.Edited | None:
        """The edit that these arguments came from."""
        edits = (
            e for e in reversed(self.trace.events[: self.opened.seq]) if isinstance(e, ev.Edited)
        )
        return next((e for e in edits if e.call == self.review.call), None)

    @property
    def successor(self) -> PendingReview | None:
        """The review that now holds the same call."""
        mine = self.review
        others = (
            r for r in self.trace.pending_reviews if r.run_id == mine.run_id and r.id != mine.id
        )
        return next((r for r in others if mine.call and r.call == mine.call), None)

    @property
    def has_expired(self) -> bool:
        """Its time is up, whether or not a worker has closed it."""
        return bool(self.is_open and (due := self.review.expires_at) and due <= datetime.now(UTC))

    @property
    def response(self) -> Decision | None:
        """The answer with which a person closed it."""
        if not (closed := self.closed) or closed.closure != "responded":
            return None
        before = reversed(self.trace.events[self.opened.seq : closed.seq])
        return next(
            (e.decision for e in before if isinstance(e, ev.DecisionJudged) and e.applied), None
        )

    @property
    def aftermath(self) -> tuple[str, str | None] | None:
        """What became of the call that it allowed, as a word for the template, and why."""
        closed, call = self.closed, self.review.call
        if not (closed and closed.closure in ("approved", "edited") and self.shape == "call"):
            return None
        outcomes, seen = WriteOutcomes(self.trace.run_id), None
        for event in self.trace.events[closed.seq :]:
            opened = event.review if isinstance(event, ev.ReviewOpened) else None
            if opened and closed.closure == "approved" and _asks_again(opened, call):
                return "void", opened.reason
            if isinstance(event, ev.Observed) and event.observation.id == call:
                seen = event.observation
            outcomes.apply(event)
        if self.trace.status not in ("running", "waiting"):
            outcomes.interrupt()
        tried = [w for w in outcomes.writes.values() if w.call == call and w.outcome != "skipped"]
        if tried:
            write = tried[-1]
            since = self.outcomes.get(write.key)
            if write.outcome != "failed" and (
                since == "undone" or (since in ("made", "failed") and write.outcome == "in_doubt")
            ):
                return since, None
            return write.outcome, write.detail
        if seen is None:
            return ("not_yet" if self.trace.status in ("running", "waiting") else "failed"), None
        ran = seen.status == "ok" and not (seen.by_key or (self.tool and self.tool.writes))
        return ("ran", None) if ran else ("failed", clip(seen.text, 500))

    def awaits_others(self, person: User) -> bool:
        """This person has approved, and approving again would not close the review."""
        review = self.review
        return any(each.reviewer.id == person.id for each in review.approvals) and any(
            need.lacking for need in self.needs
        )

    def judged(self, person: User, decision_id: str) -> ev.DecisionJudged | None:
        for event in self._since:
            if isinstance(event, ev.DecisionJudged):
                sent = event.decision
                if (sent.decision_id, sent.reviewer.id) == (decision_id, person.id):
                    return event
        return None

    def fate(self, judged: ev.DecisionJudged | None) -> str:
        """The outcome of a decision that reached Temporal, as a word for the template."""
        if judged is None:
            return "queued" if self.is_open else "late"
        closed = self.closed
        if not judged.applied:
            return "late" if closed and closed.seq < judged.seq else "refused"
        if not (closed and closed.seq == judged.seq + 1):
            return "counted"
        return "reopened" if self.edit and self.successor else "applied"

    @property
    def _since(self) -> list[ev.Event]:
        return self.trace.events[self.opened.seq :]


def _asks_again(review: PendingReview, call: str | None) -> bool:
    return review.call == call and shape_of(review) == "call"


def shape_of(review: PendingReview) -> str:
    """`call`, `outcome`, `undo`, `question`, or what is held: `input`, `observation` or `answer`."""
    return review.subject if review.kind == "action" or review.subject == "undo" else review.kind
