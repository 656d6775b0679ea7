import asyncio
import os
import pty
import subprocess
import sys
from contextlib import asynccontextmanager, suppress

import psutil
import pytest
from typer.testing import CliRunner

from stepwell.cli import build, progress
from tests.helpers import eventually


@pytest.fixture
def cli():
    """Runs a command in this process, which saves the time of importing."""

    async def invoke(*arguments, input=None):
        return await asyncio.to_thread(
            CliRunner().invoke, build(), arguments, input=input, catch_exceptions=False
        )

    return invoke


@pytest.fixture
def served(serve, temporal_server, monkeypatch):
    """`serve`, with the settings that point commands at it."""
    monkeypatch.setenv("TEMPORAL_ADDRESS", temporal_server.address)

    @asynccontextmanager
    async def served(*agents, **options):
        async with serve(*agents, **options) as client:
            monkeypatch.setenv("STEPWELL_TASK_QUEUE", client.task_queue)
            with monkeypatch.context() as patch:
                # A busy server may be slow to list the new worker.
                patch.setattr(progress, "STARTING_SECONDS", 60)
                yield client

    return served


async def until_stderr_shows(text):
    """While a command runs through `cli`."""
    await eventually(lambda: text.encode() in getattr(sys.stderr.buffer, "getvalue", bytes)())


class Process:
    """The real command. Its stdin is a terminal, or else a pipe that stays open."""

    def __init__(self, arguments, log, terminal):
        self._log, self._seen = log, 0
        self._keys, stdin = pty.openpty() if terminal else os.pipe()[::-1]
        with log.open("wb") as file:
            self.popen = subprocess.Popen(
                [sys.executable, "-P", "-m", "stepwell", *arguments],
                stdin=stdin,
                stdout=file,
                stderr=file,
                cwd=log.parent,
            )
        os.close(stdin)

    @property
    def output(self):
        return self._log.read_text(errors="replace")

    def type(self, keys):
        os.write(self._keys, keys.encode())

    async def shows(self, text):
        """Waits for the text, after whatever was waited for last."""
        with suppress(TimeoutError):
            await eventually(
                lambda: self.popen.poll() is not None or text in self.output[self._seen :], 120
            )
        assert text in self.output[self._seen :], self.output
        self._seen = self.output.index(text, self._seen) + len(text)

    async def exit_code(self):
        await eventually(lambda: self.popen.poll() is not None, 120)
        assert "Traceback" not in self.output, self.output
        return self.popen.returncode

    def children(self):
        return psutil.Process(self.popen.pid).children(recursive=True)

    def close(self):
        self.popen.kill()
        self.popen.wait()
        os.close(self._keys)


@pytest.fixture
def spawn(tmp_path):
    processes = []

    def spawn(*arguments, terminal=False):
        processes.append(Process(arguments, tmp_path / f"{len(processes)}.log", terminal))
        return processes[-1]

    yield spawn
    for process in processes:
        process.close()


def gone(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True
