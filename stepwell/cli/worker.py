"""`worker` and `dev`: serve agents, with `dev` also starting Temporal and the console."""

import asyncio
import logging
import os
import shlex
import signal
from contextlib import AsyncExitStack, ExitStack
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer
from temporalio import client as temporal_client

from stepwell.agents.agent import Agent
from stepwell.cli import agent_loader, console, env_files, output, progress
from stepwell.cli.command import TaskQueue, command, connected, on_signals, reported
from stepwell.client import Client, StepwellError
from stepwell.client.client import COMPRESSION
from stepwell.home import home
from stepwell.schemas.request import TASK_QUEUE

if TYPE_CHECKING:
    from stepwell.worker.local_server import LocalServer

log = logging.getLogger("stepwell")

DEFAULT_PORT = 7233


class Level(StrEnum):
    debug = "debug"
    info = "info"
    warning = "warning"
    error = "error"


Drain = Annotated[
    float, typer.Option(min=0, max=86_400, help="Seconds that calls in flight get at shutdown.")
]
LogLevel = Annotated[Level, typer.Option(help="For the log, which goes to stderr.")]


def register(app: typer.Typer) -> None:
    app.command()(dev)
    app.command()(command(worker))


async def worker(
    context: typer.Context,
    agents: Annotated[list[str], typer.Argument(metavar="MODULE:AGENT...")],
    task_queue: TaskQueue = None,
    drain: Drain = 30,
    log_level: LogLevel = Level.info,
    log_json: Annotated[bool, typer.Option("--log-json", help="Log lines of JSON.")] = False,
    health_port: Annotated[
        int | None, typer.Option(min=1, max=65_535, help="Serve /healthz and /readyz there.")
    ] = None,
    health_host: Annotated[str, typer.Option(help="The address for those.")] = "127.0.0.1",
) -> None:
    """Serve agents. SIGTERM or Ctrl-C lets the calls in flight finish first."""
    output.log_to_stderr(log_level, as_json=log_json)
    for file in env_files.unread(context, agents):
        log.info("%s is not read. To read it, add --env-file %s", file, file)
    served = agent_loader.agents_at(agents)
    async with connected(task_queue) as client, AsyncExitStack() as stack:
        await progress.pollers(client)  # Says clearly if the namespace or the key is wrong.
        serving = asyncio.Event()
        if health_port:
            from stepwell.worker.health import health_server

            health = health_server(client.temporal, serving.is_set, health_host, health_port)
            await stack.enter_async_context(health)
        await _serve(client, served, drain, [], serving=serving)


def dev(
    context: typer.Context,
    agents: Annotated[list[str] | None, typer.Argument(metavar="[MODULE:AGENT...]")] = None,
    port: Annotated[int, typer.Option(min=1, max=65_535, help="Temporal's.")] = DEFAULT_PORT,
    ui_port: Annotated[int, typer.Option(min=1, max=65_535, help="The Web UI's.")] = 8233,
    task_queue: TaskQueue = None,
    drain: Drain = 30,
    log_level: LogLevel = Level.info,
) -> None:
    """A local Temporal server, its Web UI, a worker and the console.

    With no agents named, it serves the examples. Data is kept under STEPWELL_HOME. It reads
    .env, here and beside the agents, unless --env-file is given.
    """
    from stepwell.worker.local_server import HOST, LocalServer

    output.log_to_stderr(log_level)
    with reported(), ExitStack() as stack:
        if found := env_files.unread(context, agents or []):
            env_files.load(found)
            again = shlex.join(word for file in found for word in ("--env-file", str(file)))
            output.note(
                f"Read {', '.join(map(str, found))}. If another command needs them, add {again}"
            )
        served, hints = (agent_loader.agents_at(agents), []) if agents else _examples(stack)
        server = LocalServer(database=home() / "temporal.db", port=port, ui_port=ui_port)
        stack.enter_context(server)
        notes = [f"Temporal  {server.address}", f"Web UI    http://{HOST}:{ui_port}"]
        notes.append(f"Data      {home()}")
        if port != DEFAULT_PORT:
            notes.append(f"In other terminals: export TEMPORAL_ADDRESS={server.address}")

        async def serve() -> None:
            temporal = await temporal_client.Client.connect(
                server.address, grpc_compression=COMPRESSION
            )
            async with Client(temporal, task_queue=task_queue) as client:
                if task_queue not in (None, TASK_QUEUE):
                    notes.append(f"In other terminals: export STEPWELL_TASK_QUEUE={task_queue}")
                async with console.dev_console(client, f"http://{HOST}:{ui_port}", notes):
                    await _serve(client, served, drain, notes + hints, server)

        asyncio.run(serve())


def _examples(stack: ExitStack) -> tuple[list[Agent], list[str]]:
    from stepwell.examples import SCENARIOS, scripted_model
    from stepwell.testing.harness import pointed_at

    agents, notes = [scenario.agent for scenario in SCENARIOS.values()], []
    if not os.environ.get("STEPWELL_MODEL"):
        url = stack.enter_context(scripted_model()).url
        agents = [pointed_at(agent, url) for agent in agents]
        notes.append("STEPWELL_MODEL is not set, so a scripted model plays the examples.")
    first = SCENARIOS["refund"]
    words = ["stepwell", "run", first.agent.name, first.turns(first.paths[0], "en")[0]]
    words += ["--user", first.user.id, *(f"--role={role}" for role in first.user.roles)]
    return agents, [*notes, f"Try: {shlex.join(words)}"]


async def _serve(
    client: Client,
    agents: list[Agent],
    drain: float,
    notes: list[str],
    server: "LocalServer | None" = None,
    serving: asyncio.Event | None = None,
) -> None:
    from stepwell.telemetry.providers import providers
    from stepwell.worker import Worker

    stop, serving = asyncio.Event(), serving or asyncio.Event()

    def on_signal() -> None:
        if stop.is_set():
            os._exit(output.Exit.INTERRUPTED)
        stop.set()

    async with providers(as_host=True), Worker(client, agents=agents, drain=drain):
        on_signals(on_signal, signal.SIGINT, signal.SIGTERM)
        for line in notes:
            output.note(line)
        names = ", ".join(agent.name for agent in agents)
        output.note(f"Serving {names} on the task queue {client.task_queue}.", "bold green")
        serving.set()
        while not stop.is_set():
            if server and not server.alive:
                raise StepwellError("The Temporal server has died. Run `stepwell dev` again.")
            await asyncio.sleep(0.1)
        serving.clear()
        output.note(f"Draining for up to {drain:g} s. A second signal stops at once.")
    output.note("Stopped.")
