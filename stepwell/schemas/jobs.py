"""What the workflow asks of its activities, and what they answer."""

from datetime import datetime
from typing import Any, Literal

from pydantic import Field

from stepwell.schemas.base import Json, Wire
from stepwell.schemas.call_results import CallResult
from stepwell.schemas.callbacks import Arrival, Callback, PendingCall
from stepwell.schemas.calls import Action, Call, Firing, Unsettled
from stepwell.schemas.claims import ClaimableTool, ReadClaim
from stepwell.schemas.events import (
    Carried,
    Entry,
    Event,
    FinishReason,
    Inherited,
    Purpose,
    Returned,
    RuntimeNote,
    Timing,
)
from stepwell.schemas.files import Attachment, FileRef
from stepwell.schemas.outages import Outage
from stepwell.schemas.request import ImportedTurn, Request, Simulation, UndoRequest, User
from stepwell.schemas.reservations import MadeWrite, Reservation, Settlement
from stepwell.schemas.result import Spend
from stepwell.schemas.reviews import Hold, RelatedReview, Rule
from stepwell.schemas.run import Clearance
from stepwell.schemas.spec import AgentSpec
from stepwell.schemas.statement import UnmadeWrite
from stepwell.schemas.undo import UndoOf

TOOL = "tool:"
START = "stepwell.start"
INHERIT = "stepwell.inherit"
TAILOR = "stepwell.tailor"
IMPORT = "stepwell.import_history"
ATTACH = "stepwell.attach"
LOAD_CARRIED = "stepwell.load_carried"
SCREEN = "stepwell.screen"
MODEL = "stepwell.model"
GATE = "stepwell.gate"
RECONCILE = "stepwell.reconcile"
SYNC_RESERVATIONS = "stepwell.sync_reservations"
EXPECT_CALLBACK = "stepwell.expect_callback"
APPLY_CALLBACK = "stepwell.apply_callback"
RESUME = "stepwell.resume"
PREPARE_UNDO = "stepwell.prepare_undo"
COLLECT = "stepwell.collect"
BEFORE_RESET = "stepwell.before_reset"
SIMULATION = "stepwell.simulation"
SIMULATE = "stepwell.simulate"
CHECK = "stepwell.check"
RECORD = "stepwell.record"
NOTIFY = "stepwell.notify"
PARK = "stepwell.park"
UNPARK = "stepwell.unpark"
"""To park a run is to put it in the store, when it is too large for continue-as-new's input."""
SENT = "stepwell.sent"

SIDE_MODEL = -1

NEWER_VERSION = "newer_version"
"""The `type` of the failure with which a worker leaves a job, untouched, for a newer worker."""

CONTEXT_QUERY = "stepwell.context"
SNAPSHOT_QUERY = "stepwell.snapshot"
INLINE_FILES_QUERY = "stepwell.inline_files"
HOLDERS_QUERY = "stepwell.holders"
RECHECK_SIGNAL = "stepwell.recheck"
CHILD_SIGNAL = "stepwell.child"
LATE_SIGNAL = "stepwell.late"
STORED_CALLBACK = "stepwell.callback"
"""A signal or an update that names a callback in the store."""
SHOW_SIGNAL = "stepwell.show"


class Cursor(Wire):
    """Names a context by digest, and says how to reach it from one that the worker may have."""

    digest: str
    base: str | None = None
    since: int | None = None
    """`base` plus the job's entries from this `seq` on make `digest`."""


class Job(Wire):
    """Any activity's input. Its `events` are how a run's events reach history and the store."""

    agent: str
    events: list[Event] | None = None
    fresh: int | None = None
    """Events below this `seq` are in history already, and come again only for the context."""
    needs: list[str] | None = None
    """The run's types of event that are newer than format 1. A worker must know them all."""
    cursor: Cursor | None = None
    attempts: int | None = None


class ContextQuery(Wire):
    digest: str
    have: str | None = None
    offset: int | None = None


class ContextPage(Wire):
    start: int
    entries: list[Entry]
    total: int


class StartJob(Job):
    request: Request
    rules_version: int | None = None
    """Absent if the first release asks, or began the run's parent. Its workers may still be up."""


class Screened(Wire):
    """What the guardrails made of a text."""

    text: str | None = None
    """Set if it was rewritten."""
    firings: list[Firing] = Field(default_factory=list)
    blocked: str | None = None
    hold: Hold | None = None


