"""From a provider's reply to ours, whichever wire format it came in."""

import json
import re
from dataclasses import dataclass, field
from typing import Any

from stepwell.loop.context import count_tokens
from stepwell.schemas import limits
from stepwell.schemas.base import Json, clean, clip, explain, loads, tidy
from stepwell.schemas.calls import Call
from stepwell.schemas.jobs import Reply
from stepwell.schemas.result import Spend
from stepwell.schemas.spec import AgentSpec

_THOUGHTS = re.compile(r"\A\s*<think>.*?(?:</think>|\Z)", re.DOTALL)


@dataclass
class RawCall:
    id: str
    name: str
    arguments: Any
    echo: Json = field(default_factory=dict)


@dataclass
class RawReply:
    text: str = ""
    refusal: str = ""
    calls: list[RawCall] = field(default_factory=list)
    cut_off: bool = False
    echo: Json = field(default_factory=dict)
    input_tokens: Any = None
    output_tokens: Any = None


def decoded(raw: RawReply, spec: AgentSpec, model: str, endpoint: str, sent_tokens: int) -> Reply:
    reply = Reply(model=model, endpoint=endpoint, spend=_spend(raw, sent_tokens))
    if len(raw.calls) > limits.REPLY_CALLS:
        return reply.model_copy(update={"finish": "oversized"})
    text = clean(_THOUGHTS.sub("", raw.text))
    whole = reply.model_copy(update={"text": text if text.strip() else None, "echo": _echo(raw)})
    names = {tool.alias: tool.name for tool in spec.tools}
    ids = [call.id for call in raw.calls]
    whole.calls = [_call(call, names, ids.count(call.id) == 1) for call in raw.calls]
    if raw.refusal and not raw.calls:
        whole.finish, whole.text = "refusal", clip(clean(raw.refusal), 2000)
    elif raw.cut_off:
        whole.finish = "length"
    if len(whole.to_bytes()) > limits.REPLY_BYTES:
        return reply.model_copy(update={"finish": "oversized"})
    return whole


def _spend(raw: RawReply, sent_tokens: int) -> Spend:
    counts = raw.input_tokens, raw.output_tokens
    known = [type(count) is int and 0 <= count < 10**9 for count in counts]
    if all(known) and raw.input_tokens:
        return Spend(input_tokens=raw.input_tokens, output_tokens=raw.output_tokens)
    written = raw.text + "".join(f"{call.name}{call.arguments}" for call in raw.calls)
    return Spend(
        input_tokens=raw.input_tokens if known[0] and raw.input_tokens else sent_tokens,
        output_tokens=raw.output_tokens
        if known[1] and raw.output_tokens
        else count_tokens(written) + 1,
        estimated=True,
    )


def _echo(raw: RawReply) -> Json | None:
    echo: Json = {"message": raw.echo} if raw.echo else {}
    if any(call.echo for call in raw.calls):
        echo["calls"] = [call.echo for call in raw.calls]
    try:
        return tidy(echo) or None
    except ValueError:
        return None


def _call(raw: RawCall, names: dict[str, str], own_id: bool) -> Call:
    name = clip(clean(raw.name), 256)
    usable = own_id and 0 < len(raw.id) <= 4000
    call = Call(tool=names.get(name, name), provider_id=clean(raw.id) if usable else None)
    try:
        given = raw.arguments
        arguments = loads(given.strip() or "{}") if isinstance(given, str) else tidy(given or {})
        if not isinstance(arguments, dict):
            raise ValueError("they must be a JSON object")
        call.arguments = arguments
    except ValueError as error:
        call.problem = explain(error)
    return call


def json_in(text: str) -> Any:
    """The JSON in a text that may have a code fence or words around it. Raises ValueError."""
    start = min((at for at in (text.find("{"), text.find("[")) if at >= 0), default=0)
    try:
        return tidy(json.JSONDecoder().raw_decode(text, start)[0])
    except RecursionError:
        raise ValueError("nested too deeply") from None
