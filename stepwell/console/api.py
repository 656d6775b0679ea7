"""The HTTP API. A run's id goes in the query, where slashes and dots mean nothing."""

from typing import Annotated, Any

from fastapi import APIRouter, Depends, Header, Query, Request, Response
from fastapi.security import HTTPBearer
from pydantic import AwareDatetime, Field, StrictBool, model_validator

from stepwell.agents.files import File
from stepwell.client.unsent_decision import UnsentDecision
from stepwell.console import files
from stepwell.console.access import ACT_FOR, CurrentPerson
from stepwell.console.listing import MOST_ITEMS, CurrentListing
from stepwell.console.prefix import prefix_of
from stepwell.console.problems import ErrorBody, Problem
from stepwell.console.service import CurrentService
from stepwell.console.streams import EventStream
from stepwell.schemas.audit import LoggedWrite, RunDigest
from stepwell.schemas.base import Inbound, Json, Name, Wire
from stepwell.schemas.callbacks import Resolution
from stepwell.schemas.events import ReviewClosed
from stepwell.schemas.files import Attachments, FileRef, with_words
from stepwell.schemas.request import Budget, CallerContext, ImportedTurns, Message, Words
from stepwell.schemas.result import Result, Status
from stepwell.schemas.reviews import DecisionKind, Receipt
from stepwell.schemas.summaries import Conversation, Page, ReviewSummary, RunSummary
from stepwell.schemas.trace import Trace
from stepwell.store.lists import Filters

LONGEST_WAIT = 60
_BYTES: Json = {"content": {"*/*": {"schema": {"type": "string", "format": "binary"}}}}

RunId = Annotated[str, Query(min_length=1, max_length=1000, description="The run's id.")]
ReviewId = Annotated[str, Query(min_length=1, max_length=256, description="The review's id.")]
Limit = Annotated[int, Query(ge=1, le=MOST_ITEMS)]
Tenant = Annotated[str | None, Query(description="Only this tenant's. Empty: those with none.")]


class Start(Inbound):
    agent: Name
    input: Words
    key: Name | None = None
    """A user who sends one key twice gets one run."""
    run_id: str | None = None
    """For services, in place of `key`."""
    budget: Budget | None = None
    after: Annotated[str, Field(min_length=1, max_length=1000)] | None = None
    context: CallerContext | None = None
    """For services: trusted data, as `ctx.context`."""
    history: ImportedTurns | None = None
    """For services: earlier turns from elsewhere."""
    attachments: Attachments | None = None

    @model_validator(mode="before")
    @classmethod
    def _files_alone(cls, body: Any) -> Any:
        return with_words(body, "input")


class RunRef(Wire):
    run_id: str


class Cancel(Inbound):
    reason: str = Field(default="", max_length=1000)


class Resolve(Resolution):
    tenant: str | None = Field(default=None, max_length=256)
    """Only this tenant's calls. Empty: those with none. A service that has one need not say it."""


class Resume(Inbound):
    budget: Budget | None = None


class Undo(Inbound):
    writes: Annotated[list[Name], Field(min_length=1, max_length=1000)] | None = None
    """The `call` of each chosen action. By default, all that have an undo."""


class Decide(Inbound):
    decision: DecisionKind
    comment: str | None = None
    decision_id: Name | None = None
    """A decision that is sent twice with one id counts once."""
    arguments: Json | None = None
    """For `edit`: all the arguments, as they should run."""
    message: str | None = None
    """For `respond`: what the model is told."""
    happened: StrictBool | None = None
    """For `respond` to an `outcome` review."""
    stop: StrictBool = False
    """For `reject`: end the run."""
    attachments: Attachments | None = None
    """For `respond` to a question."""


class ReviewState(ReviewSummary):
    is_open: bool
    closed: ReviewClosed | None = None
    barred: str | None = None
    """Why you may only look."""


