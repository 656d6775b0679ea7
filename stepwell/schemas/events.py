"""The events of a run. In order they are its trace, and folded they are its state.

Events are written to history as they are, so newer code cannot change what an old run recorded.
`CONTRIBUTING.md` lists the steps for adding one.
"""

from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated, Any, Literal, get_args

from pydantic import AwareDatetime, Field, TypeAdapter, model_serializer, model_validator
from pydantic.json_schema import SkipJsonSchema

from stepwell.schemas.base import Json, Wire
from stepwell.schemas.callbacks import Arrival, CallbackVerdict, PendingCall
from stepwell.schemas.calls import (
    Action,
    Blob,
    Call,
    Evidence,
    Firing,
    LateCommit,
    Observation,
    Unsettled,
)
from stepwell.schemas.claims import ReadClaim
from stepwell.schemas.files import FileRef
from stepwell.schemas.request import Budget, Simulation, User
from stepwell.schemas.reservations import MadeWrite, Reservation, Settlement
from stepwell.schemas.result import Ending, Interruption, Result, Spend, StopReport, Usage
from stepwell.schemas.reviews import (
    Basis,
    Closure,
    Decision,
    Hold,
    PendingReview,
    RelatedReview,
    Rule,
    ShownMessage,
)
from stepwell.schemas.spec import AgentSpec
from stepwell.schemas.state import Change, State
from stepwell.schemas.statement import Language, UnmadeWrite, Wording
from stepwell.schemas.undo import GroupWrite, UndoOf
from stepwell.schemas.waits import Wait

Purpose = Literal["step", "intake", "summary", "reflect", "interim", "claims"]
FinishReason = Literal["stop", "length", "refusal", "oversized"]


class Stamped(Wire):
    """The run sets these three as it records the event."""

    seq: int = 0
    """Counts from 0 without gaps, across continue-as-new."""
    at: AwareDatetime = datetime.fromtimestamp(0, UTC)
    step: int = 0


class UnknownEvent(Stamped):
    """An event that a newer Stepwell wrote. It is kept whole, and written out again as it came."""

    if TYPE_CHECKING:  # So that comparing `event.type` still narrows an `Event`.
        type: Literal["unknown"]
    else:
        type: str
    fields: Json
    """All but `type`, `seq`, `at` and `step`."""

    @model_validator(mode="before")
    @classmethod
    def _gather(cls, given: Any) -> Any:
        if not isinstance(given, dict) or str(given.get("type")) in KNOWN_TYPES:
            raise ValueError("not an event of unknown type")
        stamp = {name: given[name] for name in ("type", *Stamped.model_fields) if name in given}
        return stamp | {"fields": {name: given[name] for name in given if name not in stamp}}

    @model_serializer(mode="wrap")
    def _flatten(self, dump: Any):  # type: ignore[no-untyped-def]  # A type would replace the schema.
        plain = dump(self)
        return plain.pop("fields", {}) | plain


class Timing(Wire):
    """How long a call took, in milliseconds."""

    ms: int = 0
    """The last attempt."""
    attempts: int | None = None
    """Absent if one attempt was enough."""
    retry_ms: int | None = None
    """Earlier attempts, and the pauses between them."""


class Parentage(Wire):
    """What a sub-agent's run is told of the run that started it."""

    run_id: str
    key: str
    depth: int
    untrusted: list[str] = Field(default_factory=list)
    unsettled: list[Unsettled] = Field(default_factory=list)
    was_reset: bool = False
    last_write: list[str] | None = None
    """The fingerprints of the latest write, if an earlier run of this sub-agent made it."""
    messages: list[ShownMessage] | None = None
    files: list[FileRef] | None = None
    rules_version: int | None = None
    """The parent's. Absent if the first release began it."""


