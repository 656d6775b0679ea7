"""A request that the scripted model got, as a test reads it."""

import re
from dataclasses import dataclass
from itertools import dropwhile, takewhile

from stepwell.loop.note_marker import MARK, USER
from stepwell.prompts import auxiliary, claims
from stepwell.prompts.v2 import clock
from stepwell.schemas.base import Json
from stepwell.testing.state_from_notes import StateFromNotes

_NEXT_NOTE = f"\n\n{MARK}\n"
_TIME = re.compile(rf"\n{clock.OPENING}\w+day, \d{{4}}-.*")
_TIME_ALONE = re.compile(rf"(\A|\n\n){MARK}{_TIME.pattern}\Z")
_ON_RESULT = re.compile(r"\nOn result (\d+) \([\w-]+\): (.*)", re.DOTALL)


@dataclass(frozen=True)
class ModelRequest:
    """A request that a `ScriptedModel` received, in the form of Chat Completions.

    `body` is its JSON. The runtime's notes are in `user` messages.
    """

    body: Json

    @property
    def messages(self) -> list[Json]:
        """The messages exactly as they were sent, beginning with the system message."""
        messages: list[Json] = self.body["messages"]
        return messages

    @property
    def last(self) -> str:
        """The latest result or words of the user, the notes that follow, and the whole state.

        No one message holds all that. It leaves out the time and the bytes of files, and `messages`
        has what was sent.
        """
        messages = _plain(self.messages)
        text = str(messages[-1]["content"])
        if len(messages) > 1 and messages[-2]["role"] == "tool" and _only_notes(messages[-1]):
            notes = [MARK + note for note in _notes(messages[-1]) if not _ON_RESULT.match(note)]
            text = "\n\n".join([self.results[-1], *notes])
        return _with_state(text, _state_in(messages)) if self.purpose == "step" else text

    @property
    def results(self) -> list[str]:
        """The text of each tool message, with the runtime's note on that result, if any."""
        results: list[str] = []
        first = 0  # Of the latest reply's results.
        for message in _plain(self.messages):
            if message["role"] == "assistant":
                first = len(results)
            elif message["role"] == "tool":
                results.append(message["content"])
            elif message["role"] == "user":
                for note in filter(None, map(_ON_RESULT.match, _notes(message))):
                    if (place := first + int(note[1]) - 1) < len(results):
                        results[place] += f"\n\n{MARK}\n{note[2]}"
        return results

    @property
    def purpose(self) -> str:
        """Why the model was called: `step`, `intake`, `summary`, `reflect` or `claims`."""
        openings = {
            "intake": auxiliary.INTAKE,
            "summary": auxiliary.SUMMARY,
            "reflect": auxiliary.REFLECT,
            "claims": claims.READ,
        }
        system = self.messages[0]["content"]
        return next((name for name, text in openings.items() if system[:60] == text[:60]), "step")


def _plain(messages: list[Json]) -> list[Json]:
    """With each user message as one text, and without the notes' lines on the time."""
    plain = []
    for message in messages:
        if message["role"] == "user":
            if isinstance(text := message["content"], list):
                text = "\n\n".join(part["text"] for part in text if "text" in part)
            if not (text := _TIME.sub("", _TIME_ALONE.sub("", text))):
                continue
            message = message | {"content": text}
        plain.append(message)
    return plain


def _only_notes(message: Json) -> bool:
    text = str(message["content"])
    return message["role"] == "user" and text.startswith(MARK) and f"\n\n{USER}\n" not in text


def _notes(message: Json) -> list[str]:
    """Those that open the message, each without its mark."""
    text = str(message["content"]).partition(f"\n\n{USER}\n")[0]
    return f"\n\n{text}".split(f"\n\n{MARK}")[1:] if text.startswith(MARK) else []


def _state_in(messages: list[Json]) -> list[str]:
    state = StateFromNotes()
    for message in messages:
        for call in message.get("tool_calls", ()):
            state.add_call(call["function"])
        if message["role"] == "user":
            for note in f"\n\n{message['content']}".split(_NEXT_NOTE)[1:]:
                list(takewhile(state.add_line, note.split("\n")))
    return state.lines()


def _with_state(text: str, state: list[str]) -> str:
    """In the last note, in place of the changes and before any hint."""
    if not state:
        return text
    before, mark, note = f"\n\n{text}".rpartition(_NEXT_NOTE)
    if not mark or f"\n\n{USER}\n" in note:
        return text + _NEXT_NOTE + "\n".join(state)
    rest = dropwhile(StateFromNotes().add_line, note.split("\n"))
    return (before + mark + "\n".join([*state, *rest]))[2:]