async def _credentials(
    bearer: Annotated[Any, Depends(HTTPBearer(bearerFormat="JWT", auto_error=False))],
    user: Annotated[
        str | None, Header(alias=ACT_FOR, description="For services: a user, as JSON.")
    ] = None,
) -> None:
    """Tells OpenAPI of the headers that the guard has already read."""


router = APIRouter(
    prefix="/api",
    dependencies=[Depends(_credentials)],
    responses={"4XX": {"model": ErrorBody}, "5XX": {"model": ErrorBody}},
    generate_unique_id_function=lambda route: route.name,
)


@router.post("/runs", status_code=202)
async def start(person: CurrentPerson, service: CurrentService, body: Start) -> RunRef:
    return RunRef(run_id=await service.start(person, **dict(body)))


@router.get("/runs")
async def runs(
    person: CurrentPerson,
    listing: CurrentListing,
    agent: str | None = None,
    user: str | None = None,
    tenant: Tenant = None,
    status: str | None = None,
    tool: str | None = None,
    since: AwareDatetime | None = None,
    until: AwareDatetime | None = None,
    limit: Limit = 50,
    cursor: str | None = None,
) -> Page[RunSummary]:
    """Your runs, newest first. Auditors get everyone's."""
    filters = Filters(agent, user, status, tenant, tool)
    return await listing.runs(person, filters, since=since, until=until, limit=limit, cursor=cursor)


@router.get("/search")
async def search(
    person: CurrentPerson,
    listing: CurrentListing,
    q: Annotated[str, Query(description="An order, a person, an amount or words of the request.")],
    tenant: Tenant = None,
    limit: Limit = 20,
    cursor: str | None = None,
) -> Page[RunDigest]:
    """The runs that you may see and that have all the words, with their reviews and writes."""
    return await listing.search(person, q, tenant, limit, cursor)


@router.get("/writes")
async def writes(
    person: CurrentPerson,
    listing: CurrentListing,
    agent: str | None = None,
    user: str | None = None,
    tenant: Tenant = None,
    tool: str | None = None,
    outcome: str | None = None,
    since: AwareDatetime | None = None,
    until: AwareDatetime | None = None,
    limit: Limit = 50,
    cursor: str | None = None,
) -> Page[LoggedWrite]:
    """For auditors: the writes that runs have attempted, newest first."""
    filters = {"agent": agent, "user": user, "tool": tool, "outcome": outcome}
    return await listing.writes(
        person, tenant=tenant, since=since, until=until, limit=limit, cursor=cursor, **filters
    )


@router.get("/conversation")
async def conversation(
    person: CurrentPerson,
    service: CurrentService,
    id: Annotated[str, Query(min_length=1, max_length=1000, description="Its id, or any run's.")],
) -> Conversation:
    """Its turns, in the order in which they started."""
    return await service.conversation(person, id)


@router.post("/files", status_code=201, openapi_extra={"requestBody": _BYTES})
async def upload(
    request: Request,
    person: CurrentPerson,
    service: CurrentService,
    content_type: Annotated[str, Header(max_length=256)],
    name: Annotated[str | None, Query(max_length=256)] = None,
) -> FileRef:
    """The body is the file. For a day, you may attach it by its `id`."""
    return await service.upload(person, File(await request.body(), content_type, name=name))


@router.get("/file", response_class=Response, responses={200: _BYTES})
async def file(
    person: CurrentPerson, service: CurrentService, run: RunId, id: Annotated[Name, Query()]
) -> Response:
    """One of a run's files."""
    return files.response(await service.file(person, run, id))


@router.get("/status")
async def status(person: CurrentPerson, service: CurrentService, run: RunId) -> Status:
    return await service.status(person, run)


@router.get("/result")
async def result(
    person: CurrentPerson,
    service: CurrentService,
    run: RunId,
    wait: Annotated[float, Query(ge=0, le=LONGEST_WAIT, description="In seconds.")] = 0,
) -> Result:
    if found := await service.result(person, run, wait):
        return found
    raise Problem(409, "not_ended", "The run has not ended. Ask again, or follow its events.")


