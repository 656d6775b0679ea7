"""A scripted model, served over loopback HTTP so that the real client code runs."""

import json
import socket
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self

from stepwell.schemas.base import Json
from stepwell.schemas.spec import alias_of
from stepwell.testing.chunks import Pieces, can_stream, chunks
from stepwell.testing.requests import ModelRequest


@dataclass(frozen=True)
class ToolCall:
    name: str
    arguments: Json


@dataclass(frozen=True)
class HttpReply:
    status: int
    body: Any
    headers: Mapping[str, str] = field(default_factory=dict)


def call(tool: str, /, **arguments: Any) -> ToolCall:
    """A scripted reply that calls a tool. A list of these is one reply with several calls."""
    return ToolCall(alias_of(tool), arguments)


def fail(
    status: int,
    message: str = "scripted",
    *,
    headers: Mapping[str, str] | None = None,
    **error: Any,
) -> HttpReply:
    """A scripted reply that is an HTTP error. `error` adds fields, such as `code`, to its body."""
    return HttpReply(status, {"error": {"message": message, **error}}, headers or {})


Reply = (
    str
    | ToolCall
    | Sequence["str | ToolCall"]
    | Pieces
    | HttpReply
    | Json
    | Callable[[ModelRequest], Any]
)
Script = Sequence[Reply] | Callable[[ModelRequest], Reply]


class ScriptedModel:
    """A fake model for tests, which serves scripted replies on loopback within its `with` block.

    A reply is text, `call(...)`, a list of those, `fail(...)`, a whole response body as a dict, or
    a function of the request that returns one. The script is a list of replies, or one such
    function. It is strict: on leaving the block, a request too many or a reply too few is an error.
    A request for a stream gets one.

    Args:
        intake: Answers the intake call with these fields. Without it that call is refused, as by
            a server with no structured output.
        summary: The same, for summaries of older steps.
        reflect: The same, for reflection: `{"sound": ..., "problems": [...]}`.
        claims: The same, for the reader of `claims=True`: `{"claims": [{"tool": ..., "says": ...}]}`.
    """

    def __init__(
        self,
        script: Script,
        *,
        intake: Reply | None = None,
        summary: Reply | None = None,
        reflect: Reply | None = None,
        claims: Reply | None = None,
    ) -> None:
        self._script = script if callable(script) else list(script)
        self._others = {"intake": intake, "summary": summary, "reflect": reflect, "claims": claims}
        self.requests: list[ModelRequest] = []
        """The requests for steps so far. The others are in `other_requests`."""
        self.other_requests: list[ModelRequest] = []
        self._problems: list[BaseException] = []
        self._server: _Server | None = None

    @property
    def url(self) -> str:
        """The base URL, for `Model(base_url=...)`. There is one only within the `with` block."""
        assert self._server, "Use the model in a with block."
        return f"http://127.0.0.1:{self._server.server_port}/v1"

    def __enter__(self) -> Self:
        self._server = _Server(self)
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        assert self._server
        self._server.shutdown()
        self._server.server_close()
        self._server = None
        if self._problems:
            raise self._problems[0]
        if kind is None and isinstance(self._script, list) and self._script:
            raise AssertionError(f"The script has unused replies: {self._script!r:.500}")

    def _answer(self, request: ModelRequest) -> HttpReply | Iterator[bytes]:
        """Every answer, good or bad, as a status and a body, or as a stream."""
        try:
            reply = self._next(request)
            while callable(reply):
                reply = reply(request)
            if isinstance(reply, dict) and request.purpose != "step" and "choices" not in reply:
                reply = json.dumps(reply)
            if isinstance(reply, HttpReply):
                return reply
            given = reply if isinstance(reply, Pieces) else None
            reply = given.text if given else reply
            body = reply if isinstance(reply, dict) else _completion(request, reply)
            if request.body.get("stream") and can_stream(body):
                return chunks(body, given)
            return HttpReply(200, body)
        except BaseException as problem:
            self._problems.append(problem)
            return fail(400, f"The script failed: {problem!r:.300}")

    def _next(self, request: ModelRequest) -> Any:
        if request.purpose != "step":
            self.other_requests.append(request)
            reply = self._others[request.purpose]
            return fail(400, f"No {request.purpose} is scripted.") if reply is None else reply
        self.requests.append(request)
        if callable(self._script):
            return self._script
        if not self._script:
            raise AssertionError(f"The script has no reply left for: {request.last:.500}")
        return self._script.pop(0)


def _completion(request: ModelRequest, reply: Any) -> Json:
    parts = [reply] if isinstance(reply, str | ToolCall) else list(reply)
    text = "".join(part for part in parts if isinstance(part, str))
    calls = [
        {
            "id": f"call_{len(request.messages)}_{n}",
            "type": "function",
            "function": {"name": part.name, "arguments": json.dumps(part.arguments, default=str)},
        }
        for n, part in enumerate(part for part in parts if not isinstance(part, str))
    ]
    message: Json = {"role": "assistant", "content": text or None}
    if calls:
        message["tool_calls"] = calls
    sent = sum(len(message["content"] or "") for message in request.messages) // 4 + 1
    choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if calls else "stop"}
    return {
        "object": "chat.completion",
        "model": request.body["model"],
        "choices": [choice],
        "usage": {"prompt_tokens": sent, "completion_tokens": len(json.dumps(message)) // 4},
    }


class _Server(ThreadingHTTPServer):
    request_queue_size = 1024

    def __init__(self, model: ScriptedModel) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.model = model

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), OSError):  # A worker that hangs up is no error.
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    server: _Server

    def setup(self) -> None:
        super().setup()
        with suppress(OSError):
            self.connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def do_POST(self) -> None:
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        answer = self.server.model._answer(ModelRequest(body))
        if not isinstance(answer, HttpReply):
            self._stream(answer)
            return
        data = json.dumps(answer.body).encode()
        self.send_response(answer.status)
        headers = {"content-type": "application/json", "content-length": str(len(data))}
        for name, value in (headers | dict(answer.headers)).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)

    def _stream(self, events: Iterator[bytes]) -> None:
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.send_header("connection", "close")
        self.end_headers()
        for event in events:
            self.wfile.write(event)

    def log_message(self, format: str, *args: Any) -> None:
        pass
