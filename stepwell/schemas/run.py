"""All that a run holds, as one serialisable value. Only `loop.reducer` changes it."""

from typing import Any, Literal

from pydantic import AwareDatetime, Field

from stepwell.schemas.base import Json, Wire
from stepwell.schemas.callbacks import PendingCall
from stepwell.schemas.calls import Action, Call, Evidence, Observation, Unsettled
from stepwell.schemas.events import (
    FORMAT_1_TYPES,
    KNOWN_TYPES,
    CallIssued,
    Delegated,
    Edited,
    Entry,
    FilesReceived,
    NotUndone,
    ResetNoticed,
    Started,
    Stopping,
    UndoStarted,
    Withheld,
    WriteDoubted,
)
from stepwell.schemas.files import FileRef
from stepwell.schemas.request import Budget, Simulation, User
from stepwell.schemas.reservations import Reservation, Settlement
from stepwell.schemas.result import InterimReply, Result, Usage
from stepwell.schemas.reviews import Approval, Basis, Hold, PendingReview, Receipt, ShownMessage
from stepwell.schemas.spec import AgentSpec
from stepwell.schemas.state import State
from stepwell.schemas.statement import UnmadeWrite, Wording
from stepwell.schemas.undo import GroupWrite, UndoOf, UndoOutcome
from stepwell.schemas.waits import Wait

Phase = Literal["new", "twin", "review", "ready", "started", "pending", "doubt", "done"]
"""Where a call stands. `loop/reducer/phases.py` has the transitions."""


class Clearance(Wire):
    """What the gate and the reviewers have cleared a call to do."""

    arguments: Json
    fingerprint: str
    approvals: list[Approval] = Field(default_factory=list)
    escalated_to: list[str] = Field(default_factory=list)
    basis: Basis | None = None
    reservation: Reservation | None = None
    """As the gate last saw the row."""


class OpenCall(Wire):
    """A call of the current step, and all that is known of it until it has its observation."""

    call: Call
    issued: CallIssued | None = None
    """Set if the runtime made the call, and not the model."""
    phase: Phase = "new"
    same_as: str | None = None
    clearance: Clearance | None = None
    edit: Edited | None = None
    first_fingerprint: str | None = None
    """Of the arguments as the model gave them, before any edit."""
    key: str | None = None
    attempts: int = 0
    doubt: WriteDoubted | None = None
    cleared_for: str | None = None
    """The execution, made by a reset, in which this write is known not to have happened."""
    late_result: str | None = None
    withheld: Withheld | None = None
    made_by: str | None = None
    """The call of an earlier reply that made this very write."""
    unmade: bool | None = None
    """It is done, and did not do what was asked."""
    reservation: Reservation | None = None
    """Of its latest attempt."""
    deferrals: int | None = None

    @property
    def undoes(self) -> UndoOf | None:
        return self.issued.undoes if self.issued else None


class RecentWrite(Wire):
    """A write that the model asked for lately."""

    call: str
    digest: str
    made_by: str | None = None
    """The call that made it, if one has."""


class LastWrite(Wire):
    """The latest write, which an identical call is answered with and does not repeat."""

    call: str
    fingerprints: list[str]
    observation: Observation | None = None


class LastOutcome(Wire):
    """A digest of a call's latest outcome, and how many times in a row it has had that one."""

    digest: str
    times: int = 1


class Draft(Wire):
    """An answer that is not delivered yet, and the checks that it has passed so far."""

    answer: str
    output: Any = None
    passed: list[str] = Field(default_factory=list)
    hold: Hold | None = None


class StoreSync(Wire):
    """How far the run and its reservations in the store agree."""

    unstored: list[Settlement] = Field(default_factory=list)
    watching: list[str] = Field(default_factory=list)
    """The open reviews that the store knows of."""
    rechecks: int = 0
    """How often the run has been told that a reservation has changed."""
    checked: int = 0
    """How many of those times the latest sync had seen."""
    failures: int = 0
    """Of syncs, in a row."""


class Ledger(Wire):
    """The run's writes."""

    actions: list[Action] = Field(default_factory=list)
    action_bytes: int = 0
    omitted: int = 0
    unsettled: list[Unsettled] = Field(default_factory=list)
    occurrences: dict[str, int] = Field(default_factory=dict)
    """How often each write has happened, by fingerprint."""
    floor: int = 0
    """The highest count that `occurrences` has had to forget."""
    last: LastWrite | None = None
    tools: list[str] = Field(default_factory=list)
    """The tools that have written, in this run or those it continues."""
    recent: list[RecentWrite] | None = None
    unreported: list[Action] | None = None
    """Writes that were made, and of which the context holds no observation."""
    before_reset: ResetNoticed | None = None
    """The writes from before a reset that the run has not come to again."""
    sync: StoreSync | None = None
    doubted_below: list[str] | None = None
    """The tools whose writes a sub-agent found in doubt, in other runs."""
    already_made: dict[str, str] | None = None
    """The subject, by fingerprint, of each write that stands and must not be made again: those of
    the run that this one resumes, and those that the runtime settled after a reset."""
    their_undos: dict[str, str] | None = None
    """For those of a resumed run that have an undo, the digest of that call, by fingerprint."""
    group_writes: list[GroupWrite] | None = None
    """Those that have an undo or are in an atomic group, and stand. Oldest first."""
    undo_outcome: UndoOutcome | None = None
    """Of the undo that is under way, or has just ended."""
    undone: dict[str, int] | None = None
    """How often each write has been undone, by fingerprint."""
    not_undone: list[NotUndone] | None = None
    unmade: list[UnmadeWrite] | None = None
    wordings: dict[str, Wording] | None = None
    """Of the tools of sub-agents, and of the agents that had the run before."""