@router.get("/trace")
async def trace(person: CurrentPerson, service: CurrentService, run: RunId) -> Trace:
    return await service.trace(person, run)


@router.get(
    "/events", response_class=Response, responses={200: {"content": {"text/event-stream": {}}}}
)
async def events(
    person: CurrentPerson,
    service: CurrentService,
    run: RunId,
    offset: Annotated[int, Query(ge=0)] = 0,
    last_event_id: Annotated[int | None, Header(ge=0)] = None,
) -> Response:
    """Server-sent events, each with its `seq` as its id, and then one named `end`."""
    first = offset if last_event_id is None else last_event_id + 1
    return EventStream(await service.events(person, run, first))


@router.post("/message")
async def message(
    person: CurrentPerson, service: CurrentService, run: RunId, body: Message
) -> Receipt:
    return await service.message(person, run, body.text, body.id, body.attachments)


@router.post("/cancel", status_code=202)
async def cancel(
    person: CurrentPerson, service: CurrentService, run: RunId, body: Cancel | None = None
) -> RunRef:
    await service.cancel(person, run, body.reason if body else "")
    return RunRef(run_id=run)


@router.post("/resolve")
async def resolve(person: CurrentPerson, service: CurrentService, body: Resolve) -> Receipt:
    """For services: the outcome of a call that returned `Pending(ref)`. It is safe to repeat."""
    return await service.resolve(person, body, body.tenant)


@router.post("/resume", status_code=202)
async def resume(
    person: CurrentPerson, service: CurrentService, run: RunId, body: Resume | None = None
) -> RunRef:
    """Carries your blocked or exhausted run on, as a new run. Asking twice gives one."""
    return RunRef(run_id=await service.resume(person, run, body.budget if body else None))


@router.post("/undo", status_code=202)
async def undo(
    person: CurrentPerson, service: CurrentService, run: RunId, body: Undo | None = None
) -> RunRef:
    """For staff and services: starts a run that reverses an ended one's writes, under review."""
    return RunRef(run_id=await service.undo(person, run, body.writes if body else None))


@router.get("/reviews")
async def reviews(
    person: CurrentPerson,
    listing: CurrentListing,
    everyone: bool = False,
    agent: str | None = None,
    tool: str | None = None,
    tenant: Tenant = None,
    limit: Limit = 50,
    cursor: str | None = None,
) -> Page[ReviewSummary]:
    """The open reviews that you may decide, most urgent first. Auditors may ask for everyone's."""
    filters = Filters(agent, tenant=tenant, tool=tool)
    return await listing.reviews(person, filters, everyone=everyone, limit=limit, cursor=cursor)


@router.get("/review")
async def review(
    person: CurrentPerson, service: CurrentService, run: RunId, id: ReviewId
) -> ReviewState:
    return ReviewState.model_validate(vars(await service.review(person, run, id)))


@router.post("/decide")
async def decide(
    person: CurrentPerson, service: CurrentService, run: RunId, id: ReviewId, body: Decide
) -> Receipt:
    """`applied` is false if the run refused the decision, as when someone else was first."""
    decision = UnsentDecision(
        body.decision,
        comment=body.comment,
        decision_id=body.decision_id,
        arguments=body.arguments,
        message=body.message,
        happened=body.happened,
        stop=body.stop,
        attachments=await files.attachable(service.client, person.user, body.attachments),
    )
    return await service.decide(person, run, id, decision)


@router.get("/openapi.json", include_in_schema=False)
def openapi(request: Request) -> Any:
    document, host = request.app.openapi(), request.app.state.access.host
    if prefix := prefix_of(request):
        document = document | {"servers": [{"url": prefix}]}
    return host.with_own_security(document) if host else document
