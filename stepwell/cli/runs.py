"""`run`, `status`, `message`, `file` and `cancel`: start a run, and interact with it."""

import asyncio
import getpass
import shlex
import sys
from pathlib import Path
from typing import Annotated

import typer

from stepwell.cli import output, progress, reports
from stepwell.cli.command import (
    AsJson,
    RunId,
    TaskQueue,
    command,
    connected,
    note_if_from_the_store,
)
from stepwell.cli.decisions import report
from stepwell.cli.output import Exit
from stepwell.cli.request_options import (
    Attach,
    CallerContext,
    History,
    TimeZone,
    context_of,
    files_at,
    history_in,
)
from stepwell.client import Client, Run
from stepwell.schemas import limits
from stepwell.schemas.base import explain, loads
from stepwell.schemas.request import Budget, User

CANCEL_SECONDS = 15

AgentName = Annotated[str, typer.Argument(metavar="AGENT", help="The name of a served agent.")]
Words = Annotated[str, typer.Argument(metavar="TEXT", help="The user's words; - reads stdin.")]
UserId = Annotated[
    str | None, typer.Option("--user", "-u", metavar="ID", help="Default: your login name.")
]
UserRoles = Annotated[
    list[str] | None, typer.Option("--role", metavar="ROLE", help="A role of the user. Repeatable.")
]
Tenant = Annotated[str | None, typer.Option(metavar="NAME", help="The user's tenant.")]
Attributes = Annotated[str, typer.Option(metavar="JSON", help="The user's attributes.")]
After = Annotated[str | None, typer.Option(metavar="RUN", help="An ended run to continue.")]
Steps = Annotated[int | None, typer.Option(help="Lower the budget of steps.")]
Tokens = Annotated[int | None, typer.Option(help="Lower the budget of tokens.")]
Seconds = Annotated[float | None, typer.Option(help="Lower the budget of time.")]
Cost = Annotated[float | None, typer.Option(help="Lower the budget of US dollars.")]
Stay = Annotated[bool, typer.Option("--wait", help="Stay while reviews are open.")]
Detach = Annotated[bool, typer.Option("--detach", help="Print the id and leave.")]


def register(app: typer.Typer) -> None:
    for function in (run, status, message, file, cancel):
        app.command()(command(function))


def user_of(
    user_id: str | None,
    roles: list[str] | None,
    attributes: str,
    tenant: str | None,
    timezone: str | None = None,
) -> User:
    try:
        user_id = getpass.getuser() if user_id is None else user_id
    except (KeyError, OSError):
        raise ValueError("Say whom the run is for, with --user.") from None
    try:
        return User(
            id=user_id,
            roles=roles or [],
            attributes=loads(attributes),
            tenant=tenant,
            timezone=timezone,
        )
    except ValueError as error:
        raise ValueError(f"The user is malformed: {explain(error)}") from None


def words_of(text: str) -> str:
    if text != "-":
        return text
    return sys.stdin.buffer.read(limits.INPUT_BYTES + 1).decode(errors="replace")


async def run(
    agent: AgentName,
    text: Words,
    user: UserId = None,
    tenant: Tenant = None,
    roles: UserRoles = None,
    attributes: Attributes = "{}",
    run_id: Annotated[
        str | None, typer.Option(metavar="ID", help="Starting one id twice gives one run.")
    ] = None,
    after: After = None,
    context: CallerContext = None,
    attach: Attach = None,
    history: History = None,
    timezone: TimeZone = None,
    steps: Steps = None,
    tokens: Tokens = None,
    seconds: Seconds = None,
    cost: Cost = None,
    wait: Stay = False,
    detach: Detach = False,
    task_queue: TaskQueue = None,
    as_json: AsJson = False,
) -> Exit:
    """Start a run, and follow it until it ends or needs a person.

    The answer goes to stdout and progress to stderr. Exits with 0 if the run completed, 5 if it
    waits for a person, and 6 if it ended any other way.
    """
    person, words = user_of(user, roles, attributes, tenant, timezone), words_of(text)
    given, files, turns = context_of(context), files_at(attach), history_in(history)
    budget = Budget(steps=steps, tokens=tokens, seconds=seconds, cost=cost)
    async with connected(task_queue) as client:
        if not detach:
            await progress.require_worker(client)
        started = await client.start(
            agent,
            words,
            user=person,
            run_id=run_id,
            budget=budget,
            after=after,
            context=given,
            attachments=files,
            history=turns,
        )
        if detach:
            return await leave(client, started, as_json=as_json)
        return await stay(client, started, wait=wait, as_json=as_json)


