"""Pydantic AI with its TemporalDurability capability."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from temporalio import workflow

with workflow.unsafe.imports_passed_through():
    from pydantic_ai import UsageLimits
    from pydantic_ai.durable_exec.temporal import PydanticAIPlugin, PydanticAIWorkflow
    from temporalio.client import Client

    from benchmarks.race import task
    from benchmarks.race.contenders._pydantic_agent import agent
    from benchmarks.race.contenders._temporal import serve


@workflow.defn
class Flow(PydanticAIWorkflow):
    __pydantic_ai_agents__ = (agent,)

    @workflow.run
    async def run(self, prompt: str) -> str:
        return (
            await agent.run(prompt, usage_limits=UsageLimits(request_limit=task.MAX_TURNS))
        ).output


@asynccontextmanager
async def start(address: str) -> AsyncIterator[task.Run]:
    async with serve(await Client.connect(address, plugins=[PydanticAIPlugin()]), Flow) as run:
        yield run
