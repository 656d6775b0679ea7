"""Reviews, the rules on who decides them, and decisions."""

from decimal import Decimal
from typing import Any, Literal, Self, get_args

from pydantic import AwareDatetime, Field, StrictBool, model_validator

from stepwell.schemas.base import Inbound, Json, Name, Seconds, Wire, clean, clip, dumps
from stepwell.schemas.calls import Evidence
from stepwell.schemas.files import Attachments, FileRef, with_words
from stepwell.schemas.request import Count, User, absent

DecisionKind = Literal["approve", "reject", "edit", "respond"]
DECISIONS: tuple[DecisionKind, ...] = get_args(DecisionKind)
ReviewKind = Literal["action", "outcome", "question"]
Subject = Literal["call", "input", "observation", "answer", "undo"]
Closure = Literal["approved", "rejected", "edited", "responded", "expired", "abandoned"]


class Rule(Wire):
    """Who must approve, and for how long the review stays open."""

    roles: list[Name] = Field(default_factory=list)
    """A reviewer needs one of these. Empty: no role is needed."""
    quorum: Count = 1
    by: Literal["others", "user", "anyone"] = "others"
    """Whether the run's own user may not, must, or may decide."""
    reviewers: list[Name] = Field(default_factory=list)
    """If given, only the people with these ids."""
    escalate_after: Seconds | None = None
    escalate_to: list[Name] = Field(default_factory=list)
    expires_after: Seconds | None = None

    @model_validator(mode="after")
    def _can_be_met(self) -> Self:
        if bool(self.escalate_after) != bool(self.escalate_to):
            raise ValueError("escalate_after and escalate_to go together")
        if self.by == "user" and (self.quorum > 1 or self.escalate_to):
            raise ValueError("the user's own confirmation takes no quorum and no escalation")
        if self.reviewers and len(set(self.reviewers)) < self.quorum:
            raise ValueError("the quorum is larger than the list of reviewers")
        return self


class Hold(Wire):
    """A demand that a person look first."""

    reason: str
    rules: list[Rule]


class Approval(Wire):
    reviewer: User
    at: AwareDatetime
    comment: str | None = None


class ShownMessage(Wire):
    """A message from the user that the model has not read yet, as the guardrails left it."""

    id: str
    text: str | None = None
    """Absent if a guardrail blocked it."""
    files: list[FileRef] | None = None
    held: bool | None = None
    """A person must see it before the model does."""


class LimitUse(Wire):
    """How much of one of a tool's limits was used when a call was judged."""

    of: str | None = None
    """What is added up. Absent for a count of calls."""
    most: Decimal
    every: float | None = None
    """The window, in seconds."""
    since: AwareDatetime | None = None
    """Where the window began."""
    used: Decimal
    """Without this call."""
    asked: Decimal

    @property
    def passed(self) -> bool:
        """Whether this call would pass the limit."""
        return self.asked > 0 and self.used + self.asked > self.most

    def __str__(self) -> str:
        used, most, asked = (f"{n.normalize():f}" for n in (self.used, self.most, self.asked))
        what = f"{most} for {self.of}" if self.of else f"{most} calls"
        return f"of {what}{_window(self.every)}, {used} is used, and this call adds {asked}"


def _window(seconds: float | None) -> str:
    if seconds is None:
        return ""
    units = (("day", 86_400), ("hour", 3600), ("minute", 60), ("second", 1))
    unit, length = next((each for each in units if seconds % each[1] == 0), units[-1])
    return f" in any {unit}" if seconds == length else f" in any {seconds / length:g} {unit}s"


class RelatedReview(Wire):
    """Another open review of a write with the same key. Only one of them can run."""

    run_id: str
    id: str


Origin = Literal[
    "user",  # The user's own words.
    "identity",  # The user's id, tenant or attributes.
    "context",  # The caller's context.
    "agent",  # The instructions, or a default or a choice in the tool's own declaration.
    "result",  # A whole value in a trusted tool's result.
    "trusted_field",  # A trusted field of an untrusted result.
    "untrusted",  # Only untrusted text has it.
    "inside",  # It is only a part of a value in a trusted result.
    "echo",  # A tool only gave back what the model had given it.
    "model",  # Nothing but the model.
]


_FROM: dict[Origin, str] = {
    "user": "came from the user",
    "identity": "is of the user's identity",
    "context": "is in the caller's context",
    "agent": "is in the agent's own declaration",
    "result": "came from {tool}",
    "trusted_field": "is in a trusted field of {tool}",
    "untrusted": "is only in untrusted text, from {tool}",
    "inside": "is only inside another value, from {tool}",
    "echo": "is only what the model had given {tool} or a write",
    "model": "came from no person or tool",
}


class TargetSource(Wire):
    """Where a value that a call would affect came from."""

    argument: str
    value: str
    origin: Origin
    accepted: bool
    """It alone would not have sent the call to a person."""
    call: str | None = None
    tool: str | None = None
    """The call and the tool whose result has it."""

    def __str__(self) -> str:
        origin = _FROM[self.origin].format(tool=self.tool)
        return f"{clip(self.value, 100)} ({self.argument}) {origin}."


