"""Serves the console inside a running event loop."""

import asyncio
import os
import socket
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import replace

import uvicorn

from stepwell.client import Client, StepwellError
from stepwell.console.app import create_app
from stepwell.console.settings import Settings

DRAIN_SECONDS = 5


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Signals are for whoever owns the process."""
        yield


@asynccontextmanager
async def serving(client: Client, settings: Settings) -> AsyncIterator[Settings]:
    """Serve the console, and yield the settings in force: port 0 has become a free port."""
    with _listen(settings) as listener:
        settings = replace(settings, port=listener.getsockname()[1])
        app = create_app(client, settings)
        config = uvicorn.Config(
            app,
            log_config=None,
            log_level="warning",
            access_log=False,  # It would hold the codes of sign-in links.
            server_header=False,
            lifespan="off",
            ws="none",
            timeout_graceful_shutdown=DRAIN_SECONDS,
        )
        server = _Server(config)
        task = asyncio.create_task(server.serve([listener]))
        try:
            yield settings
        finally:
            app.state.closing.set()
            while not (server.started or task.done()):
                await asyncio.sleep(0.01)
            server.should_exit = True
            await task


def _listen(settings: Settings) -> socket.socket:
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        listener = socket.create_server((settings.host, settings.port), family=family)
        # Else a response's body can wait 40 ms for its headers to be acknowledged.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return listener
    except OSError as error:
        why = os.strerror(error.errno) if error.errno and error.errno > 0 else "no such host"
        raise StepwellError(
            f"The console cannot listen on {settings.host}:{settings.port}: {why}. "
            "Choose another with STEPWELL_CONSOLE_HOST or STEPWELL_CONSOLE_PORT."
        ) from None
