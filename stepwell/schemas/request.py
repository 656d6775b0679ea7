"""What starts and steers a run."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, StrictBool, field_validator, model_validator

from stepwell.schemas import limits
from stepwell.schemas.base import Inbound, Json, Name, Seconds, Wire, dumps, size
from stepwell.schemas.files import Attachments, with_words

RESUME_PREFIX = "resume-"
WORKFLOW = "AgentRun"
TASK_QUEUE = "stepwell"


def _within_limit(text: str) -> str:
    if not text.strip():
        raise ValueError("must not be empty")
    if size(text) > limits.INPUT_BYTES:
        raise ValueError(f"is over the limit of {limits.INPUT_BYTES // limits.KB} KB")
    return text


def absent(value: object) -> bool:
    """The first release refuses a field that it does not know, even a null."""
    return value is None


def _small_context(context: Json) -> Json:
    if size(dumps(context)) > limits.CALLER_CONTEXT_BYTES:
        raise ValueError(f"is over the limit of {limits.CALLER_CONTEXT_BYTES // limits.KB} KB")
    return context


CallerContext = Annotated[Json, AfterValidator(_small_context)]
Words = Annotated[str, AfterValidator(_within_limit)]
RunId = Annotated[str, Field(min_length=1, max_length=1000)]
Count = Annotated[int, Field(gt=0, le=2**53, strict=True)]


class User(Inbound):
    """A person: the one a run acts for, or a reviewer."""

    id: Name
    roles: list[Name] = Field(default_factory=list)
    attributes: Json = Field(default_factory=dict)
    tenant: Name | None = Field(default=None, exclude_if=absent)
    """The organisation that the person belongs to. The same id in two tenants is two people."""
    timezone: Name | None = Field(default=None, exclude_if=absent)
    """An IANA name, such as `Europe/Berlin`. The model is told the time there, and else in UTC."""

    @model_validator(mode="after")
    def _small(self) -> Self:
        if (self.roles or self.attributes) and len(self.to_bytes()) > limits.USER_BYTES:
            raise ValueError(f"is over the limit of {limits.USER_BYTES // limits.KB} KB")
        return self


def same_person(one: User, other: User) -> bool:
    """Whether both the tenant and the id agree. Roles and attributes may change."""
    return (one.tenant, one.id) == (other.tenant, other.id)


class Budget(Inbound):
    """The most that a run may use. A request's budget can only lower the agent's."""

    steps: Count | None = None
    """Model replies, each with the calls it asks for."""
    tokens: Count | None = None
    seconds: Seconds | None = None
    """Working time. Waiting for a person does not count."""
    cost: Annotated[float, Field(gt=0)] | None = None
    """In US dollars, for model calls."""


class Simulation(Inbound):
    """Makes a run a fork or an eval: calls get recorded results, and no write runs."""

    source: Annotated[str, Field(min_length=1, max_length=1000)]
    """The run that is forked, or the name of the case."""
    from_step: Count = 1
    live_reads: bool = False
    """Run the reads that were not recorded."""
    model: Name | None = None
    """In place of the agent's first model, on the same server."""
    recording: Name | None = None
    """For a case, the digest of its recording in the store."""


class ImportedTurn(Wire):
    """A message of a chat that was held elsewhere. Its other fields are ignored."""

    role: Literal["user", "assistant"]
    content: str

    @field_validator("role", mode="before")
    @classmethod
    def _any_case(cls, role: Any) -> Any:
        if isinstance(role, str) and (role := role.strip().lower()) not in ("user", "assistant"):
            raise ValueError("must be user or assistant; leave system and tool messages out")
        return role

    @field_validator("content", mode="before")
    @classmethod
    def _as_text(cls, content: Any) -> Any:
        """SDKs give a list of parts, or null for a reply that only called a tool."""
        if not isinstance(content, list):
            return "" if content is None else content
        texts = [part.get("text") if isinstance(part, dict) else part for part in content]
        if not all(isinstance(text, str) for text in texts):
            raise ValueError("only text is imported; send files as attachments")
        return "\n".join(map(str, texts))


def _few_enough(turns: list[ImportedTurn]) -> list[ImportedTurn]:
    if sum(size(turn.content) for turn in turns) > limits.IMPORTED_BYTES:
        raise ValueError(f"is over the limit of {limits.IMPORTED_BYTES // limits.MB} MB")
    return turns


ImportedTurns = Annotated[
    list[ImportedTurn], Field(max_length=limits.IMPORTED_TURNS), AfterValidator(_few_enough)
]


class Request(Inbound):
    """The one argument of the `AgentRun` workflow."""

    agent: Name
    input: Words
    user: User
    budget: Budget | None = None
    after: RunId | None = None
    """An ended run of the same user, which this one continues."""
    simulation: Simulation | None = None
    context: CallerContext | None = Field(default=None, exclude_if=absent)
    """The caller's trusted data, as `ctx.context`. By default, that of the run in `after`."""
    attachments: Attachments | None = Field(default=None, exclude_if=absent)
    history: ImportedTurns | None = Field(default=None, exclude_if=absent)
    """Earlier turns, oldest first. They make no facts and no actions."""

    @model_validator(mode="before")
    @classmethod
    def _files_alone(cls, body: Any) -> Any:
        return with_words(body, "input")

    @model_validator(mode="after")
    def _one_beginning(self) -> Self:
        if self.after and self.simulation:
            raise ValueError("a simulation takes no after")
        if self.history and (self.after or self.simulation):
            raise ValueError("history begins a conversation, so it does not go with after")
        return self


class ResumeRequest(Inbound):
    """The argument of an `AgentRun` workflow that carries a blocked or exhausted run on."""

    agent: Name
    user: User
    resume: RunId
    budget: Budget | None = None


class UndoRequest(Inbound):
    """The argument of an `AgentRun` workflow that reverses writes of an ended run, under review."""

    agent: Name
    user: User
    """The user of that run."""
    undo: RunId
    writes: Annotated[list[Name], Field(min_length=1, max_length=1000)] | None = None
    """Their `call` ids. By default, all that have an undo."""
    partial: StrictBool = False
    """In place of `writes`: what the run left of its atomic groups."""
    requested_by: Name | None = None

    @model_validator(mode="after")
    def _one_choice(self) -> Self:
        if self.writes and self.partial:
            raise ValueError("give writes or partial, not both")
        return self


class Message(Inbound):
    """The body of the `message` signal: more words from the user."""

    text: Words
    id: Name | None = None
    """A message that is sent twice with one id is read once."""
    attachments: Attachments | None = Field(default=None, exclude_if=absent)

    @model_validator(mode="before")
    @classmethod
    def _files_alone(cls, body: Any) -> Any:
        return with_words(body, "text")


def check_run_id(run_id: object) -> None:
    """Raises ValueError unless a caller may give a run this id. None asks for a new one."""
    text = run_id if isinstance(run_id, str) and run_id.isprintable() else ""
    if run_id is not None and not 0 < len(text.encode()) <= limits.RUN_ID_BYTES:
        raise ValueError(f"run_id: must be 1 to {limits.RUN_ID_BYTES} bytes of printable text")
