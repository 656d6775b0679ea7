"""`stepwell search`: finds runs, with their reviews and writes."""

from typing import Annotated

import typer

from stepwell.cli import output
from stepwell.cli.command import AsJson, command
from stepwell.cli.reports import field
from stepwell.cli.store import Cursor, Limit, Tenant
from stepwell.cli.wait_lines import when
from stepwell.schemas.audit import RunDigest
from stepwell.schemas.base import clip, dumps


def register(app: typer.Typer) -> None:
    app.command()(search)


@command
async def search(
    words: Annotated[
        list[str], typer.Argument(metavar="WORD...", help="A run must have them all.")
    ],
    tenant: Tenant = None,
    limit: Limit = 20,
    cursor: Cursor = None,
    as_json: AsJson = False,
) -> None:
    """Find runs by an order, a person, an amount or words of the request."""
    from stepwell.store import Store

    async with Store() as store:
        page = await store.search(" ".join(words), tenant=tenant, limit=limit, cursor=cursor)
    if as_json:
        return output.print_json(page)
    for found in page.items:
        _show(found)
    if page.cursor:
        output.note(f"There are more. Add: --cursor {page.cursor}")
    return None if page.items else output.note("No runs match.")


def _show(found: RunDigest) -> None:
    run = found.run
    output.say(output.text((run.run_id, "bold"), f" {run.status}, {when(run.started_at)}"))
    field("user", output.plain(f"{run.user_id}, with agent {run.agent}"))
    if found.request:
        field("request", output.plain(clip(found.request, 200)))
    for each in found.reviews:
        how = " by ".join(filter(None, [each.closure or "open", each.closed_by]))
        field("review", output.plain(f"{each.review.id} {each.review.tool or ''}: {how}"))
    for write in found.writes:
        call = f"{write.tool} {clip(dumps(write.arguments), 200)}"
        field("write", output.plain(f"{call}: {write.outcome.replace('_', ' ')}"))
    output.say("")