class Started(Stamped):
    """The first event of every run. It pins the agent as it was then."""

    type: Literal["started"] = "started"
    run_id: str
    origin: str
    """The namespace and first execution id, from which keys and review ids are made."""
    user: User
    after: str | None = None
    parent: Parentage | None = None
    simulation: Simulation | None = None
    recorded_answers: list[str] | None = None
    """In a simulation, what its questions will be answered."""
    recorded_files: list[list[FileRef]] | None = None
    """For each of those answers, the files that came with it."""
    recorded_times: dict[int, AwareDatetime] | None = None
    """In a simulation, the time that the recorded run's model was told, from each step on."""
    context: Json | None = None
    """The caller's trusted data."""
    conversation: str | None = None
    """The id of the conversation's first run, if this is a later one."""
    language: Language | None = None
    """Of the request's words, if not English. They may never be let in."""
    undoes_chosen: bool | None = None
    """The run only undoes writes that a person has chosen, whatever their groups."""
    spec: AgentSpec
    budget: Budget


class Said(Stamped):
    """The user's words, as the guardrails left them."""

    type: Literal["said"] = "said"
    text: str
    message_id: str | None = None
    """Absent for the words that began a run."""
    files: list[FileRef] | None = None
    imported: bool | None = None
    """From the request's `history`."""


class FilesReceived(Stamped):
    """A user's files are in the store. They reach the model with the words that they came with."""

    type: Literal["files_received"] = "files_received"
    files: list[FileRef]
    message_id: str | None = None
    review_id: str | None = None
    """With neither id, they came with the request."""


class MessageQueued(Stamped):
    """A message from the user has arrived, and waits to be read."""

    type: Literal["message_queued"] = "message_queued"
    message_id: str


class MessageShown(Stamped):
    """An unread message was screened, so that reviewers see it before the model does."""

    type: Literal["message_shown"] = "message_shown"
    message: ShownMessage


class MessageDropped(Stamped):
    """A guardrail or a reviewer kept a message from the model."""

    type: Literal["message_dropped"] = "message_dropped"
    message_id: str
    reason: str


class SignalRefused(Stamped):
    """A signal or update that could not be read, or was past a limit."""

    type: Literal["signal_refused"] = "signal_refused"
    signal: str
    reason: str
    message_id: str | None = None


class RuntimeNote(Wire):
    """The last message of a request: what had changed in the state, and perhaps a hint."""

    text: str
    untrusted: bool | None = None
    """It quotes the user or untrusted text."""
    time: AwareDatetime | None = None
    """Set if it tells the time."""


class Decided(Stamped):
    """The model's reply, which begins a step. A reviewer's decision is in `decision_judged`."""

    type: Literal["decided"] = "decided"
    summary: str
    """Made by code from what the model asked for."""
    text: str | None = None
    calls: list[Call] = Field(default_factory=list)
    finish: FinishReason = "stop"
    model: str
    endpoint: str | None = None
    """A digest that names the server and model, and holds no address."""
    echo: Json | None = None
    """What that endpoint must be sent back, such as reasoning. Only history holds it."""
    note: RuntimeNote | None = None
    """What the model was told just before this reply."""
    spend: Spend
    timing: Timing
    unseen_files: list[str] | None = None
    """The files that the model could not be sent. It was only told that they are there."""
    imported: bool | None = None
    """From the request's `history`. No model of this run said it."""


class Consulted(Stamped):
    """A model call that is not a step, or one that failed."""

    type: Literal["consulted"] = "consulted"
    purpose: Purpose
    model: str
    spend: Spend | None = None
    timing: Timing | None = None
    error: str | None = None
    retried: bool | None = None
    """These attempts failed with their usage reported, and a later one at the same call did not."""


class CallIssued(Stamped):
    """The runtime makes a call that the model did not ask for."""

    type: Literal["call_issued"] = "call_issued"
    call: Call
    reason: str
    undoes: UndoOf | None = None


class Gated(Stamped):
    """The policy gate's verdict on a call."""

    type: Literal["gated"] = "gated"
    call: str
    tool: str
    verdict: Literal["allow", "deny", "review"]
    reason: str
    arguments: Json | None = None
    """As validated. Given where the call does not run at once."""
    fingerprint: str | None = None
    rules: list[Rule] | None = None
    edit: bool | None = None
    """The verdict is on a reviewer's edit, which has not been accepted yet."""
    basis: Basis | None = None
    reservation: Reservation | None = None


class GuardrailFired(Stamped):
    """A guardrail or masking rewrote, blocked or held something."""

    type: Literal["guardrail_fired"] = "guardrail_fired"
    firing: Firing
    call: str | None = None


