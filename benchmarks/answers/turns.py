"""Holds each text turn of recorded conversations to the grounding check."""

import tomllib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from benchmarks.conversations import WRITES
from stepwell.activities.grounding import EARLIER_ANSWERS
from stepwell.checks.figures import loose_in
from stepwell.checks.sources import Sources

WRONG_TURNS = Path(__file__).with_name("wrong_turns.toml")


@dataclass
class Turn:
    place: tuple[int, int, int]
    """Its task, its trial, and the number of the user's message that it answers, from 1."""
    answer: str
    instructions: str
    given: list[str]
    earlier: list[str]

    @cached_property
    def sources(self) -> Sources:
        return Sources(self.given, [self.instructions])

    @cached_property
    def loose(self) -> list[str]:
        return self.loose_in(self.answer)

    def loose_in(self, answer: str) -> list[str]:
        return loose_in(answer, self.sources, self.earlier)


def of(recording: dict[str, Any]) -> Iterator[Turn]:
    """With the sources that a run would have: words, results, and the arguments of writes made."""
    system, *messages = recording["messages"]
    given, replies, number, called = list[str](), list[str](), 0, dict[str, Any]()
    for message in messages:
        text = message.get("content") or ""
        if message["role"] != "assistant":
            number += message["role"] == "user"
            given.append(text)
            function = called.get(message.get("tool_call_id", ""))
            if function and function["name"].startswith(WRITES) and not text.startswith("Error"):
                given.append(function["arguments"])
            continue
        called = {each["id"]: each["function"] for each in message.get("tool_calls") or ()}
        if not called:
            place = recording["task_id"], recording["trial"], number
            yield Turn(place, text, system["content"], given[:], replies[-EARLIER_ANSWERS:])
        replies += [text] if text else []


def report(turns: list[Turn]) -> Iterator[str]:
    labelled = tomllib.loads(WRONG_TURNS.read_text("utf-8"))["wrong"]
    wrong = {(each["task"], each["trial"], each["turn"]): each["reason"] for each in labelled}
    sent_back = [turn for turn in turns if turn.loose]
    sound = [turn for turn in turns if turn.place not in wrong]
    alarms = [turn for turn in sound if turn.loose]
    yield f"Text turns sent back: {share(len(sent_back), len(turns))}"
    yield f"Leaving out those model-labelled as wrong: {share(len(alarms), len(sound))}"
    for turn in turns:
        if turn.loose or turn.place in wrong:
            where = "task {}, trial {}, turn {}".format(*turn.place)
            why = f" (wrong: {wrong[turn.place]})" if turn.place in wrong else ""
            yield f"  {where}: {', '.join(turn.loose) or 'delivered'}{why}"


def share(count: int, total: int) -> str:
    return f"{count} of {total} ({count / max(total, 1):.1%})"
