"""Replays recorded tau-bench airline conversations through a real worker, every write reviewed.

    python -m benchmarks.conversations FILE

A line of FILE is `{task_id, trial, messages}`, in Chat Completions form. The recorded assistant
messages are served as the model, the tools return the recorded results, and each user message is a
run that continues the last. It plays everything twice: approving every review, and rejecting it.
"""

import argparse
import asyncio
import inspect
import json
import sys
from collections import Counter
from collections.abc import Awaitable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from stepwell import Agent, Budget, Context, ToolError, User, tool
from stepwell.agents.tools import Tool
from stepwell.client import Client
from stepwell.schemas.result import Result
from stepwell.testing import LocalServer, ModelRequest, serve

Json = dict[str, Any]
Call = tuple[str, Json]

WRITES = ("book_reservation", "cancel_reservation", "send_certificate", "update_reservation_")
REVIEWER = User(id="reviewer")
CUT_SHORT = "(The recording ends here.)"
AT_ONCE = 4


@dataclass
class Turn:
    """One user message, and all that was recorded until the next."""

    words: str
    replies: list[Json] = field(default_factory=list)
    results: list[str] = field(default_factory=list)
    served: int = 0
    ran: list[Call] = field(default_factory=list)

    @property
    def calls(self) -> list[Call]:
        functions = [c["function"] for reply in self.replies for c in reply.get("tool_calls") or ()]
        return [(each["name"], json.loads(each["arguments"])) for each in functions]

    @property
    def asked(self) -> list[Call]:
        """The calls of the replies that have been served."""
        count = sum(len(reply.get("tool_calls") or ()) for reply in self.replies[: self.served])
        return self.calls[:count]

    @property
    def answer(self) -> str:
        last = self.replies[-1]
        return CUT_SHORT if last.get("tool_calls") else last["content"]


def turns_of(messages: list[Json]) -> list[Turn]:
    turns: list[Turn] = []
    for message in messages[1:]:
        if message["role"] == "user":
            turns.append(Turn(message["content"]))
        elif message["role"] == "assistant":
            turns[-1].replies.append(message)
        else:
            turns[-1].results.append(message["content"])
    return [turn for turn in turns if turn.replies]


class Replay:
    """Each conversation has an agent of its own, which the model tells by its instructions."""

    def __init__(self, recordings: list[Json], approve: bool) -> None:
        self.approve = approve
        self.turns = {f"talk-{n}": turns_of(r["messages"]) for n, r in enumerate(recordings)}
        self.current: dict[str, Turn] = {}
        self.counts = Counter[str]()
        self.problems: list[str] = []
        every = [call for turns in self.turns.values() for turn in turns for call in turn.calls]
        tools = [self.tool(name, every) for name in sorted({name for name, _ in every})]
        self.agents = [
            Agent(
                name=name,
                instructions=f"{name}\n{recording['messages'][0]['content']}",
                tools=tools,
                intake=False,
                budget=Budget(steps=100),
            )
            for name, recording in zip(self.turns, recordings, strict=True)
        ]

    def tool(self, name: str, every: list[Call]) -> Tool[..., Awaitable[str]]:
        """The recording has no schemas, so a tool takes whatever it was ever given."""

        async def recorded(ctx: Context, **given: Any) -> str:
            turn = self.current[ctx.agent]
            turn.ran.append(
                (name, {key: value for key, value in given.items() if value is not None})
            )
            result = turn.results[len(turn.asked) - 1]
            if result.startswith("Error"):
                raise ToolError(result)
            return result

        keys = sorted({key for each, arguments in every if each == name for key in arguments})
        only = inspect.Parameter.KEYWORD_ONLY
        parameters = [inspect.Parameter(key, only, default=None) for key in ["ctx", *keys]]
        recorded.__dict__["__signature__"] = inspect.Signature(parameters)
        recorded.__annotations__ = {"ctx": Context, "return": str} | dict.fromkeys(keys, Any)
        return tool(risk="write_review" if name.startswith(WRITES) else "read", name=name)(recorded)

    def model(self, request: ModelRequest) -> Json | str:
        turn = self.current[request.messages[0]["content"].partition("\n")[0]]
        if turn.served == len(turn.replies):
            return CUT_SHORT
        turn.served += 1
        return {"choices": [{"message": turn.replies[turn.served - 1], "finish_reason": "stop"}]}

    async def converse(self, client: Client, name: str, slots: asyncio.Semaphore) -> None:
        after = None
        async with slots:
            for number, turn in enumerate(self.turns[name], 1):
                self.current[name] = turn
                run = await client.start(name, turn.words, user=User(id=name), after=after)
                while (status := await run.wait()).status == "waiting":
                    decide = run.approve if self.approve else run.reject
                    await decide(status.pending_reviews[0].id, reviewer=REVIEWER)
                    self.counts["reviews"] += 1
                if problem := self.judge(turn, await run.result()):
                    self.problems.append(f"{name}, turn {number}: {problem}")
                after = run.id

    def judge(self, turn: Turn, result: Result) -> str | None:
        written = sum(name.startswith(WRITES) for name, _ in turn.ran)
        self.counts.update(runs=1, calls=len(turn.ran), writes=written)
        asked = turn.asked
        expected = [call for call in asked if self.approve or not call[0].startswith(WRITES)]
        if turn.ran != expected:
            return f"ran {turn.ran}, not {expected}"
        if result.stop.reason == "repeated_failure" and asked.count(asked[-1]) >= 3:
            self.counts["stopped for repeating a failing call"] += 1
        elif result.answer != turn.answer:
            return f"ended {result.status} ({result.stop.blocker}) with {result.answer!r:.200}"
        return None


async def replay(path: Path, server: LocalServer, approve: bool) -> Replay:
    played = Replay([json.loads(line) for line in path.read_text().splitlines()], approve)
    slots = asyncio.Semaphore(AT_ONCE)
    async with serve(*played.agents, model=played.model, server=server) as client:
        await asyncio.gather(*(played.converse(client, name, slots) for name in played.turns))
    return played


def main() -> int:
    parser = argparse.ArgumentParser(description="Replay recorded conversations.")
    parser.add_argument("file", type=Path)
    path, failed = parser.parse_args().file, False
    if not path.is_file():
        parser.error(f"{path} is not a file")
    with LocalServer() as server:
        for approve in (True, False):
            played = asyncio.run(replay(path, server, approve))
            counts = ", ".join(f"{count} {what}" for what, count in played.counts.items())
            print(
                f"{'Approving' if approve else 'Rejecting'}: {counts}", *played.problems, sep="\n"
            )
            failed = failed or bool(played.problems)
    return failed


if __name__ == "__main__":
    sys.exit(main())
