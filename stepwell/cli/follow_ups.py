"""`resume` and `undo`: start a run that follows from an ended one."""

import getpass
from contextlib import suppress
from typing import Annotated

import typer

from stepwell.analysis.follow_ups import undoable_writes
from stepwell.cli import output, progress, reports, runs
from stepwell.cli.command import AsJson, RunId, TaskQueue, command, connected
from stepwell.cli.event_lines import call_text
from stepwell.cli.output import Exit
from stepwell.cli.wait_lines import shell_command
from stepwell.client import Client, Run
from stepwell.schemas.base import clip
from stepwell.schemas.request import Budget


def register(app: typer.Typer) -> None:
    for function in (resume, undo):
        app.command()(command(function))


async def resume(
    run_id: RunId,
    steps: runs.Steps = None,
    tokens: runs.Tokens = None,
    seconds: runs.Seconds = None,
    cost: runs.Cost = None,
    wait: runs.Stay = False,
    detach: runs.Detach = False,
    task_queue: TaskQueue = None,
    as_json: AsJson = False,
) -> Exit:
    """Carry a blocked or exhausted run on, as a new run with a fresh budget.

    No write is repeated, and resuming one run twice gives one new run. Output and exit codes are
    those of `run`.
    """
    budget = Budget(steps=steps, tokens=tokens, seconds=seconds, cost=cost)
    async with connected(task_queue) as client:
        started = await client.run(run_id).resume(budget=budget)
        return await _follow(client, started, wait=wait, detach=detach, as_json=as_json)


async def undo(
    run_id: RunId,
    calls: Annotated[
        list[str] | None,
        typer.Argument(metavar="[CALL]...", help="Such as c2. Default: all that have an undo."),
    ] = None,
    by: Annotated[
        str | None, typer.Option(metavar="ID", help="Who asks. Default: your login name.")
    ] = None,
    wait: runs.Stay = False,
    detach: runs.Detach = False,
    task_queue: TaskQueue = None,
    as_json: AsJson = False,
) -> Exit:
    """Reverse writes of an ended run, latest first, each under review.

    It starts a run that calls no model. Output and exit codes are those of `run`.
    """
    async with connected(task_queue) as client:
        ended = client.run(run_id)
        writes = undoable_writes(await ended.trace())
        started = await ended.undo(calls or None, by=by or _login())
        output.note("To be undone, in this order:")
        for write in reversed(writes):
            if not calls or write.call in calls:
                what = clip(call_text(write.tool, write.arguments), 300)
                reports.field(write.call, output.plain(what), output.err)
        status = output.plain(shell_command("status", [started.id]))
        output.note(f"Each waits for a review of its own. `{status}` shows the one that is open.")
        return await _follow(client, started, wait=wait, detach=detach, as_json=as_json)


def _login() -> str | None:
    with suppress(KeyError, OSError):
        return getpass.getuser()
    return None


async def _follow(client: Client, started: Run, *, wait: bool, detach: bool, as_json: bool) -> Exit:
    """The new run is on the ended one's task queue, which need not be this command's."""
    own = await progress.on_queue_of(client, started.id)
    if detach or not await progress.has_worker(own):
        return await runs.leave(own, started, as_json=as_json)
    return await runs.stay(client, started, wait=wait, as_json=as_json)
