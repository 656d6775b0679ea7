"""Reads lines and decisions from the terminal, without blocking the event loop."""

import asyncio
import os
import sys
import threading
from concurrent.futures import Future
from contextlib import suppress

from stepwell.cli import output
from stepwell.client import Run
from stepwell.client.unsent_decision import UnsentDecision
from stepwell.schemas.base import clean, explain, loads
from stepwell.schemas.request import User
from stepwell.schemas.reviews import PendingReview, Receipt


def has_terminal() -> bool:
    return os.isatty(0)


async def line(prompt: str) -> str:
    """Prompt for one line. Raises EOFError at the end of the input."""
    output.err.print(output.text((prompt, "bold")), end="", soft_wrap=True)
    answer = Future[bytes]()
    answer.set_running_or_notify_cancel()
    # Unlike an executor's thread, this one does not hold up the exit after Ctrl-C.
    threading.Thread(target=lambda: answer.set_result(_read_line()), daemon=True).start()
    data = await asyncio.wrap_future(answer)
    if not (has_terminal() and data.endswith(b"\n")):
        output.note()
    if not data:
        raise EOFError
    return clean(data.decode(sys.stdin.encoding, errors="replace")).strip()


def _read_line() -> bytes:
    data = bytearray()
    with suppress(OSError):
        while not data.endswith(b"\n") and (byte := os.read(0, 1)):
            data += byte
    return bytes(data)


def discard_typeahead() -> None:
    """Drop unread input, since what was typed before a review was shown is no answer to it."""
    if sys.platform != "win32" and has_terminal():
        import termios

        termios.tcflush(0, termios.TCIFLUSH)


async def decide(run: Run, review: PendingReview, reviewer: User) -> Receipt:
    """Ask for a decision, and send it."""
    while True:
        try:
            decision = await _decision(review, reviewer)
            receipt = await decision.send(run, review.id, reviewer)
        except ValueError as error:
            output.note(f"That cannot be sent: {explain(error)}", "red")
            continue
        if not receipt.applied:
            output.note(f"Not applied: {receipt.reason}", "red")
        return receipt


async def _decision(review: PendingReview, reviewer: User) -> UnsentDecision:
    if review.kind == "question":
        return UnsentDecision("respond", message=await _nonempty_line("Your answer: "))
    if review.kind == "outcome":
        asked = "has it been reversed by hand?" if review.subject == "undo" else "did it happen?"
        happened = await _choice(f"As {reviewer.id}: {asked}", ["yes", "no"]) == "yes"
        return UnsentDecision("respond", happened=happened)
    choices = ["yes", "no", *(["edit"] if review.subject == "call" else []), "respond", "stop"]
    choice = await _choice(f"As {reviewer.id}: approve?", choices)
    if choice == "yes":
        return UnsentDecision("approve")
    if choice == "edit":
        changes = loads(await _nonempty_line("The arguments to change, as a JSON object: "))
        if not isinstance(changes, dict):
            raise ValueError('give an object, such as {"amount": "10.00"}')
        return UnsentDecision("edit", arguments=review.arguments | changes)
    if choice == "respond":
        return UnsentDecision(
            "respond", message=await _nonempty_line("What the model is told instead: ")
        )
    comment = await line("Why (optional): ")
    return UnsentDecision("reject", comment=comment or None, stop=choice == "stop")


async def _choice(question: str, choices: list[str]) -> str:
    """There is no default: Enter alone decides nothing."""
    menu = ", ".join(f"[{choice[0]}]{choice[1:]}" for choice in choices)
    while True:
        answer = (await _nonempty_line(f"{question} {menu}: ")).lower()
        for choice in choices:
            if answer in (choice, choice[0]):
                return choice


async def _nonempty_line(prompt: str) -> str:
    while not (answer := await line(prompt)):
        pass
    return answer