class Observed(Stamped):
    """A call has finished, whether or not its tool ran."""

    type: Literal["observed"] = "observed"
    observation: Observation
    timing: Timing | None = None
    """Absent if no tool ran."""
    by_runtime: bool | None = None
    """The runtime issued the call, so the model's context does not hold this."""


class Verified(Stamped):
    """A tool's check of its own result."""

    type: Literal["verified"] = "verified"
    call: str
    verdict: Literal["continue", "adjust", "done", "ask"]
    reason: str


class StateChanged(Stamped):
    """The goal, facts, flags or plan changed."""

    type: Literal["state_changed"] = "state_changed"
    change: Change


class Told(Stamped):
    """The runtime's own words to the model."""

    type: Literal["told"] = "told"
    text: str
    about: Literal["budget", "goal"] | None = None
    """The budget is nearly used up, or a tool has said that the goal is met."""
    hides_reply: bool | None = None
    """Prompt version 1 leaves out the reply before this."""
    missed_call: str | None = None
    """The alias of a tool which that reply called in its text, where no call runs."""
    undone: str | None = None
    """The call whose write has been undone."""


class Noted(Stamped):
    """An event that a tool added."""

    type: Literal["noted"] = "noted"
    call: str
    name: str
    data: Json = Field(default_factory=dict)


class Withheld(Stamped):
    """An observation waits for a person before the model may see it."""

    type: Literal["withheld"] = "withheld"
    observation: Observation
    change: Change | None = None
    timing: Timing | None = None


class Twinned(Stamped):
    """A call asks for the same as an earlier one of its reply, and will share its result."""

    type: Literal["twinned"] = "twinned"
    call: str
    same_as: str


class ReviewOpened(Stamped):
    """The run begins to wait for a person."""

    type: Literal["review_opened"] = "review_opened"
    review: PendingReview


class DecisionJudged(Stamped):
    """A reviewer's decision was applied or refused. The model's reply is in `decided`."""

    type: Literal["decision_judged"] = "decision_judged"
    decision: Decision
    applied: bool
    reason: str


class ReviewEscalated(Stamped):
    """More roles may now decide a review."""

    type: Literal["review_escalated"] = "review_escalated"
    review_id: str
    roles: list[str]


class ReviewClosed(Stamped):
    """A review was decided, expired, or was abandoned."""

    type: Literal["review_closed"] = "review_closed"
    review_id: str
    closure: Closure
    by: list[str] = Field(default_factory=list)
    comment: str | None = None


class WaitOpened(Stamped):
    """The run begins to wait for something other than a review or a sub-agent."""

    type: Literal["wait_opened"] = "wait_opened"
    wait: Wait


class WaitClosed(Stamped):
    """The end of what `wait_opened` began."""

    type: Literal["wait_closed"] = "wait_closed"
    wait_id: str
    closure: str
    """How it ended, such as `expired`, or `abandoned` if the run ended first."""


class Edited(Stamped):
    """A reviewer changed a call's arguments."""

    type: Literal["edited"] = "edited"
    call: str
    by: User
    before: Json
    arguments: Json
    """As the reviewer wrote them."""


class WriteStarted(Stamped):
    """An attempt at a write begins. This is in history before the tool runs."""

    type: Literal["write_started"] = "write_started"
    call: str
    tool: str
    key: str
    attempt: int
    reservation: Reservation | None = None


class WriteDeferred(Stamped):
    """A write was not attempted, for what the store says of its key or lock."""

    type: Literal["write_deferred"] = "write_deferred"
    call: str
    obstacle: str
    """`made`, `doubt`, `key`, `lock`, `database` or `moved`."""
    reason: str
    reservation: Reservation | None = None
    """For `moved`, the one to try next."""


class WriteFound(Stamped):
    """A call does not run, since a write with its key has been made."""

    type: Literal["write_found"] = "write_found"
    call: str
    tool: str
    write: MadeWrite
    same_arguments: bool


class WriteAdopted(Stamped):
    """A recovery run takes on a write whose own run is gone. It is in doubt from the start."""

    type: Literal["write_adopted"] = "write_adopted"
    write: Unsettled
    arguments: Json
    in_flight: bool


