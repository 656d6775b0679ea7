"""Puts one refund agent on five durable runtimes through the same faults, with a scripted model.

Prints how many refunds each ledger holds, and each agent's lines of code. Fails if a case showed
nothing, if an agent fails with no fault, or if the guarded Stepwell agent fails any case.
"""

import argparse
import asyncio
import signal
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from benchmarks.compare import loopback, report, trial
from benchmarks.compare.cases import CASES, Case
from benchmarks.compare.judge import Outcome, judge
from benchmarks.compare.task import CONTENDERS, Settings
from benchmarks.compare.worker import Worker
from benchmarks.compare.world import World
from benchmarks.race.__main__ import backend, environment
from tests.postgres import Postgres

VARIANTS = {
    "basic": "Basic: approval, retries and an idempotency key, as each runtime's docs advise",
    "guarded": "Guarded: with what a user adds for these faults",
}
STARTING_AT_ONCE = 3
Entry = tuple[str, str]
"""A variant and a contender."""
Results = dict[Entry, dict[Case, Outcome]]


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="make compare ARGS=", description=__doc__)
    add, faults = parser.add_argument, [case.name for case in CASES]
    add("-c", "--contenders", nargs="+", choices=list(CONTENDERS), default=list(CONTENDERS))
    add("-f", "--faults", nargs="+", choices=faults, default=faults)
    add("-v", "--variants", nargs="+", choices=list(VARIANTS), default=list(VARIANTS))
    add("--outage", type=float, default=120, help="seconds for which the model or gateway is down")
    add("--cap", type=float, default=400, help="seconds that a case may take, besides the outage")
    add("--logs", type=Path, help="a folder to keep the workers' logs in")
    return parser.parse_args()


async def compare(
    entries: dict[Entry, Settings], logs: Path, options: argparse.Namespace
) -> Results:
    cases = [case for case in CASES if case.name in options.faults]
    world, starting = World(options.outage), asyncio.Semaphore(STARTING_AT_ONCE)

    async def one(variant: str, name: str, url: str) -> dict[Case, Outcome]:
        settings = entries[variant, name]
        variables = environment(f"{url}/v1") | {
            "COMPARE_SHOP": url,
            "COMPARE_GUARDED": str(int(variant == "guarded")),
            "DATABASE_URL": settings.database,
            "TEMPORAL_DEBUG": "1",  # Or a busy machine is taken for a deadlocked workflow.
        }
        worker = Worker(name, settings, variables, logs / f"{settings.queue}.log")
        outcomes = await trial.run(cases, worker, world, starting, options.cap)
        print(f"{CONTENDERS[name]}, {variant}: done", file=sys.stderr)
        return outcomes

    async with loopback.serve(world.routes()) as url, asyncio.TaskGroup() as group:
        tasks = {entry: group.create_task(one(*entry, url)) for entry in entries}
    return {entry: task.result() for entry, task in tasks.items()}


def create_schema(database: str) -> None:
    """Stepwell's operator does this once. The peers on PostgreSQL make their tables as they start."""
    command = [sys.executable, "-m", "stepwell", "db", "upgrade"]
    variables = {"STEPWELL_DATABASE_URL": database}
    subprocess.run(command, env=variables, stdout=subprocess.DEVNULL, check=True)


def failed(results: Results) -> bool:
    for entry, outcomes in results.items():
        for case, outcome in outcomes.items():
            must_pass = case.fault == "none" or entry == ("guarded", "stepwell")
            grade = judge(case, outcome).grade
            if grade == "VOID" or (must_pass and grade == "FAIL"):
                return True
    return False


def main() -> int:
    options = parse()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Stop the servers on the way out.
    with ExitStack() as stack:
        logs = options.logs or Path(stack.enter_context(tempfile.TemporaryDirectory()))
        logs.mkdir(parents=True, exist_ok=True)
        temporal, _ = stack.enter_context(backend("temporal"))
        entries = {}
        for name in dict.fromkeys(options.contenders):
            postgres = stack.enter_context(Postgres())  # One would run out of connections.
            for variant in dict.fromkeys(options.variants):
                database = postgres.new_database()
                if name == "stepwell":
                    create_schema(database)
                entries[variant, name] = Settings(temporal, f"{name}-{variant}", database)
        results = asyncio.run(compare(entries, logs, options))
    print(f"Each cell has the refunds in the ledger. An outage lasts {options.outage:g} s.")
    for variant in options.variants:
        columns = {name: results[variant, name] for name in options.contenders}
        print(f"\n{VARIANTS[variant]}\n\n{report.table(columns, guarded=variant == 'guarded')}")
    return failed(results)


if __name__ == "__main__":
    sys.exit(main())
