"""A Temporal development server on loopback, for `stepwell dev`, the demo and tests."""

import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Self

from stepwell.client.errors import StepwellError
from stepwell.worker import temporal_cli

HOST = "127.0.0.1"
START_SECONDS = 90

_TUNING = (
    # Together these three take a step from about 215 ms to about 50.
    "--sqlite-pragma=journal_mode=wal",
    "--dynamic-config-value=history.transferProcessorMaxPollRPS=1000",
    "--dynamic-config-value=system.enableActivityEagerExecution=true",
    # Otherwise each execution of a run lasts at least a second, and timers fire up to one late.
    '--dynamic-config-value=history.workflowIdReuseMinimalInterval="0s"',
    '--dynamic-config-value=history.timerProcessorMaxTimeShift="100ms"',
)

# Its stdin closes when the process that started the server ends, even by SIGKILL.
_KEEPER = "import os, signal, sys; sys.stdin.read(); os.kill(int(sys.argv[1]), signal.SIGTERM)"


class LocalServer:
    """Runs for as long as its `with` block lasts, and never outlives this process.

    Args:
        database: A file that keeps the runs across restarts. Without one they live in memory.
        port: A free one, if not given.
        ui_port: Serve the Web UI there; 0 picks a free port.
    """

    def __init__(
        self, *, database: Path | None = None, port: int | None = None, ui_port: int | None = None
    ) -> None:
        self._database = database
        self.port = port or free_port()
        self.ui_port = free_port() if ui_port == 0 else ui_port
        self.process: subprocess.Popen[bytes] | None = None
        self._keeper: subprocess.Popen[bytes] | None = None

    @property
    def alive(self) -> bool:
        return self.process is not None and self.process.poll() is None

    @property
    def address(self) -> str:
        return f"{HOST}:{self.port}"

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def start(self) -> None:
        self.stop()
        if self.port == self.ui_port:
            raise StepwellError("The server and its Web UI need a port each.")
        for port in filter(None, (self.port, self.ui_port)):
            if _listening(port):
                raise StepwellError(f"Port {port} is in use. Stop what holds it, or pick another.")
        binary = str(temporal_cli.find())
        with tempfile.TemporaryFile() as output:
            # In a session of its own, Ctrl-C does not take it down before the worker has drained.
            self.process = subprocess.Popen(
                [binary, "server", "start-dev", *self._flags()],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
            try:
                self._keeper = subprocess.Popen(
                    [sys.executable, "-I", "-S", "-c", _KEEPER, str(self.process.pid)],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    start_new_session=True,
                )
                if not self._comes_up(binary, self.process):
                    output.seek(0)
                    said = output.read().decode(errors="replace")[-1000:]
                    raise StepwellError(f"The Temporal server did not start. It said:\n{said}")
            except BaseException:
                self.stop()
                raise

    def stop(self) -> None:
        if process := self.process:
            process.terminate()
            try:
                process.wait(10)
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()
            self.process = None
        if keeper := self._keeper:
            self._keeper = None
            keeper.kill()
            keeper.communicate()

    def _flags(self) -> list[str]:
        flags = [f"--ip={HOST}", f"--port={self.port}", "--log-level=error", *_TUNING]
        flags.append(f"--ui-port={self.ui_port}" if self.ui_port else "--headless")
        if self._database is None:
            return [flag for flag in flags if not flag.startswith("--sqlite")]
        self._database.parent.mkdir(parents=True, exist_ok=True)
        return [*flags, f"--db-filename={self._database}"]

    def _comes_up(self, binary: str, process: subprocess.Popen[bytes]) -> bool:
        probe = [binary, "operator", "namespace", "describe", "--namespace=default"]
        probe += [f"--address={self.address}", "--disable-config-env", "--disable-config-file"]
        deadline = time.monotonic() + START_SECONDS
        while process.poll() is None and time.monotonic() < deadline:
            if _listening(self.port) and not subprocess.run(probe, capture_output=True).returncode:
                return True
            time.sleep(0.05)
        return False


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind((HOST, 0))
        port: int = probe.getsockname()[1]
        return port


def _listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0