class PreviousAgent(Wire):
    """An agent that has handed the run off."""

    name: str
    notifiers: int


class Progress(Wire):
    """The counts by which the stop conditions tell that a run is stuck."""

    seen: dict[str, LastOutcome] = Field(default_factory=dict)
    stale_steps: int = 0
    denied_steps: list[int] = Field(default_factory=list)
    stuck: Observation | None = None
    failed_answers: int = 0
    last_failure: Observation | None = None
    wrap_up: bool = False
    """A tool has said that the goal is met."""


class _Pinned(Wire):
    """What is fixed when the run starts. A handoff changes only `spec` and `budget`."""

    run_id: str
    origin: str
    user: User
    spec: AgentSpec
    budget: Budget
    started_at: AwareDatetime
    simulation: Simulation | None = None
    parent: str | None = None
    depth: int = 0
    recovery: bool | None = None
    """The run only settles a write whose own run is gone. It calls no model."""


class _Conversation(Wire):
    """What the model is sent, and the earlier runs that it comes from."""

    context: list[Entry] = Field(default_factory=list)
    context_tokens: int = 0
    """Our estimate. `scale` is what the provider's counts say that it must be multiplied by."""
    scale: float = 1
    window: int | None = None
    warned: bool = False
    """The model has been told that its budget is nearly gone."""
    earlier_runs: list[str] = Field(default_factory=list)
    previous_agents: list[PreviousAgent] | None = None


class _UserInput(Wire):
    """The user's messages. Their text stays in the workflow's inbox until it is screened."""

    heard: bool = False
    """The user's first words are in the context."""
    message_ids: list[str] = Field(default_factory=list)
    unread: list[str] = Field(default_factory=list)
    shown: list[ShownMessage] | None = None
    """The unread ones that reviewers see. A sub-agent has those of its parent."""
    turned_away: dict[str, str] = Field(default_factory=dict)
    """Why, for each message that was refused or blocked."""
    recorded_answers: list[str] = Field(default_factory=list)
    """In a simulation, the answers that the model's questions will get."""
    received: list[FilesReceived] | None = None
    """The files whose words have not been read yet."""
    files_taken: int | None = None
    replies: list[InterimReply] | None = None
    replied: list[str] | None = None
    """The unread messages that have had an interim reply, or can have none."""


class _Calls(Wire):
    """The open calls, and what earlier ones brought."""

    calls: list[OpenCall] = Field(default_factory=list)
    earlier_calls: int = 0
    call_count: int = 0
    """Calls are numbered through the whole conversation."""
    ledger: Ledger = Field(default_factory=Ledger)
    evidence: list[Evidence] = Field(default_factory=list)
    observed: list[str] = Field(default_factory=list)
    """The tools that have given evidence, in this run or those it continues."""
    setbacks: dict[str, str] = Field(default_factory=dict)
    """For each tool whose latest call failed, why."""
    pending_calls: list[PendingCall] | None = None
    """Also those that are over."""

    def pending_call(self, call_id: str) -> PendingCall | None:
        return next((each for each in self.pending_calls or () if each.call == call_id), None)

    def open_call(self, call_id: str | None) -> OpenCall | None:
        return next((each for each in self.calls if each.call.id == call_id), None)


class _Waits(Wire):
    """What the run is waiting for. `loop.waits` gives it as one list."""

    reviews: list[PendingReview] = Field(default_factory=list)
    review_count: int = 0
    last_refusal: str | None = None
    """Of a signal, since the last review opened. The Web UI shows it."""
    closed_reviews: dict[str, str] = Field(default_factory=dict)
    receipts: dict[str, Receipt] = Field(default_factory=dict)
    child: Delegated | None = None
    child_ended_at: AwareDatetime | None = None
    child_reviews: list[PendingReview] = Field(default_factory=list)
    child_waits: list[Wait] | None = None
    other_waits: list[Wait] = Field(default_factory=list)
    timer_seconds: float | None = None
    """How long the model has waited for, in all."""

    @property
    def pending_reviews(self) -> list[PendingReview]:
        return self.reviews + self.child_reviews

    def review(self, review_id: str) -> PendingReview | None:
        return next((each for each in self.reviews if each.id == review_id), None)


class _Ending(Wire):
    """The way to the result, in order."""

    draft: Draft | None = None
    undoing: UndoStarted | None = None
    stopping: Stopping | None = None
    result: Result | None = None


class RunState(_Pinned, _Conversation, _UserInput, _Calls, _Waits, _Ending):
    """A run after some events. Its parts are bases, since released payloads hold the fields flat."""

    now: AwareDatetime
    seq: int = 0
    """Of the next event."""
    event_types: list[str] = Field(default_factory=list)
    """Each type applied so far. Code that lacks one of them cannot carry this run on."""
    state: State = Field(default_factory=State)
    usage: Usage = Field(default_factory=Usage)
    progress: Progress = Field(default_factory=Progress)

    @property
    def started(self) -> Started:
        assert isinstance(self.context[0], Started)
        return self.context[0]

    def files_received(
        self, message_id: str | None = None, review_id: str | None = None
    ) -> list[FileRef] | None:
        mine = (
            e for e in self.received or () if (e.message_id, e.review_id) == (message_id, review_id)
        )
        return next((each.files for each in mine), None)

    def new_files_in(self, seen: Observation) -> list[FileRef]:
        """Those that a tool has brought, and that the run does not have yet."""
        known = {file.id for file in self.state.files or ()} if seen.files else set()
        return [file for file in seen.files or () if file.tool and file.id not in known]

    @property
    def newer_event_types(self) -> list[str]:
        return [name for name in self.event_types if name not in FORMAT_1_TYPES]

    @property
    def unknown_event_types(self) -> list[str]:
        return [name for name in self.event_types if name not in KNOWN_TYPES]
