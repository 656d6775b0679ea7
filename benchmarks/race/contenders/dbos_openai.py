"""The OpenAI Agents SDK through dbos-openai-agents, on Postgres."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from agents import Agent, OpenAIChatCompletionsModel, function_tool
from dbos import DBOS, SetWorkflowID
from dbos_openai_agents import DBOSRunner
from openai import AsyncOpenAI

from benchmarks.race import task


@function_tool
@DBOS.step()
async def lookup(i: int) -> str:
    """Look up record i."""
    return await task.lookup(i)


model = OpenAIChatCompletionsModel(task.MODEL, AsyncOpenAI())
agent = Agent(name="racer", model=model, instructions=task.INSTRUCTIONS, tools=[lookup])


@DBOS.workflow()
async def flow(prompt: str) -> str:
    return str((await DBOSRunner.run(agent, prompt, max_turns=task.MAX_TURNS)).final_output)


async def run(run_id: str, prompt: str) -> str:
    with SetWorkflowID(run_id):
        return await flow(prompt)


@asynccontextmanager
async def start(address: str) -> AsyncIterator[task.Run]:
    DBOS(config={"name": "race", "system_database_url": address, "log_level": "WARNING"})
    DBOS.launch()
    try:
        yield run
    finally:
        DBOS.destroy()
