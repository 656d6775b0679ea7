"""`approve`, `reject`, `edit` and `respond`: send a reviewer's decision to a run."""

from typing import Annotated

import typer

from stepwell.cli import output
from stepwell.cli.command import AsJson, RunId, command, connected
from stepwell.cli.output import Exit
from stepwell.cli.request_options import Attach, files_at
from stepwell.schemas.base import explain, loads
from stepwell.schemas.request import User
from stepwell.schemas.reviews import Receipt

ReviewId = Annotated[
    str, typer.Argument(metavar="REVIEW", help="The review's id, from `stepwell status RUN`.")
]
Reviewer = Annotated[str, typer.Option("--reviewer", metavar="ID", help="Who decides.")]
Roles = Annotated[
    list[str] | None,
    typer.Option("--role", metavar="ROLE", help="A role of the reviewer. Repeatable."),
]
Tenant = Annotated[str | None, typer.Option(metavar="NAME", help="The reviewer's tenant.")]
Comment = Annotated[str | None, typer.Option(help="Kept in the trace.")]
DecisionId = Annotated[
    str | None, typer.Option(metavar="ID", help="A decision sent twice with one id counts once.")
]

EXIT_CODES = "Exits with 0 if the decision applied, 3 if not, and 4 if it is queued for a worker."


def register(app: typer.Typer) -> None:
    for function in (approve, reject, edit, respond):
        app.command(epilog=EXIT_CODES)(command(function))


def report(receipt: Receipt, as_json: bool) -> Exit:
    if receipt.queued:
        code, style = Exit.QUEUED, "yellow"
        said = (
            "Queued: no worker has judged it yet. Once one has, `stepwell trace` shows the outcome."
        )
    elif receipt.applied:
        code, style, said = Exit.OK, "green", f"Applied: {receipt.reason}"
    else:
        code, style, said = Exit.REFUSED, "red", f"Not applied: {receipt.reason}"
    if as_json:
        output.print_json(receipt)
    else:
        output.say(said, style)
    return code


def reviewer_of(reviewer: str, roles: list[str] | None, tenant: str | None) -> User:
    try:
        return User(id=reviewer, roles=roles or [], tenant=tenant)
    except ValueError as error:
        raise ValueError(f"The reviewer is malformed: {explain(error)}") from None


async def approve(
    run_id: RunId,
    review_id: ReviewId,
    reviewer: Reviewer,
    roles: Roles = None,
    tenant: Tenant = None,
    comment: Comment = None,
    decision_id: DecisionId = None,
    as_json: AsJson = False,
) -> Exit:
    """Approve what a review shows."""
    async with connected() as client:
        receipt = await client.run(run_id).approve(
            review_id,
            reviewer=reviewer_of(reviewer, roles, tenant),
            comment=comment,
            decision_id=decision_id,
        )
    return report(receipt, as_json)


async def reject(
    run_id: RunId,
    review_id: ReviewId,
    reviewer: Reviewer,
    roles: Roles = None,
    tenant: Tenant = None,
    comment: Comment = None,
    stop: Annotated[bool, typer.Option("--stop", help="Also end the run.")] = False,
    decision_id: DecisionId = None,
    as_json: AsJson = False,
) -> Exit:
    """Reject what a review shows. The model is given the comment."""
    async with connected() as client:
        receipt = await client.run(run_id).reject(
            review_id,
            reviewer=reviewer_of(reviewer, roles, tenant),
            comment=comment,
            stop=stop,
            decision_id=decision_id,
        )
    return report(receipt, as_json)


async def edit(
    run_id: RunId,
    review_id: ReviewId,
    reviewer: Reviewer,
    arguments: Annotated[
        str, typer.Option(metavar="JSON", help="All the arguments, as they should run.")
    ],
    roles: Roles = None,
    tenant: Tenant = None,
    comment: Comment = None,
    decision_id: DecisionId = None,
    as_json: AsJson = False,
) -> Exit:
    """Replace a call's arguments, and approve the new ones."""
    try:
        parsed = loads(arguments)
    except ValueError as error:
        output.fail(f"--arguments: {explain(error)}", Exit.USAGE)
    if not isinstance(parsed, dict):
        output.fail('--arguments: give a JSON object, such as {"amount": "10.00"}', Exit.USAGE)
    async with connected() as client:
        receipt = await client.run(run_id).edit(
            review_id,
            reviewer=reviewer_of(reviewer, roles, tenant),
            arguments=parsed,
            comment=comment,
            decision_id=decision_id,
        )
    return report(receipt, as_json)


async def respond(
    run_id: RunId,
    review_id: ReviewId,
    reviewer: Reviewer,
    roles: Roles = None,
    tenant: Tenant = None,
    message: Annotated[str | None, typer.Option(help="What the model is told.")] = None,
    happened: Annotated[
        bool | None,
        typer.Option(
            "--happened/--not-happened",
            help="Whether a write in doubt happened, or one that stands was reversed by hand.",
        ),
    ] = None,
    attach: Attach = None,
    comment: Comment = None,
    decision_id: DecisionId = None,
    as_json: AsJson = False,
) -> Exit:
    """Answer a question, or settle a write's outcome.

    Given for a call that waits for approval, the message stands in for the tool's result.
    """
    if not (message or attach) and happened is None:
        output.fail("Give --message, or --happened or --not-happened.", Exit.USAGE)
    async with connected() as client:
        receipt = await client.run(run_id).respond(
            review_id,
            reviewer=reviewer_of(reviewer, roles, tenant),
            message=message,
            happened=happened,
            attachments=files_at(attach),
            comment=comment,
            decision_id=decision_id,
        )
    return report(receipt, as_json)
