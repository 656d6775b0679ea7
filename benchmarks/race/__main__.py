"""Races durable agent runtimes against a scripted model that answers at once.

A step is one model call and one 2 KB tool result. Each contender gets a fresh server in each
round, and each figure is the median of the rounds. Fails if Stepwell misses a target.
"""

import argparse
import json
import os
import signal
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path

from benchmarks.race import report, task
from benchmarks.race.lane import Plan
from benchmarks.race.task import Figures
from stepwell.testing import LocalServer
from tests.postgres import Postgres
from tests.released import source

WORKLOADS = ["latency", "load", "long", "prompts"]


@contextmanager
def model() -> Iterator[str]:
    command = [sys.executable, "-m", "benchmarks.race.mock"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout
            yield process.stdout.readline().strip()
        finally:
            process.kill()


@contextmanager
def backend(kind: task.Backend) -> Iterator[tuple[str, int]]:
    """Its address and process id. Both kinds keep their data on disk."""
    if kind == "postgres":
        with Postgres(durable=True) as postgres:
            yield postgres.new_database(), postgres.pid
        return
    with tempfile.TemporaryDirectory() as home, LocalServer(database=Path(home, "db")) as temporal:
        assert temporal.process
        yield temporal.address, temporal.process.pid


def environment(model_url: str) -> dict[str, str]:
    """Points every SDK at the scripted model, with hosted tracing off."""
    return {
        "PATH": os.environ["PATH"],
        "OPENAI_BASE_URL": model_url,
        "OPENAI_API_KEY": "unused",
        "OPENAI_AGENTS_DISABLE_TRACING": "1",
        "LANGSMITH_TRACING": "false",
        "LANGSMITH_ENDPOINT": model_url,
        "LOGFIRE_SEND_TO_LOGFIRE": "false",
        "PYDANTIC_AI_NO_BANNER": "1",
        "DO_NOT_TRACK": "1",
    }


def race(name: str, model_url: str, options: argparse.Namespace) -> Figures:
    with backend(task.CONTENDERS[name]) as (address, pid), tempfile.TemporaryDirectory() as folder:
        # `python -m` imports from the current folder first.
        if name in report.RELEASE and not source.extract(folder):
            sys.exit(f"{name} needs git's whole history. Name the other contenders with -c.")
        variables = environment(model_url) | {"PYTHONPATH": str(Path(__file__).parents[2])}
        sizes = options.repeats, options.runs, options.at_once, options.long_steps
        plan = Plan(name, address, pid, model_url, options.workloads, *sizes)
        command = [sys.executable, "-m", "benchmarks.race.lane", json.dumps(asdict(plan))]
        lane = subprocess.run(
            command, cwd=folder, env=variables, stdout=subprocess.PIPE, timeout=options.cap
        )
    if lane.returncode:
        sys.exit(f"{name} did not finish.")
    lines = [line for line in lane.stdout.splitlines() if line.startswith(b"FIGURES ")]
    return dict(json.loads(lines[0].removeprefix(b"FIGURES ")))


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="make race ARGS=", description=__doc__)
    add, names = parser.add_argument, list(task.CONTENDERS)
    add("-c", "--contenders", nargs="+", choices=names, default=names)
    add("-w", "--workloads", nargs="+", choices=WORKLOADS, default=WORKLOADS)
    add("--rounds", type=int, default=3)
    add("--repeats", type=int, default=5, help="10-step runs, one at a time, for latency")
    add("--runs", type=int, default=60, help="10-step runs for load")
    add("--at-once", type=int, default=20, help="how many of those run together")
    add("--long-steps", type=int, default=100)
    add("--cap", type=float, default=600, help="seconds for a contender's round")
    return parser.parse_args()


def main() -> int:
    options = parse()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Stop the servers on the way out.
    rounds: dict[str, list[Figures]] = {name: [] for name in options.contenders}
    with model() as url:
        for _ in range(options.rounds):
            for name, done in rounds.items():
                done.append(race(name, url, options))
                print(name, {k: round(v, 1) for k, v in done[-1].items()}, file=sys.stderr)
    results = {
        name: {key: statistics.median(each[key] for each in done) for key in done[0]}
        for name, done in rounds.items()
    }
    print(report.table(results), end="\n\n")
    verdicts = list(report.against_targets(results))
    for line, _ in verdicts:
        print(line)
    return not all(met for _, met in verdicts)


if __name__ == "__main__":
    sys.exit(main())