async def stay(client: Client, started: Run, *, wait: bool, as_json: bool) -> Exit:
    output.note(f"Run {started.id}", "bold")
    try:
        return await follow(client, started, wait=wait, as_json=as_json)
    except asyncio.CancelledError:
        output.note(f"\nThe run goes on. `stepwell cancel {shlex.quote(started.id)}` stops it.")
        raise


async def leave(client: Client, started: Run, *, as_json: bool) -> Exit:
    if as_json:
        output.print_json({"run_id": started.id})
    else:
        output.say(started.id)
    if await progress.has_worker(client):
        return Exit.OK
    output.note(f"Queued. {progress.no_worker(client)}", "yellow")
    return Exit.QUEUED


async def follow(client: Client, started: Run, *, wait: bool, as_json: bool) -> Exit:
    follower, found = progress.LiveProgress(client, started), None
    while (found := await follower.until_pause(found)).status == "waiting":
        tenant = (await started.trace()).tenant
        for review in found.pending_reviews:
            reports.review(review, output.err)
            reports.how_to_decide(review, tenant, output.err)
        if not wait:
            if as_json:
                output.print_json({"run_id": started.id} | found.model_dump())
            return Exit.WAITING
        output.note()
    result = await started.result()
    output.note()
    reports.heading(started.id, result.status, output.err)
    reports.ending(result, output.err)
    if result.status != "completed":
        reports.how_to_resume(await started.trace(), output.err)
    if as_json:
        output.print_json({"run_id": started.id} | result.model_dump())
    elif answer := reports.answer_of(result):
        output.note()
        output.say(answer)
    return Exit.OK if result.status == "completed" else Exit.STOPPED


async def status(run_id: RunId, as_json: AsJson = False) -> None:
    """Show where a run stands, and what it waits for."""
    async with connected() as client:
        found = await client.run(run_id).status()
        await note_if_from_the_store(client, run_id)
        if as_json:
            output.print_json(found)
            return
        ended = found.status not in ("running", "waiting")
        trace = await client.run(run_id).trace() if ended or found.waits else None
        result = trace.result if trace and ended else None
        reports.status(run_id, found, result, trace.tenant if trace else None)
        if trace and ended:
            reports.after_the_end(trace)
            reports.how_to_resume(trace)


async def message(
    run_id: RunId,
    text: Words,
    message_id: Annotated[
        str | None, typer.Option("--id", metavar="ID", help="One id is read only once.")
    ] = None,
    attach: Attach = None,
    as_json: AsJson = False,
) -> Exit:
    """Give a live run more words from its user."""
    async with connected() as client:
        sent = client.run(run_id).message(
            words_of(text), id=message_id, attachments=files_at(attach)
        )
        return report(await sent, as_json)


async def file(
    run_id: RunId,
    file_id: Annotated[
        str, typer.Argument(metavar="FILE", help="Its id, from a review or a trace.")
    ],
    to: Annotated[Path, typer.Option("--output", "-o", metavar="PATH", help="A new file.")],
) -> None:
    """Save one of a run's files."""
    async with connected() as client:
        found = await client.run(run_id).file(file_id)
    with to.open("xb") as saved:
        saved.write(found.data)
    output.note(f"Saved {len(found.data):,} bytes of {found.media_type} to {to}.")


async def cancel(
    run_id: RunId, reason: Annotated[str, typer.Option(help="For the stop report.")] = ""
) -> Exit:
    """Ask a run to stop. A write in flight finishes, and a part of a group is undone."""
    async with connected() as client:
        cancelled = client.run(run_id)
        before = (await cancelled.trace()).status
        if before not in ("running", "waiting"):
            output.say(f"Not applied: the run has already ended ({before}).", "red")
            return Exit.REFUSED
        await cancelled.cancel(reason)
        try:
            result = await asyncio.wait_for(cancelled.result(), CANCEL_SECONDS)
        except TimeoutError:
            output.say("Queued: the run stops once a worker has finished its calls in flight.")
            if (found := await cancelled.trace()).waits:
                reports.waits(run_id, found.waits, found.pending_reviews, found.tenant)
            return Exit.QUEUED
        reports.heading(run_id, result.status)
        reports.ending(result)
        return Exit.OK if result.status == "cancelled" else Exit.REFUSED
