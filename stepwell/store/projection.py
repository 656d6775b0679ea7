"""Projects a run's events onto its rows in `runs` and `reviews`. No I/O.

Unlike `loop.reducer`, this resumes from the rows themselves, so a batch costs the same at step 1,700
as at step 1, and any worker can take the next one.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, get_args

from stepwell.loop.reducer.reviews import with_approval
from stepwell.schemas import events as ev
from stepwell.schemas.base import clean, clip
from stepwell.schemas.result import Interruption, Spend
from stepwell.schemas.reviews import Closure, PendingReview
from stepwell.store.audit import label, people

ANY_ROLE = ""
REVIEW_CHANGES = (
    ev.DecisionJudged,
    ev.ReviewEscalated,
    ev.ReviewClosed,
    ev.CommittedLate,
    ev.ReservationsSynced,
)
"""The events that can be projected only with the run's open reviews at hand."""

_INTERRUPTIONS = get_args(Interruption)


@dataclass
class RunRow:
    run_id: str
    started_at: datetime
    updated_at: datetime
    origin: str | None = None
    agent: str | None = None
    user_id: str | None = None
    tenant: str | None = None
    status: str = "running"
    simulated: bool = False
    stop_reason: str | None = None
    error: str | None = None
    after: str | None = None
    conversation: str | None = None
    ended_at: datetime | None = None
    steps: int = 0
    model_calls: int = 0
    tool_calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float | None = None
    actions: int = 0
    open_reviews: int = 0
    next_seq: int = 0
    last_seq: int = -1
    waits_for: str | None = field(default=None, compare=False)
    indexed_seq: int = field(default=0, compare=False)
    index_state: str | None = field(default=None, compare=False)

    @property
    def has_gap(self) -> bool:
        return self.last_seq >= self.next_seq

    @property
    def interrupted(self) -> bool:
        return self.status in _INTERRUPTIONS


@dataclass
class ReviewRow:
    review: PendingReview
    closed_at: datetime | None = None
    closure: Closure | None = None
    closed_by: str | None = None

    @property
    def only_confirms_an_edit(self) -> bool:
        """An edit opens a review of the new arguments, which its editor's approval may close at once."""
        return self.closure == "approved" and self.closed_at == self.review.opened_at


@dataclass
class Projection:
    """A run's row, and what else the events applied so far have touched."""

    run: RunRow
    reviews: dict[str, ReviewRow] = field(default_factory=dict)
    changed_reviews: set[str] = field(default_factory=set)
    tools: set[str] = field(default_factory=set)
    blobs: set[str] = field(default_factory=set)
    events: list[ev.Event] = field(default_factory=list)
    is_whole: bool = False
    """The events are all that the run has, and not only its latest."""

    def apply(self, event: ev.Event) -> None:
        run = self.run
        self.events.append(event)
        run.next_seq, run.updated_at = event.seq + 1, event.at
        if isinstance(event, ev.DecisionJudged) and not event.applied:
            return
        if handler := _HANDLERS.get(type(event)):
            handler(self, event)
            if run.ended_at is None:
                run.status = "waiting" if run.open_reviews or _child_waits(event) else "running"

    def interrupt(self, how: Interruption, error: str | None, at: datetime) -> None:
        """The workflow closed without a result. A run that had already ended keeps its ending."""
        run = self.run
        if run.ended_at is None:
            for review_id in self.reviews:
                _closed(self, ev.ReviewClosed(review_id=review_id, closure="abandoned", at=at))
            run.status, run.error = how, error and clip(clean(error), 2000)
            run.ended_at = run.updated_at = at

    def to_change(self, review_id: str) -> ReviewRow | None:
        row = self.reviews.get(review_id)
        if row is None or row.closed_at:
            return None
        self.changed_reviews.add(review_id)
        return row


def roles_of(review: PendingReview) -> set[str]:
    """The roles that let someone decide. No role does where only the run's own user may."""
    roles: set[str] = set()
    for rule in review.rules:
        if rule.by != "user":
            roles.update(rule.roles or [ANY_ROLE])
            roles.update(role for role in rule.escalate_to if role in review.escalated_to)
    return set(map(clean, roles))


def _child_waits(event: ev.Event) -> bool:
    """A run that waits on its sub-agent has nothing else to record but refusals."""
    return isinstance(event, ev.ChildWaiting) and bool(event.reviews)


def _started(into: Projection, event: ev.Started) -> None:
    run = into.run
    run.origin, run.started_at = clean(event.origin), event.at
    run.agent, run.user_id = label(event.spec.name), label(event.user.id)
    run.tenant = label(event.user.tenant)
    run.after = event.after and clean(event.after)
    run.conversation = event.conversation and clean(event.conversation)
    run.simulated = event.simulation is not None


