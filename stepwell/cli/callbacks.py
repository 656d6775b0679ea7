"""`resolve`: bring the outcome of a call that returned `Pending`."""

import sys
from typing import Annotated, Any

import typer

from stepwell.cli import output
from stepwell.cli.command import AsJson, command, connected
from stepwell.cli.decisions import report
from stepwell.cli.output import Exit
from stepwell.schemas import limits
from stepwell.schemas.base import explain, loads

EXIT_CODES = (
    "Exits with 0 if the callback counts, 3 if another came first or its call is over, and 4 if "
    "it is kept for later."
)


def register(app: typer.Typer) -> None:
    app.command(epilog=EXIT_CODES)(command(resolve))


async def resolve(
    ref: Annotated[str, typer.Argument(metavar="REF", help="What the tool gave to Pending.")],
    result: Annotated[
        str | None, typer.Option(metavar="JSON", help="The tool's result; - reads stdin.")
    ] = None,
    error: Annotated[
        str | None, typer.Option(metavar="TEXT", help="Why it failed. A write was not made.")
    ] = None,
    tenant: Annotated[
        str | None, typer.Option(metavar="NAME", help="Only this tenant's. Empty: those with none.")
    ] = None,
    as_json: AsJson = False,
) -> Exit:
    """Bring the result or the error of a call that finishes later. It is safe to repeat."""
    if (result is None) == (error is None):
        output.fail("Give --result or --error, but not both.", Exit.USAGE)
    value = ... if result is None else _parsed(result)
    async with connected() as client:
        receipt = await client.resolve(ref, result=value, error=error, tenant=tenant)
    if as_json:
        return report(receipt, as_json)
    if receipt.queued and receipt.run_id is None:
        output.say(
            "Kept: no call has returned this ref yet. If one should have, check the ref, the "
            "tenant and STEPWELL_DATABASE_URL.",
            "yellow",
        )
        return Exit.QUEUED
    if receipt.run_id:
        output.note(output.text(f"Run {receipt.run_id}"))
    return report(receipt, as_json)


def _parsed(text: str) -> Any:
    most = limits.CALLBACK_BYTES
    data = sys.stdin.buffer.read(most + 1) if text == "-" else text
    if len(data) > most:
        output.fail(f"--result: is over the limit of {most // limits.KB} KB", Exit.USAGE)
    try:
        return loads(data)
    except ValueError as error:
        output.fail(f"--result: {explain(error)}. Text needs quotes: '\"paid\"'", Exit.USAGE)
