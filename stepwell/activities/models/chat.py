"""The Chat Completions wire format, as servers really speak it."""

import json
from typing import Any

from stepwell.activities.models.decoding import RawCall, RawReply
from stepwell.activities.models.faults import Fault, fault_of
from stepwell.loop.prompt import Prompt
from stepwell.schemas.base import Json

_REASONING = ("reasoning_content", "reasoning", "reasoning_details")


def request(model: str, prompt: Prompt) -> Json:
    body: Json = {"model": model, "messages": prompt.messages}
    if prompt.tools:
        body["tools"] = prompt.tools
    if prompt.schema:
        body["response_format"] = {"type": "json_schema", "json_schema": prompt.schema}
    return body


def reply(data: bytes) -> RawReply:
    try:
        body = json.loads(data.decode(errors="replace"))
        if body.get("error"):
            raise fault_of(200, body)
        return _reply(body["choices"][0], body.get("usage") or {})
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise Fault("transient", "The server's reply is not a chat completion.") from None


def _reply(choice: Json, usage: Json) -> RawReply:
    message, finish = choice["message"], choice.get("finish_reason")
    if finish == "content_filter":
        raise Fault("content_filter", "The provider's content filter stopped the reply.")
    return RawReply(
        text=_text(message.get("content")),
        refusal=_text(message.get("refusal")),
        calls=[_call(call) for call in message.get("tool_calls") or ()],
        cut_off=finish == "length",
        echo={name: message[name] for name in _REASONING if message.get(name) is not None},
        input_tokens=usage.get("prompt_tokens"),
        output_tokens=usage.get("completion_tokens"),
    )


def _text(content: Any) -> str:
    if isinstance(content, list):
        return "".join(part.get("text") or "" for part in content if part.get("type") == "text")
    if content is not None and not isinstance(content, str):
        raise TypeError("content")
    return content or ""


def _call(call: Json) -> RawCall:
    function = call["function"]
    return RawCall(
        id=str(call.get("id") or ""),
        name=str(function.get("name") or ""),
        arguments=function.get("arguments"),
        echo={"extra_content": call["extra_content"]} if call.get("extra_content") else {},
    )
