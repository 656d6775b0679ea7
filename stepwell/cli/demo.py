"""`demo`: one scenario, from the user's words to the trace, on a server of its own."""

import asyncio
import os
import signal
from collections.abc import AsyncIterator, Callable
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from stepwell.cli import output, reports, terminal_input
from stepwell.cli.command import on_signals, reported
from stepwell.cli.output import Exit
from stepwell.cli.progress import LiveProgress
from stepwell.client import Client, Run
from stepwell.client.unsent_decision import UnsentDecision
from stepwell.schemas.reviews import PendingReview
from stepwell.schemas.waits import Wait

if TYPE_CHECKING:
    from stepwell.examples import Scenario
    from stepwell.worker.local_server import LocalServer

UNDECIDED = (
    "The run needs a person and got no decision, so the demo stops here. Run it in a terminal, "
    "or approve in advance: `stepwell demo --yes`, or `make demo ARGS=--yes`."
)
NOBODY = UnsentDecision("reject", comment="Nobody is here to answer.")


class _DemoProgress(LiveProgress):
    def _explain(self, wait: Wait) -> None:
        """The usual advice is untrue here: the server is the demo's own, and ends with it."""


def register(app: typer.Typer) -> None:
    app.command()(demo)


def demo(
    name: Annotated[
        str, typer.Argument(metavar="[refund|weather|sales|payment|fulfilment]")
    ] = "refund",
    yes: Annotated[
        bool, typer.Option("--yes", "-y", help="Do not ask: approve, or do as --path says.")
    ] = False,
    lang: Annotated[Literal["en", "zh"], typer.Option(help="The user's language.")] = "en",
    path: Annotated[
        str | None, typer.Option(metavar="NAME", help="Another way for the scenario to go.")
    ] = None,
) -> None:
    """Run an example on a throwaway server, and print its trace."""
    from stepwell.examples import DEMOS
    from stepwell.worker.local_server import LocalServer

    if (scenario := DEMOS.get(name)) is None:
        output.fail(f"There is no scenario {name}. Pick from: {', '.join(DEMOS)}.", Exit.USAGE)
    if (path := path or scenario.paths[0]) not in scenario.paths:
        output.fail(
            f"{name} has no path {path}. Pick from: {', '.join(scenario.paths)}.", Exit.USAGE
        )
    output.log_to_stderr()
    if model := os.environ.get("STEPWELL_MODEL"):
        output.note(f"The model is {model}, from STEPWELL_MODEL.", "dim")
    else:
        output.note("The model is scripted. Set STEPWELL_MODEL to use a real one.", "dim")
    if scenario.caveat:
        output.note(scenario.caveat, "yellow")
    with reported(), LocalServer() as server:
        play = _play(server, scenario, path, lang, scripted=not model, yes=yes)
        raise typer.Exit(asyncio.run(play))


async def _play(
    server: "LocalServer", scenario: "Scenario", path: str, lang: str, *, scripted: bool, yes: bool
) -> Exit:
    from stepwell.examples.scripts import crash
    from stepwell.testing import serve

    if task := asyncio.current_task():
        on_signals(task.cancel, signal.SIGTERM)
    way, model = scenario.way(path), scenario.model(path) if scripted else None
    with scenario.open(path) as db:
        deps = scenario.deps(db)
        if way.kills_worker:
            serving = crash.serve(scenario, db, model, server, _announce)
        else:
            serving = serve(scenario.agent, model=model, server=server, deps=deps)
        async with (
            serving as client,
            scenario.outside_world(client, deps, lambda news: output.note(news, "dim")),
        ):
            unattended = scenario.decision(path) if yes else None
            meanwhile = partial(scenario.change_during_review, db, path)
            runs: list[Run] = []
            async for run in _start_each_turn(client, scenario, path, lang):
                runs.append(run)
                if not await _turn(client, run, scenario, unattended, meanwhile):
                    break
            traces = [await run.trace() for run in runs]
        interrupted = [t for t in traces if way.kills_worker and t.result and t.result.actions]
        for trace in interrupted or traces:
            output.say(f"\nThe trace of run {trace.run_id}", "bold underline")
            reports.trace(trace, hints=False)
        output.say("\nNow in the database", "bold underline")
        for effect in scenario.effects(db) or ["Nothing new."]:
            output.say(output.text("  ", effect))
    if (result := traces[-1].result) is None:
        output.note(f"\n{UNDECIDED}", "yellow")
        return Exit.WAITING
    # Some paths are meant to end blocked. A model that cannot be reached is never the point.
    return Exit.STOPPED if result.stop.reason == "model_unavailable" else Exit.OK


def _announce(news: str) -> None:
    output.note(news, "bold magenta")


async def _start_each_turn(
    client: Client, scenario: "Scenario", path: str, lang: str
) -> AsyncIterator[Run]:
    async def start(words: str, **options: Any) -> Run:
        output.note(output.text((f"{scenario.user.id}> ", "bold"), words))
        return await client.start(scenario.agent.name, words, user=scenario.user, **options)

    after = None
    for n, words in enumerate(scenario.turns(path, lang), 1):
        attachments = scenario.attachments(n, path)
        run = await start(
            words, run_id=f"{scenario.name}-{n}", after=after, attachments=attachments
        )
        yield run
        after = run.id
    if (again := scenario.way(path).second_ticket.get(lang)) and (await run.result()).actions:
        _announce("A second ticket for the same order. Its run knows nothing of the first.")
        yield await start(again, run_id=f"{scenario.name}-second-ticket")


async def _turn(
    client: Client,
    run: Run,
    scenario: "Scenario",
    unattended: UnsentDecision | None,
    meanwhile: Callable[[], bool],
) -> bool:
    """False if a review was left undecided."""
    follower = _DemoProgress(client, run)
    while (status := await follower.until_pause()).status == "waiting":
        review = status.pending_reviews[0]
        reports.review(review, output.err)
        output.note()
        if meanwhile():
            output.note("While this review waits, the shop changes the order.", "dim")
        if not await _decide(run, review, scenario, unattended):
            return False
    if answer := reports.answer_of(await run.result()):
        output.note(f"\n{scenario.agent.name}> {answer}\n", "bold")
    return True


async def _decide(
    run: Run, review: PendingReview, scenario: "Scenario", unattended: UnsentDecision | None
) -> bool:
    own = all(rule.by == "user" for rule in review.rules)
    reviewer = scenario.user if own else scenario.reviewer
    if unattended and review.kind == "action":
        output.note(f"--yes: {reviewer.id} decides to {unattended.kind}.", "dim")
        receipt = await unattended.send(run, review.id, reviewer)
        if not receipt.applied:
            output.note(f"Not applied: {receipt.reason}", "red")
        return receipt.applied
    if not terminal_input.has_terminal():
        nobody_to_ask = bool(unattended) and review.kind == "question"
        return nobody_to_ask and (await NOBODY.send(run, review.id, reviewer)).applied
    terminal_input.discard_typeahead()
    try:
        await terminal_input.decide(run, review, reviewer)
    except EOFError:
        return False
    return True