class RecheckRequested(Stamped):
    """A reservation that this run waits for, or has a review of, has changed."""

    type: Literal["recheck_requested"] = "recheck_requested"


class ReservationsSynced(Stamped):
    """The store was told what the run has settled, and which reviews it has open."""

    type: Literal["reservations_synced"] = "reservations_synced"
    related: dict[str, list[RelatedReview]] = Field(default_factory=dict)
    """For each of those reviews, the other ones with the same key."""
    stored: int = 0
    """How many of the settlements that were waiting."""
    rechecks: int = 0
    error: str | None = None
    """Why the store could not be told."""


class WriteDoubted(Stamped):
    """An attempt ended in a way that leaves its outcome unknown."""

    type: Literal["write_doubted"] = "write_doubted"
    write: Unsettled
    retry: bool = False
    """The tool is idempotent, and has attempts left."""
    running: bool = False
    """The attempt is known to be running still."""
    lost: bool = False
    """The worker fell silent. It may be dead, or it may yet wake and go on."""
    reset: str | None = None
    """Nothing was attempted: the run was reset, and this is the new execution's id."""


class WriteCleared(Stamped):
    """A write certainly did not happen."""

    type: Literal["write_cleared"] = "write_cleared"
    call: str
    key: str
    reason: str
    unstored: Settlement | None = None


class Acted(Stamped):
    """A write is known to have happened."""

    type: Literal["acted"] = "acted"
    action: Action
    unstored: Settlement | None = None
    group_write: GroupWrite | None = None
    """Set if its tool has an undo, or is in an atomic group."""


class CommittedLate(Stamped):
    """A write returned after its attempt had been given up."""

    type: Literal["committed_late"] = "committed_late"
    commit: LateCommit


class Delegated(Stamped):
    """A call starts a sub-agent, as a child run."""

    type: Literal["delegated"] = "delegated"
    call: str
    agent: str
    run_id: str
    key: str


class ChildWaiting(Stamped):
    """What the child run, or one below it, is waiting for has changed."""

    type: Literal["child_waiting"] = "child_waiting"
    run_id: str
    reviews: list[PendingReview]
    waits: list[Wait] | None = None
    """Its callbacks, timers and outages."""


class Returned(Stamped):
    """A child run has ended. What it used now counts as this run's."""

    type: Literal["returned"] = "returned"
    call: str
    run_id: str
    status: Ending | Interruption
    usage: Usage = Field(default_factory=Usage)
    unsettled: list[Unsettled] | None = None
    """All that are left, since the child was given this run's. Absent if it never started."""
    actions_omitted: int = 0
    last_write: list[str] | None = None
    """The fingerprints of the child's latest write."""
    found_made: list[str] | None = None
    """The tools whose writes the child asked for, and found made by their keys."""
    found_in_doubt: list[str] | None = None
    """Those whose writes it found in doubt, in other runs."""
    unmade: list[UnmadeWrite] | None = None
    wordings: dict[str, Wording] | None = None
    """For the statement: the child's writes that were not made, and its tools' own words."""


class Drafted(Stamped):
    """The model proposes an answer. It is not delivered until it has passed its checks."""

    type: Literal["drafted"] = "drafted"
    answer: str | None = None
    """Absent if it is the text of the reply."""
    output: Any = None
    unchecked: bool | None = None
    """The agent has no checks or guardrails for answers."""


class AnswerChecked(Stamped):
    """A draft answer passed or failed one of its checks."""

    type: Literal["answer_checked"] = "answer_checked"
    by: Literal["runtime", "checks", "reflection", "reviewer"]
    problems: list[str] = Field(default_factory=list)
    """Empty if the answer passed."""
    answer: str | None = None
    """Set if the check rewrote it."""
    output: Any = None
    """The typed result, as validated."""
    hold: Hold | None = None


class ClaimsRead(Stamped):
    """What a model found an answer to say of writes. It was not shown what happened."""

    type: Literal["claims_read"] = "claims_read"
    claims: list[ReadClaim]


class Carried(Wire):
    """The earlier entries of a long conversation, which are in the store and not in history."""

    segments: list[Blob]
    """Each holds a list of entries. Oldest first."""
    count: int
    tokens: int
    blobs: list[str] = Field(default_factory=list)
    """The digests of the latest long results among them."""


