import asyncio
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from stepwell.mcp import MCPServer
from stepwell.worker.local_server import free_port
from tests.helpers import eventually


class Shop:
    """The server process, on either transport. The worker starts the one on stdio."""

    def __init__(self, transport, folder):
        self.http, self.ledger, self.port = transport == "http", folder / "ledger", free_port()
        self.ledger.touch()
        self._command = [sys.executable, Path(__file__).with_name("shop_server.py"), self.ledger]
        self._process = None

    @property
    def writes(self):
        return [line.split() for line in self.ledger.read_text().splitlines()]

    def server(self, token=None, **options):
        if self.http:
            headers = token and {"Authorization": token}
            url = f"http://127.0.0.1:{self.port}/mcp"
            return MCPServer("shop", url=url, headers=headers, **options)
        return MCPServer("shop", command=self._command, env=token and {"TOKEN": token}, **options)

    async def restart(self):
        self.stop()
        if self.http:
            self._process = subprocess.Popen([*self._command, str(self.port)])
            await eventually(lambda: asyncio.to_thread(self._listening))

    def stop(self):
        if self._process:
            self._process.kill()
            self._process.wait()

    def _listening(self):
        assert self._process.poll() is None
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0


@pytest.fixture(params=["stdio", "http"])
async def shop(request, tmp_path):
    made = Shop(request.param, tmp_path)
    try:
        await made.restart()
        yield made
    finally:
        made.stop()
