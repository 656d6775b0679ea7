"""`fork`, `export` and `eval`: try a fix on a past run, and keep the run as a test."""

import asyncio
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

import typer

from stepwell.agents.agent import Agent
from stepwell.cli import agent_loader, output, progress, runs
from stepwell.cli.command import AsJson, RunId, TaskQueue, command, connected
from stepwell.cli.output import Exit
from stepwell.client import cases
from stepwell.schemas.cases import Case

LiveReads = Annotated[
    bool, typer.Option("--live-reads", help="Run the reads that were not recorded.")
]


@dataclass
class Tally:
    """The trials of one case."""

    case: str
    passed: int = 0
    cost: float | None = None
    problems: list[str] = field(default_factory=list)

    def count(self, problems: list[str], cost: float | None) -> None:
        self.passed += not problems
        self.problems = list(dict.fromkeys([*self.problems, *problems]))
        if cost is not None:
            self.cost = (self.cost or 0) + cost


@dataclass
class Report:
    """What `eval --json` prints."""

    k: int
    pass_rate: float
    pass_k: float
    cost: float | None
    cases: list[Tally]


def register(app: typer.Typer) -> None:
    app.command()(command(fork))
    app.command()(command(export))
    app.command("eval")(command(evaluate))


async def fork(
    run_id: RunId,
    from_step: Annotated[int, typer.Option(min=1, metavar="N", help="The first to redo.")] = 1,
    model: Annotated[str | None, typer.Option(help="Another model on the same server.")] = None,
    live_reads: LiveReads = False,
    task_queue: TaskQueue = None,
    as_json: AsJson = False,
) -> Exit:
    """Redo a run from one step, with today's prompt and policy. No write runs."""
    async with connected(task_queue) as client:
        await progress.require_worker(client)
        started = await client.fork(run_id, from_step=from_step, model=model, live_reads=live_reads)
        output.note(f"Run {started.id}, a fork of {run_id}. Its writes are simulated.", "bold")
        return await runs.follow(client, started, wait=True, as_json=as_json)


async def export(
    run_id: RunId,
    to: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Default: stdout.")
    ] = None,
    name: Annotated[str | None, typer.Option(help="Default: the file's, or the run's id.")] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace the file.")] = False,
) -> None:
    """Write an ended run as a case, masked, for `stepwell eval` and pytest."""
    if to and to.exists() and not force:
        output.fail(f"{to} exists, and may hold expectations of yours. --force replaces it.")
    async with connected() as client:
        case = cases.case_of(await client.run(run_id).trace(), name or (to.stem if to else None))
    if to is None:
        output.print_json(case.model_dump(mode="json", exclude_none=True))
        return
    to.parent.mkdir(parents=True, exist_ok=True)
    to.write_text(cases.dumped(case), encoding="utf-8")
    output.note(f"Wrote {to}. It expects what the run did: edit `expect` to say what it should do.")


async def evaluate(
    paths: Annotated[list[Path], typer.Argument(metavar="CASE...", help="Files or folders.")],
    agents: Annotated[list[str], typer.Option("--agent", metavar="MODULE:VARIABLE")],
    repeats: Annotated[int, typer.Option("-k", min=1, max=1000, help="Trials a case.")] = 1,
    live: Annotated[bool, typer.Option("--live", help="Ask the agent's own model.")] = False,
    live_reads: LiveReads = False,
    min_pass_rate: Annotated[float, typer.Option(min=0, max=1, help="Below it, exit 1.")] = 1,
    as_json: AsJson = False,
) -> Exit:
    """Run cases against the agents as they are now, on a server of their own. No write runs."""
    from stepwell.testing.evals import try_case
    from stepwell.worker.local_server import LocalServer

    loaded, given = _cases_at(paths), agent_loader.agents_at(agents)
    todo, tallies = _with_agents(loaded, given), list[Tally]()
    output.note(f"{len(todo)} x {repeats} trials, on the {'live' if live else 'recorded'} model.")
    async with AsyncExitStack() as stack:
        stack.callback((server := LocalServer()).stop)
        await asyncio.to_thread(server.start)
        for case, agent in todo:
            tally = Tally(case.name)
            for n in range(1, repeats + 1):
                trial = await try_case(
                    agent, case, live=live, live_reads=live_reads, others=given, server=server
                )
                tally.count(trial.problems, trial.trace.usage.cost if live else 0)
                place = f"[{len(tallies) * repeats + n}/{len(todo) * repeats}] {case.name}"
                verdict = "\n  ".join(["FAILED", *trial.problems]) if trial.problems else "passed"
                output.note(f"{place}: {verdict}", "red" if trial.problems else "")
            tallies.append(tally)
    report = _report(tallies, repeats)
    output.print_json(report) if as_json else _show(report)
    return Exit.OK if report.pass_rate >= min_pass_rate else Exit.ERROR


def _cases_at(paths: list[Path]) -> list[Case]:
    files = [file for p in paths for file in (sorted(p.rglob("*.json")) if p.is_dir() else [p])]
    if not files:
        raise ValueError("There are no cases there. `stepwell export RUN -o FILE` makes one.")
    return [cases.load(file) for file in files]


def _with_agents(loaded: list[Case], agents: list[Agent]) -> list[tuple[Case, Agent]]:
    by_name = {agent.name: agent for agent in agents}
    for case in loaded:
        if case.agent not in by_name:
            given = ", ".join(by_name)
            raise ValueError(f"Case {case.name} is for agent {case.agent}; --agent gives {given}.")
    return [(case, by_name[case.agent]) for case in loaded]


def _report(tallies: list[Tally], repeats: int) -> Report:
    costs = [each.cost for each in tallies if each.cost is not None]
    return Report(
        k=repeats,
        pass_rate=sum(each.passed for each in tallies) / (len(tallies) * repeats),
        pass_k=sum(each.passed == repeats for each in tallies) / len(tallies),
        cost=sum(costs) if len(costs) == len(tallies) else None,
        cases=tallies,
    )


def _show(report: Report) -> None:
    def money(cost: float | None) -> str:
        return "not known" if cost is None else f"${cost:.4f}"

    rows = [(each.case, f"{each.passed}/{report.k}", money(each.cost)) for each in report.cases]
    output.table(["case", "passed", "cost"], rows)
    rates = f"Pass rate {report.pass_rate:.0%}, pass^{report.k} {report.pass_k:.0%}"
    output.say(f"{rates}, cost {money(report.cost)}")
