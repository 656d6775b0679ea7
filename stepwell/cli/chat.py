"""`chat`: a conversation in which each turn is a run, `after` the one before."""

import asyncio
import shlex
from dataclasses import dataclass
from typing import Annotated

import typer

from stepwell.cli import output, progress, reports, terminal_input
from stepwell.cli.command import TaskQueue, command, connected
from stepwell.cli.decisions import reviewer_of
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
from stepwell.cli.runs import After, AgentName, Attributes, Tenant, UserId, UserRoles, user_of
from stepwell.client import Client, Run
from stepwell.loop.rules.reviews import objection
from stepwell.schemas.base import Json, explain
from stepwell.schemas.request import User
from stepwell.schemas.reviews import PendingReview


def register(app: typer.Typer) -> None:
    app.command()(command(chat))


async def chat(
    agent: AgentName,
    user: UserId = None,
    tenant: Tenant = None,
    roles: UserRoles = None,
    attributes: Attributes = "{}",
    reviewer: Annotated[
        str | None, typer.Option(metavar="ID", help="Who decides reviews. Default: ask.")
    ] = None,
    reviewer_roles: Annotated[
        list[str] | None, typer.Option("--reviewer-role", metavar="ROLE", help="Repeatable.")
    ] = None,
    after: After = None,
    context: CallerContext = None,
    attach: Attach = None,
    history: History = None,
    timezone: TimeZone = None,
    task_queue: TaskQueue = None,
) -> Exit:
    """Talk to an agent, and decide its reviews as they open. Ctrl-D leaves."""
    person = user_of(user, roles, attributes, tenant, timezone)
    first = {
        "context": context_of(context),
        "attachments": files_at(attach),
        "history": history_in(history),
    }
    decider = None if reviewer is None else reviewer_of(reviewer, reviewer_roles, tenant)
    async with connected(task_queue) as client:
        await progress.require_worker(client)
        output.note(f"You are {person.id}, talking to {agent}. Ctrl-D leaves.", "dim")
        talk = _Conversation(client, agent, person, decider, after, first)
        try:
            while True:
                if words := await terminal_input.line("you> "):
                    await talk.turn(words)
        except EOFError:
            talk.print_exit_hint()
            return Exit.WAITING if talk.live else Exit.OK
        except asyncio.CancelledError:
            output.note()
            talk.print_exit_hint()
            raise


@dataclass
class _Conversation:
    client: Client
    agent: str
    user: User
    reviewer: User | None
    last: str | None
    first_turn: Json
    """What only the first turn is started with."""
    live: Run | None = None
    handed_off: bool = False

    async def turn(self, words: str) -> None:
        try:
            run = await self.client.start(
                self.agent, words, user=self.user, after=self.last, **self.first_turn
            )
        except ValueError as error:
            output.note(f"That cannot be sent: {explain(error)}", "red")
            return
        self.first_turn = {}
        self.live, follower, left = run, progress.LiveProgress(self.client, run), None
        while (status := await follower.until_pause(left)).status == "waiting":
            left = status
            for review in status.pending_reviews:
                if await self._ask(run, review):
                    left = None
                    break
        result = await run.result()
        self.live, self.last = None, run.id
        if result.agent:
            self.agent, self.handed_off = result.agent, True
        undone = any(action.undone for action in result.actions)
        if result.status != "completed" or result.unsettled or result.unread_messages or undone:
            reports.heading(run.id, result.status, output.err)
            reports.ending(result, output.err)
            reports.how_to_resume(await run.trace(), output.err)
        if answer := reports.answer_of(result):
            output.note()
            output.err.print(output.text((f"{self.agent}> ", "bold")), end="")
            output.say(answer)
        output.note()

    async def _ask(self, run: Run, review: PendingReview) -> bool:
        """False if the review is left to someone else."""
        reports.review(review, output.err)
        if review.kind != "question" and not terminal_input.has_terminal():
            reports.how_to_decide(review, self.user.tenant, output.err)
            raise EOFError  # Piped lines were written before the review, and cannot decide it.
        terminal_input.discard_typeahead()
        if decider := await self._decider(review):
            return not (await terminal_input.decide(run, review, decider)).queued
        reports.how_to_decide(review, self.user.tenant, output.err)
        output.note("\nWaiting for someone else to decide.", "dim")
        return False

    async def _decider(self, review: PendingReview) -> User | None:
        if self._may_decide(self.user, review):
            return self.user
        if self.reviewer is None:
            if not (
                name := await terminal_input.line("Reviewer's id (Enter leaves it to others): ")
            ):
                return None
            roles = await terminal_input.line("Their roles, with commas between: ")
            held = [role.strip() for role in roles.split(",") if role.strip()]
            named = reviewer_of(name, held, self.user.tenant)
            if not self._may_decide(named, review):
                output.note(f"{named.id} does not count for this review.", "red")
                return await self._decider(review)
            self.reviewer = named
        return self.reviewer if self._may_decide(self.reviewer, review) else None

    def _may_decide(self, person: User, review: PendingReview) -> bool:
        return all(given.reviewer.id != person.id for given in review.approvals) and any(
            not objection(rule, person, self.user.id, review.escalated_to) for rule in review.rules
        )

    def print_exit_hint(self) -> None:
        if self.live:
            name = shlex.quote(self.live.id)
            output.note(f"The run goes on: see `stepwell status {name}`, or cancel it.")
        elif self.last:
            agent = f"talk to {shlex.quote(self.agent)} and " if self.handed_off else ""
            output.note(f"To go on from here, {agent}add --after {shlex.quote(self.last)}", "dim")