class StartResult(Wire):
    spec: AgentSpec
    screened: Screened | None = None
    """None if the agent has input guardrails, which get an activity of their own."""
    to_tailor: bool | None = None
    """Its instructions are a function, or a tool has `offered`. Those get an activity too."""


class TailorJob(Job):
    """Asks for the instructions and the tools that apply to one run."""

    user: User
    context: Json | None = None


class Tailored(Wire):
    instructions: str | None = None
    hidden: list[str] = Field(default_factory=list)


class ImportJob(Job):
    history: list[ImportedTurn]


class AttachJob(Job):
    """Asks for a user's files to be checked and stored. Inline ones are fetched by query."""

    user: User
    uploads: list[str | None]
    """For each file, its id, or None if it came inline."""
    ticket: int


class Attached(Wire):
    files: list[FileRef]


class InlineFiles(Wire):
    files: list[Attachment]


class LoadCarriedJob(Job):
    carried: Carried


class Entries(Wire):
    entries: list[Entry]


class InheritJob(Job):
    user: User
    after: str


class EarlierRun(Wire):
    """What a run begins with, if it continues, forks or repeats another."""

    inherited: Inherited | None = None
    answers: list[str] = Field(default_factory=list)
    answer_files: list[list[FileRef]] | None = None
    context: Json | None = None
    conversation: str | None = None
    times: dict[int, datetime] | None = None
    files: list[FileRef] | None = None
    """In an eval, those that came with the input."""
    to_settle: list[Unsettled] | None = None
    """For an undo, the writes that the ended run left in doubt."""


class PrepareUndoJob(Job):
    """Asks for the writes of an ended run that are to be undone."""

    request: UndoRequest


class ScreenJob(Job):
    user: User
    text: str
    mask_only: bool = False


class ModelJob(Job):
    purpose: Purpose = "step"
    model: int = 0
    """The position in the agent's list of models, or `SIDE_MODEL`."""
    answer: str | None = None
    """For reflection or the reading of claims, the answer."""
    claimable: list[ClaimableTool] | None = None
    keep: int | None = None
    """For a summary, how many of the latest entries it leaves out."""
    room: int | None = None
    """For a summary, the tokens that it may take."""
    now: datetime | None = None
    """In a simulation, the recorded time."""
    extra: list[Entry] | None = None
    """For an interim reply, what follows the context: the open calls, and the user's messages."""
    outage: Outage | None = None


class ToRead(Wire):
    """Words for the user whose claims a model has yet to read."""

    text: str
    tools: list[ClaimableTool]


class Reply(Wire):
    """The model's reply, masked and decoded."""

    text: str | None = None
    calls: list[Call] = Field(default_factory=list)
    finish: FinishReason = "stop"
    model: str
    endpoint: str | None = None
    echo: Json | None = None
    note: RuntimeNote | None = None
    spend: Spend = Field(default_factory=Spend)
    failed_spend: Spend | None = None
    """What earlier attempts at this call used, where their usage was reported."""
    timing: Timing = Field(default_factory=Timing)
    firings: list[Firing] | None = None
    unchecked: bool | None = None
    """The worker's agent has no check or guardrail for answers, so that activity is spared."""
    unseen_files: list[str] | None = None
    to_read: ToRead | None = None
    """Its questions, or its reasons for giving up."""


ModelFault = Literal["transient", "unavailable", "overflow", "content_filter", "store"]
"""The `type` of the ApplicationError with which a model activity fails."""


class Attempt(Wire):
    """One try at a write."""

    key: str
    number: int
    in_doubt: bool = False
    """An earlier attempt may have happened."""
    execution: str | None = None
    """The only execution in which the write is known not to have happened yet."""
    reservation: Reservation | None = None
    may_repeat: bool | None = None
    """After a reset, it may be an undone write with other arguments, whose row is another."""


class CallJob(Job):
    user: User
    call: Call
    untrusted: list[str] | None = None
    clearance: Clearance | None = None
    attempt: Attempt | None = None
    earlier_runs: list[str] | None = None
    unedited: Json | None = None
    """The arguments as they first were, if a reviewer has changed them."""
    hidden: bool | None = None
    """The tool was not offered in this run."""
    files_taken: int | None = None
    undoes: UndoOf | None = None


class ExpectCallbackJob(Job):
    """Tells the store which run a ref leads to."""

    user: User
    pending: PendingCall


