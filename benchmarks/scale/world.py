"""The agent, and a scripted model that does what the first line of a run's input says."""

import hashlib
import json
import time
from collections.abc import Awaitable
from dataclasses import asdict, dataclass
from typing import Any

from stepwell import Agent, Budget, Model, Review, tool
from stepwell.agents.tools import Tool
from stepwell.testing import ModelRequest, call
from stepwell.testing.scripted import Reply

FILLER = "The parcel arrived on Tuesday, and one corner of the box was crushed. "


@dataclass(frozen=True)
class Errand:
    steps: int = 1
    """With calls. One more gives the answer."""
    tool: str = "read0"
    last_tool: str | None = None
    """For the last of those steps, if it differs."""
    calls: int = 1
    seconds: float = 0
    """That the model takes for a reply."""
    input_bytes: int = 0
    wait: float = 0
    """If set, the seconds for which each step sleeps, in place of its calls."""

    @property
    def input(self) -> str:
        filler = FILLER * (self.input_bytes // len(FILLER))
        return f"{json.dumps(asdict(self))}\n{filler}"

    @property
    def answer(self) -> str:
        return f"Saw {self.steps * self.calls} results."


def reply(request: ModelRequest) -> Reply:
    lines = request.messages[1]["content"].split("\n")
    errand = Errand(**json.loads(next(line for line in lines if line.startswith("{"))))
    time.sleep(errand.seconds)
    if request.purpose == "intake":
        return {"goal": "Do the errand.", "kind": "errand"}
    done = len(request.results)
    if done >= errand.steps * errand.calls:
        return f"Saw {done} results."
    if errand.wait:
        return call("wait", seconds=errand.wait)
    last = done >= (errand.steps - 1) * errand.calls
    name = errand.last_tool if last and errand.last_tool else errand.tool
    return [call(name, i=done + n) for n in range(errand.calls)]


def _tool(name: str, **options: Any) -> Tool[..., Awaitable[str]]:
    async def function(i: int, region: str = "east", verbose: bool = False) -> str:
        """Work on record i of a region's ledger, and give it back whole."""
        return hashlib.shake_128(str(i).encode()).hexdigest(1024)

    return tool(name=name, **options)(function)


def agent(tools: int = 10, intake: bool = False, wait: float | None = None) -> Agent:
    others = [
        _tool("inline", risk="read", inline=True),
        _tool("write", risk="write"),
        _tool("reviewed", risk="write_review", review=Review(roles=["support"])),
    ]
    return Agent(
        name="clerk",
        instructions="Do the errand.",
        tools=[*others, *(_tool(f"read{n}", risk="read") for n in range(tools - len(others)))],
        model=Model(context_tokens=1_000_000),
        budget=Budget(steps=100),
        intake=intake,
        wait=wait,
    )