class Basis(Wire):
    """What a review shows beside the arguments. An approval holds only while this does."""

    snapshot: Json | None = None
    """Masked."""
    digests: list[str] | None = None
    """Of each review's snapshot, before masking."""
    previous_snapshot: Json | None = None
    limits: list[LimitUse] | None = None
    related: list[RelatedReview] | None = None
    targets: list[TargetSource] | None = None


class PendingReview(Wire):
    """An open review: what a person is asked, and who may decide it."""

    id: str
    run_id: str
    """The run to send the decision to."""
    kind: ReviewKind
    tool: str | None = None
    arguments: Json = Field(default_factory=dict)
    """Exactly what will run: validated, with defaults filled in."""
    reason: str
    subject: Subject = "call"
    """`undo`: this write could not be undone, and `happened` says whether a person has reversed
    it. Else other than `call`: a guardrail or a check holds back the text in `content`."""
    content: str | None = None
    call: str | None = None
    key: str | None = None
    """For an `outcome` review, the write's idempotency key."""
    undoes: str | None = None
    """For the subject `undo`, the key of the write that stands."""
    late_result: str | None = None
    """For an `outcome` review, what the tool returned after its deadline."""
    evidence: list[Evidence] = Field(default_factory=list)
    messages: list[str] | None = None
    """What the user has said since the model asked for this call, oldest first."""
    context: Json | None = None
    """The caller's `context`, or its beginning. The trace has all of it."""
    files: list[FileRef] | None = None
    """The run's latest files. `Run.file` gives their bytes."""
    snapshot: Json | None = None
    """What an approval rests on. If it differs just before the write, there is a new review."""
    previous_snapshot: Json | None = None
    """What an earlier approval of this call rested on, which is void."""
    limits: list[LimitUse] | None = None
    """The tool's limits, as they stood when the review opened."""
    related: list[RelatedReview] | None = None
    targets: list[TargetSource] | None = None
    """Where each target came from, if the tool declares them."""
    rules: list[Rule] = Field(min_length=1)
    """Each must be met."""
    approvals: list[Approval] = Field(default_factory=list)
    escalated_to: list[str] = Field(default_factory=list)
    """The roles that escalation has let in so far."""
    opened_at: AwareDatetime
    expires_at: AwareDatetime | None = None

    @property
    def snapshot_rows(self) -> list[tuple[str, str, str | None]]:
        """Each name in the snapshot, its value as JSON, and its previous value if that differs."""
        now = {name: dumps(value) for name, value in (self.snapshot or {}).items()}
        if self.previous_snapshot is None:
            return [(name, value, None) for name, value in now.items()]
        old = {name: dumps(value) for name, value in self.previous_snapshot.items()}
        pairs = [(name, now.get(name, "-"), old.get(name, "-")) for name in now | old]
        return [(name, value, None if value == was else was) for name, value, was in pairs]


class Audience(Wire):
    """As much of a review as says who may decide it."""

    rules: list[Rule]
    escalated_to: list[str] = Field(default_factory=list)

    @classmethod
    def of(cls, review: PendingReview) -> Self:
        return cls(rules=review.rules, escalated_to=review.escalated_to)

    def as_text(self) -> str:
        """Without the durations, which would set apart reviews that are alike."""
        rules = [
            rule.model_copy(
                update={"expires_after": None, "escalate_after": rule.escalate_after and 1}
            )
            for rule in self.rules
        ]
        return clean(
            self.model_copy(update={"rules": rules}).model_dump_json(exclude_defaults=True)
        )


class Decision(Inbound):
    """A reviewer's decision, and the body of the `decide` update. A signal's name gives `decision`."""

    decision: DecisionKind
    review_id: Name
    reviewer: User
    comment: str | None = Field(default=None, max_length=10_000)
    decision_id: Name | None = None
    """A decision that is sent twice with one id counts once."""
    arguments: Json | None = None
    """For `edit`: all the arguments, as they should run."""
    message: str | None = Field(default=None, max_length=32_000)
    """For `respond`: what the model is told."""
    happened: StrictBool | None = None
    """For `respond` to an `outcome` review."""
    stop: StrictBool = False
    """For `reject`: end the run."""
    attachments: Attachments | None = Field(default=None, exclude_if=absent)
    """For `respond` to a question."""

    @model_validator(mode="before")
    @classmethod
    def _files_alone(cls, body: Any) -> Any:
        return with_words(body, "message")

    @model_validator(mode="after")
    def _fits_its_kind(self) -> Self:
        if (self.arguments is not None) != (self.decision == "edit"):
            raise ValueError("arguments: edit needs them, and no other decision takes them")
        if (bool(self.message) or self.happened is not None) != (self.decision == "respond"):
            raise ValueError("respond needs message or happened; no other decision takes them")
        if self.stop and self.decision != "reject":
            raise ValueError("stop: only reject takes it")
        return self


class Receipt(Wire):
    """What became of a decision, a message or a callback."""

    applied: bool
    reason: str
    queued: bool = False
    """It is kept, and will be judged: no worker answered, or a callback came before its call."""
    run_id: str | None = None
    """The sub-agent's run to send a decision to, or the run that a callback's ref led to."""