class Arrivals(Wire):
    """The callbacks that came before the run expected them. The first one counts."""

    arrivals: list[Arrival]


class ApplyCallbackJob(CallJob):
    """Asks for a callback's content as the call's result."""

    callback: Callback
    pending: PendingCall


class BeforeResetJob(Job):
    """Asks what the executions that a reset has undone had written."""

    origin: str


class CollectJob(CallJob):
    """Asks for the outcome of a sub-agent's run."""

    child: str


class ChildOutcome(Wire):
    """A sub-agent's usage, writes and answer, as its parent records them."""

    returned: Returned
    actions: list[Action] = Field(default_factory=list)
    untrusted: list[str] = Field(default_factory=list)
    result: CallResult


class PrepareSimulationJob(Job):
    """Asks where a fork or an eval begins."""

    user: User
    simulation: Simulation


class SimulateCallJob(CallJob):
    """Asks for a call's result from the recording of a fork or an eval."""

    simulation: Simulation


class Simulated(Wire):
    result: CallResult
    actions: list[Action] = Field(default_factory=list)


class Reconciled(Wire):
    """Whether a write in doubt happened. None if it could not be found out."""

    happened: bool | None = None
    reason: str
    rules: list[Rule] = Field(default_factory=list)
    """Who may settle it, if it stays unknown."""
    execution: str | None = None
    """The execution that asked. After a reset, the same doubt is another question."""
    too_early: bool | None = None
    """Its attempt is within its deadline and may yet return, so no person is needed so far."""
    stored: bool | None = None
    """The write's reservation gave the answer, so it is final."""
    unavailable: bool | None = None
    """The write's reservation could not be read."""
    in_flight_until: datetime | None = None
    """By its reservation, an attempt may be under way until then, so a no does not count yet."""
    pending: PendingCall | None = None
    """Its tool returned `Pending`, and the callback has come or still may."""


class WatchedReview(Wire):
    """An open review of a reserved write."""

    id: str
    kind: Literal["action", "outcome"]
    reservation: Reservation


class SyncJob(Job):
    """Tells the store what a run has settled, and all its open reviews of reserved writes."""

    user: User
    settlements: list[Settlement]
    reviews: list[WatchedReview]


class Synced(Wire):
    """What the store says of those reviews, by their ids."""

    related: dict[str, list[RelatedReview]] = Field(default_factory=dict)
    made: dict[str, MadeWrite] = Field(default_factory=dict)
    """The action reviews whose key has been used."""
    settled: list[str] = Field(default_factory=list)
    """The outcome reviews whose write is no longer in doubt."""


class Holders(Wire):
    """The holders of the reservations that a run is seeing to."""

    holders: list[str]


class CheckJob(Job):
    user: User
    answer: str
    output: Any = None
    observed: list[str]
    written: list[str]
    unreported: list[Action] | None = None
    unsettled: list[str] | None = None
    """The tools that have a write in doubt."""
    time_told: datetime | None = None
    earlier_runs: list[str] | None = None
    previous_agents: list[str] | None = None
    extra: list[Entry] | None = None
    """Set for an interim reply, as in its model's job."""
    unobserved: list[Action] | None = None
    """The writes that the context has no observation of: a sub-agent's, or compacted ones."""
    unmade: list[UnmadeWrite] | None = None
    """Likewise, those that were asked for and not made."""
    knows_all: bool | None = None
    """With those, the context has every write of the conversation."""
    claims: list[ReadClaim] | None = None
    """If set, only these are judged: the other checks have passed."""
    aside: bool | None = None
    """The words are a question, after which the run goes on."""


class CheckResult(Wire):
    problems: list[str] = Field(default_factory=list)
    output: Any = None
    screened: Screened = Field(default_factory=Screened)
    to_read: ToRead | None = None


class SignalTimeJob(Job):
    """Asks when Temporal received a decision that came as a signal."""

    number: int
    """Which of this execution's decision signals, counting from 1."""


class SignalTime(Wire):
    at: datetime
    """When Temporal received it."""


class RecordJob(Job):
    durable: bool = False
    """Wait a moment for the store to commit, so that a worker's death cannot lose the events."""


class Done(Wire):
    """The answer of an activity that has nothing to say."""


def is_stepwells(activity: str) -> bool:
    """Whether an activity type is one that Stepwell uses, or that a later version may."""
    return activity.startswith((TOOL, "stepwell."))
