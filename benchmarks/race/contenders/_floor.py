"""The least an agent loop can cost on Temporal: the model activity gets only the step number.

It is a floor, not a design: the activity recomputes the transcript that a real runtime must fetch.
"""

import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from temporalio import activity, workflow

with workflow.unsafe.imports_passed_through():
    from openai import AsyncOpenAI
    from openai.types.chat import ChatCompletion
    from temporalio.client import Client
    from temporalio.service import GrpcCompression

    from benchmarks.race import task
    from benchmarks.race.contenders._temporal import serve

TIMEOUT = timedelta(seconds=60)
SCHEMA = {"type": "object", "properties": {"i": {"type": "integer"}}, "required": ["i"]}
TOOL = {"name": "lookup", "description": "Look up record i.", "parameters": SCHEMA}


@dataclass
class Reply:
    text: str = ""
    lookup: int | None = None


def request(prompt: str, step: int) -> dict[str, Any]:
    messages: list[dict[str, Any]] = [
        {"role": "system", "content": task.INSTRUCTIONS},
        {"role": "user", "content": prompt},
    ]
    for i in range(step):
        function = {"name": "lookup", "arguments": f'{{"i": {i}}}'}
        call = {"id": f"call_{i}", "type": "function", "function": function}
        messages.append({"role": "assistant", "content": None, "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": task.record(i)})
    return {
        "model": task.MODEL,
        "messages": messages,
        "tools": [{"type": "function", "function": TOOL}],
    }


@dataclass
class Model:
    openai: AsyncOpenAI

    @activity.defn
    async def ask(self, prompt: str, step: int) -> Reply:
        body = request(prompt, step)
        completion = await self.openai.post("/chat/completions", body=body, cast_to=ChatCompletion)
        message = completion.choices[0].message
        if message.tool_calls and (call := message.tool_calls[0]).type == "function":
            return Reply(lookup=json.loads(call.function.arguments)["i"])
        return Reply(text=message.content or "")


@activity.defn
async def lookup(i: int) -> str:
    return await task.lookup(i)


@workflow.defn
class Floor:
    @workflow.run
    async def run(self, prompt: str, local_tool: bool) -> str:
        for step in range(task.MAX_TURNS):
            reply = await workflow.execute_activity_method(
                Model.ask, args=[prompt, step], start_to_close_timeout=TIMEOUT
            )
            if reply.lookup is None:
                return reply.text
            if local_tool:
                await workflow.execute_local_activity(
                    lookup, reply.lookup, start_to_close_timeout=TIMEOUT
                )
            else:
                await workflow.execute_activity(
                    lookup, reply.lookup, start_to_close_timeout=TIMEOUT
                )
        return "out of turns"


@asynccontextmanager
async def floor(address: str, *, local_tool: bool) -> AsyncIterator[task.Run]:
    client = await Client.connect(address, grpc_compression=GrpcCompression.NONE)
    async with (
        AsyncOpenAI(max_retries=0) as openai,
        serve(client, Floor, [Model(openai).ask, lookup], local_tool) as run,
    ):
        yield run
