"""Starts, calls and kills the process that hosts a contender."""

import asyncio
import json
import sys
from asyncio.subprocess import PIPE, Process
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import aiohttp

from benchmarks.compare.task import Decision, Settings, Ticket

ROOT = Path(__file__).parents[2]


class CallFailed(Exception):
    """The contender raised. Its log has the traceback."""


@dataclass
class Worker:
    contender: str
    settings: Settings
    environment: dict[str, str]
    log: Path
    process: Process | None = None
    url: str = ""

    async def start(self) -> None:
        command = [
            "-m",
            "benchmarks.compare.host",
            self.contender,
            json.dumps(asdict(self.settings)),
        ]
        with self.log.open("a") as log:
            self.process = await asyncio.create_subprocess_exec(
                sys.executable,
                *command,
                env=self.environment,
                cwd=ROOT,
                stdin=PIPE,
                stdout=PIPE,
                stderr=log,
            )
        assert self.process.stdout
        self.url = (await self.process.stdout.readline()).decode().strip()
        if not self.url.startswith("http://127.0.0.1:"):
            raise RuntimeError(f"{self.contender} did not start:\n{self.log.read_text()}")

    async def kill(self) -> None:
        """With SIGKILL."""
        if self.process:
            with suppress(ProcessLookupError):
                self.process.kill()
            await self.process.wait()

    async def call(self, method: str, *arguments: Ticket | Decision) -> Any:
        body, unlimited = [asdict(each) for each in arguments], aiohttp.ClientTimeout()
        url = f"{self.url}/{method}"
        async with aiohttp.request("POST", url, json=body, timeout=unlimited) as response:
            if not response.ok:
                raise CallFailed(method)
            return await response.json()
