"""A prompt as Chat Completions messages, which is also how a trace shows it."""

from pydantic_core import to_json

from stepwell.loop.note_marker import USER
from stepwell.prompts import files
from stepwell.prompts.messages import (
    AssistantMessage,
    FileMessage,
    Prompt,
    RuntimeMessage,
    ToolCall,
    ToolResult,
    UserMessage,
)
from stepwell.schemas.base import Json

REASONING = ("reasoning_content", "reasoning", "reasoning_details", "thinking_blocks")
"""The fields of a reply in which servers give reasoning, and take it back."""

ACKNOWLEDGED = "I have those results."

THINKING_PARTS = "thinking_parts"
"""In an echo, reasoning that came as parts of the content, as Mistral's does."""


def messages_of(prompt: Prompt) -> list[Json]:
    """The runtime speaks as the user, since many servers refuse or move a later system message.

    Neighbouring user messages become one, since many chat templates want the roles to alternate.
    """
    messages: list[Json] = [{"role": "system", "content": prompt.instructions}]
    for before, message in zip([None, *prompt.messages], prompt.messages, strict=False):
        if isinstance(message, AssistantMessage):
            messages.append(_reply(message))
        elif isinstance(message, ToolResult):
            result = {"tool_call_id": message.call_id, "content": message.text}
            messages.append({"role": "tool", **result})
        elif isinstance(message, FileMessage):
            _add_file(messages, prompt, message)
        elif messages[-1]["role"] == "tool" and isinstance(message, UserMessage):
            # Some servers refuse a user message here. A note can be moved for them, but not this.
            messages.append({"role": "assistant", "content": ACKNOWLEDGED})
            messages.append({"role": "user", "content": message.text})
        elif messages[-1]["role"] != "user":
            messages.append({"role": "user", "content": message.text})
        elif isinstance(before, RuntimeMessage) and not isinstance(message, RuntimeMessage):
            _add_text(messages[-1], f"{USER}\n{message.text}")
        else:
            _add_text(messages[-1], message.text)
    return messages


def _add_text(message: Json, text: str) -> None:
    if isinstance(message["content"], str):
        message["content"] += f"\n\n{text}"
    else:
        message["content"].append({"type": "text", "text": text})


def _add_file(messages: list[Json], prompt: Prompt, shown: FileMessage) -> None:
    """Only a message with an image or a PDF is in parts, which not every server takes."""
    if messages[-1]["role"] == "user":
        _add_text(messages[-1], files.text_of(prompt, shown))
    else:
        messages.append({"role": "user", "content": files.text_of(prompt, shown)})
    if (url := files.url_of(prompt, shown)) is None:
        return
    part: Json = {"type": "image_url", "image_url": {"url": url}}
    if not shown.file.is_image:
        part = {"type": "file", "file": {"filename": f"{shown.file.id}.pdf", "file_data": url}}
    before = messages[-1]["content"]
    before = [{"type": "text", "text": before}] if isinstance(before, str) else before
    messages[-1]["content"] = [*before, part]


def tools_of(prompt: Prompt) -> list[Json]:
    return [{"type": "function", "function": dict(vars(tool))} for tool in prompt.tools]


def _reply(reply: AssistantMessage) -> Json:
    message: Json = {"role": "assistant", "content": reply.text}
    if thinking := reply.echo.get(THINKING_PARTS):
        text = [{"type": "text", "text": reply.text}] if reply.text else []
        message["content"] = [*thinking, *text]
    if reply.echo:
        message |= {name: value for name, value in reply.echo.items() if name in REASONING}
    if reply.calls:
        message["tool_calls"] = [_call(call) for call in reply.calls]
    return message


def _call(call: ToolCall) -> Json:
    function = {"name": call.name, "arguments": to_json(call.arguments).decode()}
    extra = {"extra_content": call.echo["extra_content"]} if "extra_content" in call.echo else {}
    return {"id": call.id, "type": "function", "function": function, **extra}
