"""Follows the tutorial: saves its files, types its commands, and looks for the output that it shows."""

import os
import re
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from stepwell.worker.local_server import free_port
from tests.helpers import eventually

PAGE = (Path(__file__).parent.parent / "docs/tutorial.md").read_text()
FILES = re.findall(r'^```python title="(.+?)"\n(.*?)^```', PAGE, re.DOTALL | re.MULTILINE)
STEPS = re.findall(r"^```sh\n(.+)\n```\n\n```text\n([^`]+)```", PAGE, re.MULTILINE)
KEEPS_RUNNING = ("stand_in.py", "stepwell dev")


def shows(output, expected):
    """Whether it has these lines, in order. `...` stands for anything."""
    lines = (re.escape(line).replace(r"\.\.\.", ".*") for line in expected.splitlines())
    return re.search(r"[\s\S]*?".join(lines), output)


@pytest.mark.server
@pytest.mark.timeout(400)
async def test_the_tutorial_can_be_followed(tmp_path, monkeypatch):
    assert len(STEPS) == PAGE.count("```sh")
    assert "mkdir ../my-shop" in PAGE  # Within the clone, pytest would read the clone's settings.
    for name, code in FILES:
        (tmp_path / name).write_text(code)
    port, review, started = free_port(), "", []
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setenv("TEMPORAL_ADDRESS", f"127.0.0.1:{port}")
    with ExitStack() as stack:
        for number, (command, expected) in enumerate(STEPS):
            command = command.replace("rv-...", review)
            if "stepwell dev" in command:
                command += f" --port {port} --ui-port {free_port()}"
                for crashing in started[1:]:
                    await eventually(lambda crashing=crashing: crashing.poll() == 1)
            log = tmp_path / f"{number}.log"
            with log.open("w") as file:
                process = subprocess.Popen(
                    f"exec env {command}", shell=True, cwd=tmp_path, stdout=file, stderr=file
                )
            stack.enter_context(process)
            stack.callback(process.kill)
            stays = any(name in command for name in KEEPS_RUNNING)
            started += [process] * stays

            def done(process=process, stays=stays, log=log, expected=expected):
                return process.poll() is not None or (stays and shows(log.read_text(), expected))

            await eventually(done, 120)
            assert shows(log.read_text(), expected), f"{command}\n{log.read_text()}"
            review = next(iter(re.findall(r"rv-\w+", log.read_text())), review)
    assert len((tmp_path / "ledger.txt").read_text().splitlines()) == 1
