"""The OpenAI Agents SDK through temporalio-openai-agents."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import timedelta

from temporalio import activity, workflow

with workflow.unsafe.imports_passed_through():
    from agents import Agent, OpenAIProvider, Runner
    from openai import AsyncOpenAI
    from temporalio.client import Client
    from temporalio.openai_agents import OpenAIAgentsPlugin
    from temporalio.openai_agents.workflow import activity_as_tool

    from benchmarks.race import task
    from benchmarks.race.contenders._openai_input import as_parts
    from benchmarks.race.contenders._temporal import serve


@activity.defn
async def lookup(i: int) -> str:
    """Look up record i."""
    return await task.lookup(i)


@workflow.defn
class Flow:
    @workflow.run
    async def run(self, prompt: str) -> str:
        tool = activity_as_tool(lookup, start_to_close_timeout=timedelta(seconds=30))
        agent = Agent(name="racer", model=task.MODEL, instructions=task.INSTRUCTIONS, tools=[tool])
        return str(
            (await Runner.run(agent, as_parts(prompt), max_turns=task.MAX_TURNS)).final_output
        )


@asynccontextmanager
async def start(address: str) -> AsyncIterator[task.Run]:
    provider = OpenAIProvider(openai_client=AsyncOpenAI(max_retries=0), use_responses=False)
    client = await Client.connect(address, plugins=[OpenAIAgentsPlugin(model_provider=provider)])
    async with serve(client, Flow, [lookup]) as run:
        yield run
