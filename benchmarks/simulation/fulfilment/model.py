"""A model that works through an order, strays at times, and claims writes at random."""

import asyncio
import re
from collections.abc import Sequence
from random import Random

from benchmarks.simulation.fulfilment.agents import CLAIMS, LONGEST_WAIT
from benchmarks.simulation.fulfilment.warehouse import STEPS
from stepwell.loop.rules import interim
from stepwell.models.errors import ModelError
from stepwell.models.protocol import ProviderRequest, RawCall, RawReply
from stepwell.prompts.messages import Message, RuntimeMessage, ToolResult, UserMessage

_TASK = re.compile(r"Please fulfil (\w+)")
_UNDONE = re.compile(r"(\w+)\([^()]*\) has been undone")
_WITHDRAWABLE = re.compile(r"^(c\d+): ", re.MULTILINE)
_NOT_MADE = ("Error:", "Failed:", "Not run:", "Denied:", "Rejected:", "Unknown:")


def task(order: str) -> str:
    return f"Please fulfil {order}."


def claim(order: str, step: str) -> str:
    return f"Order {order} was {CLAIMS[step]}."


class Provider:
    """What all the agents' models share."""

    down = False


class FulfillingModel:
    url = "random"

    def __init__(self, provider: Provider, random: Random) -> None:
        self._provider, self._random = provider, random

    async def complete(self, request: ProviderRequest) -> RawReply:
        await asyncio.sleep(self._random.uniform(0, 5))
        if self._provider.down or self._random.random() < 0.02:
            raise ModelError("transient", "Overloaded.")
        messages = request.prompt.messages
        said = " ".join(each.text for each in messages if isinstance(each, UserMessage))
        order = _TASK.findall(said)[-1]
        notes = [each.text for each in messages if isinstance(each, RuntimeMessage)]
        if waiting := next((note for note in notes if interim.ORDER in note), None):
            return self._while_waiting(order, waiting)
        return self._step(order, messages, {tool.name for tool in request.prompt.tools})

    def _while_waiting(self, order: str, note: str) -> RawReply:
        if (calls := _WITHDRAWABLE.findall(note)) and self._random.random() < 0.4:
            return RawReply(calls=[RawCall("", "withdraw", {"call": self._random.choice(calls)})])
        return self._words(order)

    def _words(self, order: str) -> RawReply:
        claims = self._random.random() < 0.5
        return RawReply(text=claim(order, self._random.choice(STEPS)) if claims else "That is all.")

    def _step(self, order: str, messages: Sequence[Message], tools: set[str]) -> RawReply:
        random, roll = self._random, self._random.random()
        results = [each for each in messages if isinstance(each, ToolResult)]
        left = [step for step in STEPS if step not in _made(messages)]
        last = results[-1].tool if results else None
        setbacks = sum(each.tool in STEPS and not _succeeded(each) for each in results)
        others = sorted(name for name in tools if name.startswith("handoff"))
        if roll < 0.08 and others:
            return RawReply(calls=[RawCall("", random.choice(others), {})])
        if roll < 0.22 and "helper" in tools and not (results or _told_of_a_reset(messages)):
            return RawReply(calls=[RawCall("", "helper", {"task": task(order)})])
        if last == "wait" and not left:
            return RawReply(calls=[RawCall("", "check_delivery", {"order": order})])
        if roll > 0.95 or (not left and last in STEPS and roll > 0.6):
            return RawReply(calls=[RawCall("", "wait", {"seconds": roll * LONGEST_WAIT / 2})])
        delegated = any(each.tool == "helper" for each in results)
        if delegated or not left or random.random() < 0.05 + 0.45 * setbacks:
            return self._words(order)
        asked = left[: random.choice([1, 3, 3])]
        return RawReply(calls=[RawCall("", step, {"order": order}) for step in asked])

    async def close(self) -> None:
        """It holds nothing."""


def _told_of_a_reset(messages: Sequence[Message]) -> bool:
    """Its own writes are then not delegated again: without a key, a sub-agent's would be new ones."""
    return any(
        isinstance(each, RuntimeMessage) and "was set back" in each.text for each in messages
    )


def _succeeded(result: ToolResult) -> bool:
    return not result.text.startswith(_NOT_MADE)


def _made(messages: Sequence[Message]) -> set[str]:
    """The steps that the model has been told are made, and not that they are undone."""
    made = set[str]()
    for each in messages:
        if isinstance(each, ToolResult) and _succeeded(each):
            made.add(each.tool)
        elif isinstance(each, RuntimeMessage):
            made -= set(_UNDONE.findall(each.text))
    return made
