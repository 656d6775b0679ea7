"""The commands that work on the store. Only `sync` needs Temporal, and none needs a worker."""

import re
import sys
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Annotated, Any

import typer

from stepwell.cli import output
from stepwell.cli.command import AsJson, command, connected
from stepwell.schemas.base import clip, dumps
from stepwell.schemas.summaries import Page, ReviewSummary, RunSummary

if TYPE_CHECKING:
    from stepwell.store import Store

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}
_AGE = re.compile(r"(\d{1,5})([smhdw])")


def parse_age(text: str) -> timedelta:
    if found := _AGE.fullmatch(text):
        return timedelta(**{_UNITS[found[2]]: int(found[1])})
    raise typer.BadParameter("give a number and a unit, such as 90m, 12h or 30d")


def _time(text: str) -> datetime:
    try:
        if _AGE.fullmatch(text):
            return datetime.now(UTC) - parse_age(text)
        return datetime.fromisoformat(text).astimezone(UTC)
    except (ValueError, OverflowError):
        raise typer.BadParameter("give a date, an ISO time, or an age such as 12h or 7d") from None


def _option(help: str, metavar: str, **more: Any) -> Any:
    return typer.Option(help=help, metavar=metavar, **more)


AgentName = Annotated[str | None, _option("Only this agent's.", "NAME")]
UserId = Annotated[str | None, _option("Only those of runs for this user.", "ID")]
Tenant = Annotated[str | None, _option("Only this tenant's. Empty: those with none.", "NAME")]
Limit = Annotated[int, _option("How many to a page, up to 1000.", "N")]
Cursor = Annotated[str | None, _option("Where the previous page ended.", "TEXT")]


def register(app: typer.Typer) -> None:
    for each in (reviews, runs, conversation, sync, purge):
        app.command()(each)
    db = typer.Typer(help="Manage the database.", no_args_is_help=True, rich_markup_mode=None)
    db.command()(upgrade)
    app.add_typer(db, name="db")


@command
async def reviews(
    role: Annotated[
        list[str] | None, _option("Only those that this role could decide. Repeatable.", "NAME")
    ] = None,
    agent: AgentName = None,
    user: UserId = None,
    tenant: Tenant = None,
    limit: Limit = 50,
    cursor: Cursor = None,
    as_json: AsJson = False,
) -> None:
    """List the open reviews of all runs, most urgent first."""
    async with _store() as store:
        page = await store.reviews(
            role or None, agent=agent, user=user, tenant=tenant, limit=limit, cursor=cursor
        )
    for why in dict.fromkeys(each.unreadable for each in page.items if each.unreadable):
        output.note(why, "yellow")
    if as_json:
        return output.print_json(page)
    columns = ["Run", "Review", "Kind", "Agent", "User", "Opened", "Expires", "About"]
    return show_page(page, columns, [_review_row(each) for each in page.items], "No open reviews.")


@command
async def runs(
    agent: AgentName = None,
    user: UserId = None,
    tenant: Tenant = None,
    status: Annotated[str | None, _option("Such as running, waiting or completed.", "WORD")] = None,
    tool: Annotated[str | None, _option("Only runs that asked for this tool.", "NAME")] = None,
    since: Annotated[
        datetime | None, _option("Started from: a date, a time or an age.", "WHEN", parser=_time)
    ] = None,
    until: Annotated[datetime | None, _option("Started before.", "WHEN", parser=_time)] = None,
    limit: Limit = 50,
    cursor: Cursor = None,
    as_json: AsJson = False,
) -> None:
    """List runs, newest first."""
    filters = {"agent": agent, "user": user, "tenant": tenant, "status": status, "tool": tool}
    async with _store() as store:
        page = await store.runs(**filters, since=since, until=until, limit=limit, cursor=cursor)
    if as_json:
        return output.print_json(page)
    columns = ["Run", "Agent", "User", "Status", "Started", "Steps", "Tokens", "Why it ended"]
    return show_page(page, columns, [_run_row(each) for each in page.items], "No runs.")


@command
async def conversation(
    id: Annotated[str, typer.Argument(metavar="ID", help="Its id, or that of any of its runs.")],
    as_json: AsJson = False,
) -> None:
    """List a conversation's turns, in the order in which they started."""
    async with _store() as store:
        found = await store.conversation(id)
    if found is None:
        output.fail(f"The store at {store.database.location} has no run {id!r}.")
    if as_json:
        return output.print_json(found)
    rows = [
        [
            t.number,
            t.branch or "",
            t.run.run_id,
            t.run.after,
            t.run.status,
            _local(t.run.started_at),
        ]
        for t in found.turns
    ]
    return output.table(["Turn", "Branch", "Run", "After", "Status", "Started"], rows)


