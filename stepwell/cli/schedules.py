"""`stepwell schedule`: create, list and delete recurring runs."""

from datetime import timedelta
from typing import Annotated

import typer

from stepwell.cli import output, progress, runs, store
from stepwell.cli.command import AsJson, TaskQueue, command, connected
from stepwell.cli.request_options import CallerContext, TimeZone, context_of
from stepwell.cli.runs import words_of
from stepwell.cli.store import parse_age, show_page
from stepwell.cli.wait_lines import when
from stepwell.client import ScheduleSummary
from stepwell.schemas.request import Budget

RUNS_SHOWN = 2

_UNITS = {"w": 604_800, "d": 86_400, "h": 3600, "m": 60}

ScheduleId = Annotated[str, typer.Argument(metavar="ID", help="Its name within its tenant.")]


def register(app: typer.Typer) -> None:
    group = typer.Typer(help="Manage recurring runs.", no_args_is_help=True, rich_markup_mode=None)
    for name, function in (("create", create), ("list", list_schedules), ("delete", delete)):
        group.command(name)(function)
    app.add_typer(group, name="schedule")


@command
async def create(
    id: ScheduleId,
    agent: runs.AgentName,
    text: runs.Words,
    every: Annotated[
        timedelta | None,
        typer.Option(help="Such as 90m or 1d, from now.", metavar="TIME", parser=parse_age),
    ] = None,
    cron: Annotated[
        str | None,
        typer.Option(help="Such as '0 9 * * MON-FRI', in the user's zone.", metavar="FIELDS"),
    ] = None,
    catch_up: Annotated[
        timedelta | None,
        typer.Option(help="How late a firing may start.", metavar="TIME", parser=parse_age),
    ] = None,
    user: runs.UserId = None,
    tenant: runs.Tenant = None,
    roles: runs.UserRoles = None,
    attributes: runs.Attributes = "{}",
    timezone: TimeZone = None,
    context: CallerContext = None,
    steps: Annotated[int | None, typer.Option(help="Lower the budget of steps.")] = None,
    tokens: Annotated[int | None, typer.Option(help="Lower the budget of tokens.")] = None,
    seconds: Annotated[float | None, typer.Option(help="Lower the budget of time.")] = None,
    cost: Annotated[float | None, typer.Option(help="Lower the budget of US dollars.")] = None,
    task_queue: TaskQueue = None,
    as_json: AsJson = False,
) -> None:
    """Start a run again and again, even while earlier ones are open."""
    if (every is None) == (cron is None):
        output.fail("Give either --every or --cron.", output.Exit.USAGE)
    person, words = runs.user_of(user, roles, attributes, tenant, timezone), words_of(text)
    given = context_of(context)
    budget = Budget(steps=steps, tokens=tokens, seconds=seconds, cost=cost)
    async with connected(task_queue) as client:
        served = await progress.pollers(client)
        created = await client.create_schedule(
            id,
            agent,
            words,
            user=person,
            every=every,
            cron=cron,
            catch_up=catch_up,
            context=given,
            budget=budget,
        )
    if not served:
        queue = output.plain(created.task_queue)
        output.note(f"No worker serves the task queue {queue}. Runs will wait for one.", "yellow")
    if as_json:
        return output.print_json(created)
    return output.say(output.text(f"Created {id}: {_times(created)}. Next: {_next(created)}."))


@command
async def list_schedules(
    agent: store.AgentName = None,
    user: store.UserId = None,
    tenant: store.Tenant = None,
    limit: store.Limit = 50,
    cursor: store.Cursor = None,
    as_json: AsJson = False,
) -> None:
    """List schedules, each with its next firing and its latest runs."""
    async with connected() as client:
        page = await client.schedules(
            agent=agent, user=user, tenant=tenant, limit=limit, cursor=cursor
        )
    for why in dict.fromkeys(each.unreadable for each in page.items if each.unreadable):
        output.note(why, "yellow")
    if as_json:
        return output.print_json(page)
    columns = ["Schedule", "Agent", "User", "When", "Next", "Missed", "Latest runs"]
    return show_page(page, columns, [_row(each) for each in page.items], "No schedules.")


@command
async def delete(id: ScheduleId, tenant: runs.Tenant = None) -> None:
    """Delete a schedule. The runs that it has started go on."""
    async with connected() as client:
        await client.delete_schedule(id, tenant=tenant)
    output.say(output.text(f"Deleted {id}."))


def _row(schedule: ScheduleSummary) -> list[object]:
    return [
        schedule.id,
        "(UNREADABLE)" if schedule.unreadable else schedule.agent,
        schedule.user_id,
        _times(schedule),
        _next(schedule),
        schedule.missed,
        " ".join(schedule.run_ids[:RUNS_SHOWN]),
    ]


def _times(schedule: ScheduleSummary) -> str:
    if schedule.every is None:
        return f"{schedule.cron or 'a calendar'} ({schedule.timezone or 'UTC'})"
    seconds = int(schedule.every)
    whole = (f"{seconds // size}{unit}" for unit, size in _UNITS.items() if seconds % size == 0)
    return f"every {next(whole, f'{seconds}s')}"


def _next(schedule: ScheduleSummary) -> str:
    if schedule.next_at is None:
        return "paused" if schedule.paused else "never"
    return when(schedule.next_at.astimezone())
