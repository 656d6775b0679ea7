"""What the terminal shows of a model that fails."""

import asyncio
import threading

from stepwell import Model
from stepwell.cli import progress
from stepwell.testing import fail
from tests.cli.conftest import until_stderr_shows
from tests.helpers import agent


async def test_the_cause_shows_at_the_first_failure(cli, served, monkeypatch):
    monkeypatch.setattr(progress, "LOOK_SECONDS", 0.05)
    cause_shown, wait_shown = threading.Event(), threading.Event()
    script = [
        fail(503, "First."),
        lambda _: cause_shown.wait(60) and fail(503, "Second."),
        lambda _: wait_shown.wait(60) and "Done.",
    ]
    async with served(agent(model=Model(retry_for=60)), model=script):
        running = asyncio.create_task(cli("run", "a", "Go.", "--user", "u1"))
        await until_stderr_shows("Trying again.")
        cause_shown.set()
        await until_stderr_shows("The run waits for the model")
        wait_shown.set()
        ran = await running
    assert ran.exit_code == 0, ran.output
    assert ran.output.count("Trying again. Model scripted: The server answered 503: First.") == 1
    assert "Second." in ran.output and "The run waits for the model" in ran.output