class Recap(Stamped):
    """Stands in a context for the steps that have left it."""

    type: Literal["recap"] = "recap"
    state: State
    conclusions: str = ""
    kept: int | None = None
    """How many of the entries after this one are older than it. Absent in prompt version 1."""
    carried: Carried | None = None
    """Entries that stand straight after this one, and that `kept` does not count."""


_KnownEntry = Started | Recap | Said | Decided | Observed | Told | StateChanged
Entry = Annotated[
    Annotated[_KnownEntry, Field(discriminator="type")] | SkipJsonSchema[UnknownEvent],
    Field(union_mode="left_to_right"),
]
"""The events that make up a context: all that a prompt or a policy is built from."""


class Compacted(Stamped):
    """Older steps left the model's context."""

    type: Literal["compacted"] = "compacted"
    keep: int
    """How many of the context's latest entries stay."""
    conclusions: str
    clip: int | None = None
    """Observations that stay are cut to this many bytes."""
    window: int | None = None
    """The provider reported an overflow, so the run assumes this many tokens from now on."""


class Inherited(Stamped):
    """What a run takes over from the one that it continues."""

    type: Literal["inherited"] = "inherited"
    state: State
    conclusions: str = ""
    entries: list[Entry]
    calls: int
    steps: int | None = None
    """For a fork, the steps before it. It goes on with the same task."""
    runs: list[str]
    """The latest runs of the conversation, oldest first."""
    unsettled: list[Unsettled] = Field(default_factory=list)
    evidence: list[Evidence] = Field(default_factory=list)
    observed: list[str] = Field(default_factory=list)
    written: list[str] = Field(default_factory=list)
    unreported: list[Action] | None = None
    """The writes of a sub-agent whose parent was terminated before it heard of them."""
    last_write: list[str] | None = None
    """Their fingerprints."""
    carried: Carried | None = None
    """What comes before `entries`. `Run.trace` puts it there, if it can read the store."""
    group_writes: list[GroupWrite] | None = None
    resumed: bool | None = None
    """It goes on with the same task, on a fresh budget."""
    made: dict[str, str] | None = None
    """For a resumed run: the subject of each write that it must not repeat, by fingerprint."""
    undos: dict[str, str] | None = None
    """For those that have an undo, the digest of that call."""


class CarriedLoaded(Stamped):
    """The entries that were carried by reference, fetched since the context must be compacted."""

    type: Literal["carried_loaded"] = "carried_loaded"
    entries: list[Entry]


class ResetNoticed(Stamped):
    """The run was reset. These writes are from the part of it that was undone."""

    type: Literal["reset_noticed"] = "reset_noticed"
    made: list[Action] = Field(default_factory=list)
    unsettled: list[Unsettled] = Field(default_factory=list)
    group_writes: list[GroupWrite] | None = None
    undone: list[str] | None = None
    """The keys of the writes that were reversed in that part, wherever they were made."""
    undoing: dict[str, str] | None = None
    """For the key of each undo among `unsettled`, that of the write that it reverses."""
    fingerprints: dict[str, list[str]] | None = None
    """By key, those under which each of these writes was asked for."""


class Continued(Stamped):
    """The run went on in a new Temporal execution."""

    type: Literal["continued"] = "continued"
    previous: str
    execution: str


class Stopping(Stamped):
    """The run will take no more steps."""

    type: Literal["stopping"] = "stopping"
    status: Ending
    stop: StopReport


class CallPending(Stamped):
    """A tool has handed its work over, and a callback will bring the outcome."""

    type: Literal["call_pending"] = "call_pending"
    pending: PendingCall


class CallbackExpected(Stamped):
    """The store now leads from a ref to this run."""

    type: Literal["callback_expected"] = "callback_expected"
    call: str


class CallbackReceived(Stamped):
    """A callback was applied, kept or refused. Its content is in the call's observation."""

    type: Literal["callback_received"] = "callback_received"
    arrival: Arrival
    verdict: CallbackVerdict
    reason: str
    call: str | None = None


class UndoStarted(Stamped):
    """The runtime begins to undo writes. The model is not asked until that is over."""

    type: Literal["undo_started"] = "undo_started"
    reason: str
    then: Stopping | None = None
    """The stop that has to wait for it."""
    of: str | None = None
    """The ended run that made the writes. This one does nothing else."""


