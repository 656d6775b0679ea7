"""Parses a model request into the user's turns and the tools' results, for a script to read."""

import json
import re
from dataclasses import dataclass
from typing import Any

from stepwell.loop.note_marker import MARK, USER
from stepwell.schemas.spec import alias_of
from stepwell.testing import ModelRequest

_UNDONE = re.compile(r"(\w+)\([^()]*\) has been undone")


@dataclass(frozen=True)
class Result:
    tool: str
    arguments: dict[str, Any]
    text: str

    @property
    def data(self) -> Any:
        """None unless the tool gave JSON."""
        try:
            return json.loads(self.text)
        except ValueError:
            return None

    @property
    def made_earlier(self) -> bool:
        """The call did not run, since an earlier one has used its key."""
        return "the write was made already" in self.text

    @property
    def failed(self) -> bool:
        return self.text.startswith(("Error:", "Failed:", "Denied:", "Not run:", "Unknown:"))

    @property
    def why(self) -> str:
        """The reason that a call was denied or rejected."""
        return re.split(r"Reason: |^\w+: ", self.text)[-1]


class Conversation:
    def __init__(self, request: ModelRequest) -> None:
        self.last = request.last
        self.said: list[str] = []
        """The user's turns."""
        self.results: list[Result] = []
        self.recent: list[Result] = []
        """Those since the user last spoke."""
        self.undone: set[str] = set()
        """The tools whose writes the runtime has undone."""
        if request.purpose == "intake":
            self.said.append(request.last.rpartition("latest request:\n")[2])
            return
        asked: dict[str, Any] = {}
        for message in request.messages:
            if isinstance(text := message["content"] or "", list):  # It has a file.
                text = text[0]["text"]
            self.undone.update(_UNDONE.findall(text))
            text = text.partition(USER)[2] if text.startswith(MARK) else text
            text = text.partition(MARK)[0].strip()
            asked |= {each["id"]: each["function"] for each in message.get("tool_calls", ())}
            if message["role"] == "user" and text:
                self.said.append(text)
                self.recent = []
            elif message["role"] == "tool":
                function = asked[message["tool_call_id"]]
                self.results.append(
                    Result(function["name"], json.loads(function["arguments"]), text)
                )
                self.recent.append(self.results[-1])
        self.replied = any(message["role"] == "assistant" for message in request.messages)

    def say(self, english: Any, chinese: Any) -> Any:
        """Whichever is in the user's language."""
        return chinese if re.search(r"[\u4e00-\u9fff]", self.said[-1]) else english

    def result(self, tool: str, *, recent: bool = False, **arguments: Any) -> Result | None:
        """The latest from this tool, with these among its arguments."""
        for each in reversed(self.recent if recent else self.results):
            if each.tool == alias_of(tool) and arguments.items() <= each.arguments.items():
                return each
        return None

    def data(self, tool: str, **arguments: Any) -> Any:
        result = self.result(tool, **arguments)
        return result and result.data