def _inherited(into: Projection, event: ev.Inherited) -> None:
    for entry in event.entries:
        if isinstance(entry, ev.Observed) and entry.observation.blob:
            into.blobs.add(entry.observation.blob.digest)


def _spent(run: RunRow, spend: Spend, calls: int = 1) -> None:
    run.model_calls += calls
    run.input_tokens += spend.input_tokens
    run.output_tokens += spend.output_tokens
    if spend.cost is not None:
        run.cost = round((run.cost or 0) + spend.cost, 9)


def _decided(into: Projection, event: ev.Decided) -> None:
    _spent(into.run, event.spend)
    into.run.steps += 1
    into.tools.update(tool for call in event.calls if (tool := label(call.tool)))


def _consulted(into: Projection, event: ev.Consulted) -> None:
    if event.spend:
        _spent(into.run, event.spend)


def _observed(into: Projection, event: ev.Observed | ev.Withheld) -> None:
    if event.timing and isinstance(event, ev.Observed):
        into.run.tool_calls += 1
    if event.observation.blob:
        into.blobs.add(event.observation.blob.digest)


def _returned(into: Projection, event: ev.Returned) -> None:
    _spent(into.run, event.usage, event.usage.model_calls)
    into.run.steps += event.usage.steps
    into.run.tool_calls += event.usage.tool_calls


def _acted(into: Projection, event: ev.Acted) -> None:
    into.run.actions += not event.action.simulated
    into.tools.update(filter(None, [label(event.action.tool)]))  # It may be a sub-agent's.


def _opened(into: Projection, event: ev.ReviewOpened) -> None:
    if into.run.simulated:  # Nobody is asked, and so nobody approves.
        return
    into.reviews[event.review.id] = ReviewRow(event.review.model_copy())
    into.changed_reviews.add(event.review.id)
    into.run.open_reviews += 1


def _judged(into: Projection, event: ev.DecisionJudged) -> None:
    decision = event.decision
    approves = event.applied and decision.decision == "approve"
    if approves and (row := into.to_change(decision.review_id)):
        row.review.approvals = with_approval(row.review, decision, event.at)


def _escalated(into: Projection, event: ev.ReviewEscalated) -> None:
    if row := into.to_change(event.review_id):
        row.review.escalated_to = list(dict.fromkeys([*row.review.escalated_to, *event.roles]))


def _committed_late(into: Projection, event: ev.CommittedLate) -> None:
    for review_id, row in into.reviews.items():
        if row.review.key == event.commit.key and into.to_change(review_id):
            row.review.late_result = event.commit.result


def _synced(into: Projection, event: ev.ReservationsSynced) -> None:
    for review_id, related in event.related.items():
        if row := into.to_change(review_id):
            row.review.related = related or None


def _closed(into: Projection, event: ev.ReviewClosed) -> None:
    if row := into.to_change(event.review_id):
        row.closed_at, row.closure, row.closed_by = event.at, event.closure, people(event.by)
        into.run.open_reviews -= 1


def _handed_off(into: Projection, event: ev.HandedOff) -> None:
    into.run.agent = label(event.spec.name)


def _ended(into: Projection, event: ev.Ended) -> None:
    """The totals come from the result, which is right even if early events were lost."""
    run, result, usage = into.run, event.result, event.result.usage
    run.status, run.stop_reason, run.ended_at = result.status, result.stop.reason, event.at
    run.steps, run.model_calls, run.tool_calls = usage.steps, usage.model_calls, usage.tool_calls
    run.input_tokens, run.output_tokens = usage.input_tokens, usage.output_tokens
    run.cost, run.simulated = usage.cost, result.simulated
    run.actions = 0 if result.simulated else len(result.actions) + result.actions_omitted


_HANDLERS: dict[type[ev.Event], Callable[[Projection, Any], None]] = {
    ev.Started: _started,
    ev.Inherited: _inherited,
    ev.Decided: _decided,
    ev.Consulted: _consulted,
    ev.Observed: _observed,
    ev.Withheld: _observed,
    ev.Acted: _acted,
    ev.ChildWaiting: lambda into, event: None,
    ev.Returned: _returned,
    ev.ReviewOpened: _opened,
    ev.DecisionJudged: _judged,
    ev.ReviewEscalated: _escalated,
    ev.CommittedLate: _committed_late,
    ev.ReservationsSynced: _synced,
    ev.ReviewClosed: _closed,
    ev.HandedOff: _handed_off,
    ev.Ended: _ended,
}