class Undone(Stamped):
    """A write has been reversed, which frees its key."""

    type: Literal["undone"] = "undone"
    key: str
    call: str
    tool: str
    by: str
    """The call that reversed it, or the person who did."""
    unstored: Settlement | None = None


class NotUndone(Stamped):
    """Writes that should have been undone stand."""

    type: Literal["not_undone"] = "not_undone"
    keys: list[str]
    writes: list[str]
    """Each in short."""
    reason: str


class UndoEnded(Stamped):
    """Nothing is left to undo."""

    type: Literal["undo_ended"] = "undo_ended"


class HandedOff(Stamped):
    """The run goes on as another agent, which this pins."""

    type: Literal["handed_off"] = "handed_off"
    call: str
    previous: str
    spec: AgentSpec
    budget: Budget


class Replied(Stamped):
    """The user's messages were answered during a wait. They are still read once it is over."""

    type: Literal["replied"] = "replied"
    messages: list[str]
    text: str | None = None
    """Absent if no reply could be given."""
    problems: list[str] | None = None


class Ended(Stamped):
    """The run's result."""

    type: Literal["ended"] = "ended"
    result: Result


_KnownEvent = (
    Started
    | Inherited
    | CarriedLoaded
    | Said
    | FilesReceived
    | MessageQueued
    | MessageShown
    | MessageDropped
    | SignalRefused
    | Decided
    | Consulted
    | CallIssued
    | Gated
    | GuardrailFired
    | Observed
    | Verified
    | StateChanged
    | Told
    | Noted
    | Withheld
    | Twinned
    | ReviewOpened
    | DecisionJudged
    | ReviewEscalated
    | ReviewClosed
    | WaitOpened
    | WaitClosed
    | Edited
    | WriteStarted
    | WriteDeferred
    | WriteFound
    | WriteAdopted
    | RecheckRequested
    | ReservationsSynced
    | WriteDoubted
    | WriteCleared
    | Acted
    | CommittedLate
    | Delegated
    | ChildWaiting
    | Returned
    | Drafted
    | AnswerChecked
    | ClaimsRead
    | Compacted
    | Continued
    | ResetNoticed
    | Stopping
    | CallPending
    | CallbackExpected
    | CallbackReceived
    | UndoStarted
    | Undone
    | NotUndone
    | UndoEnded
    | HandedOff
    | Replied
    | Ended
)
Event = Annotated[
    Annotated[_KnownEvent, Field(discriminator="type")] | SkipJsonSchema[UnknownEvent],
    Field(union_mode="left_to_right"),
]

EVENT_CLASSES: tuple[type[Stamped], ...] = get_args(_KnownEvent)
KNOWN_TYPES = {"recap", *(kind.model_fields["type"].default for kind in EVENT_CLASSES)}
FORMAT_1_TYPES = frozenset(
    """started inherited said message_queued message_dropped signal_refused decided consulted
    gated guardrail_fired observed verified state_changed told noted withheld twinned
    review_opened decision_judged review_escalated review_closed edited write_started
    write_doubted write_cleared acted committed_late delegated child_waiting returned drafted
    answer_checked compacted continued stopping ended""".split()  # noqa: SIM905
)
"""The types that every release knows. A run that records another needs a worker that knows it."""
EVENT: TypeAdapter[Event] = TypeAdapter(Event)


def as_entry(event: Event) -> Entry | None:
    """The event, if it joins the model's context."""
    if isinstance(event, Observed):
        return None if event.by_runtime else event
    return event if isinstance(event, (Decided, Said, Told, StateChanged, Started)) else None


def for_readers(event: Event) -> Event:
    """The event as a trace or the store holds it: without the model's reasoning."""
    if isinstance(event, Decided) and event.echo is not None:
        return event.model_copy(update={"echo": None})
    if isinstance(event, Inherited | CarriedLoaded):
        return event.model_copy(update={"entries": [_without_echo(e) for e in event.entries]})
    return event


def _without_echo(entry: Entry) -> Entry:
    return entry.model_copy(update={"echo": None}) if isinstance(entry, Decided) else entry