@command
async def sync(
    task_queue: Annotated[str | None, _option("Default: all task queues.", "NAME")] = None,
    as_json: AsJson = False,
) -> int:
    """Repair the store from every history that Temporal retains."""
    from stepwell.history.store_sync import sync as sync_store

    async with connected() as client, _store() as store:
        report = await sync_store(client.temporal, store, task_queue=task_queue)
    if as_json:
        output.print_json(report)
    else:
        output.say(f"Checked {_runs(report.seen)} and repaired {report.repaired}.")
        for run_id, why in report.failed.items():
            output.note(output.text(f"{run_id} could not be repaired: {why}"))
    return output.Exit.ERROR if report.failed else output.Exit.OK


@command
async def purge(
    older_than: Annotated[
        timedelta | None,
        _option("Runs that ended this long ago, such as 90d.", "AGE", parser=parse_age),
    ] = None,
    user: Annotated[str | None, _option("This user's runs.", "ID")] = None,
    tenant: Annotated[
        str | None, _option("The user's tenant, or alone all its runs and notes.", "NAME")
    ] = None,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask first.")] = False,
    as_json: AsJson = False,
) -> None:
    """Remove ended runs from the store for good. Temporal keeps its own histories."""
    if older_than is None and user is None and not tenant:
        output.fail("Say which runs: --older-than, --user, --tenant or several.", output.Exit.USAGE)
    async with _store() as store:
        if not yes:
            if not sys.stdin.isatty():
                output.fail("A purge cannot be undone. Pass --yes to go ahead.", output.Exit.USAGE)
            question = f"Remove these runs from {store.database.location} for good?"
            typer.confirm(output.plain(question), abort=True, err=True)
        report = await store.purge(older_than=older_than, user=user, tenant=tenant)
    if as_json:
        return output.print_json(report)
    left = f" Left {_runs(report.live)} still live." if report.live else ""
    return output.say(f"Purged {_runs(report.purged)}.{left}")


@command
async def upgrade(as_json: AsJson = False) -> None:
    """Bring the database's schema up to date, and index what older workers have stored."""
    from stepwell.store import reindex

    async with _store() as store:
        await store.upgrade()
        await reindex.catch_up(store.database)
    where = str(store.database.location)
    if as_json:
        return output.print_json({"database": where})
    return output.say(f"The schema at {where} is up to date.")


def _store() -> "Store":
    from stepwell.store import Store

    return Store()


def show_page(page: Page[Any], columns: list[str], rows: list[list[object]], none: str) -> None:
    if any(item.tenant for item in page.items):
        at = columns.index("User")
        columns.insert(at, "Tenant")
        for row, item in zip(rows, page.items, strict=True):
            row.insert(at, item.tenant or "")
    if rows:
        output.table(columns, rows)
    else:
        output.note(none)
    if page.cursor:
        output.note(f"There are more. Add: --cursor {page.cursor}")


def _review_row(entry: ReviewSummary) -> list[object]:
    review = entry.review
    about = review.content or review.reason
    if entry.unreadable:
        about = f"(UNREADABLE) {review.tool or ''}".strip()
    elif review.tool and review.kind != "question":
        about = f"{review.tool} {dumps(review.arguments)}"
    times = [_local(review.opened_at), _local(review.expires_at)]
    return [
        review.run_id,
        review.id,
        "undo" if review.subject == "undo" else review.kind,
        entry.agent,
        entry.user_id,
        *times,
        clip(about, 80),
    ]


def _run_row(run: RunSummary) -> list[object]:
    usage = [run.steps, run.input_tokens + run.output_tokens]
    why = clip(run.error or run.stop_reason or "", 80)
    status = f"{run.status} (SIMULATED)" if run.simulated else run.status
    return [run.run_id, run.agent, run.user_id, status, _local(run.started_at), *usage, why]


def _local(at: datetime | None) -> str:
    return f"{at.astimezone():%Y-%m-%d %H:%M}" if at else ""


def _runs(count: int) -> str:
    return "1 run" if count == 1 else f"{count} runs"
