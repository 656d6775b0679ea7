"""LangChain's create_agent on LangGraph, checkpointed to Postgres before each step goes on."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from langchain.agents import create_agent
from langchain_core.runnables import RunnableConfig
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from psycopg import AsyncConnection
from psycopg.rows import DictRow, dict_row
from psycopg_pool import AsyncConnectionPool

from benchmarks.race import task

Pool = AsyncConnectionPool[AsyncConnection[DictRow]]


async def lookup(i: int) -> str:
    """Look up record i."""
    return await task.lookup(i)


def build(saver: AsyncPostgresSaver) -> Any:
    model = ChatOpenAI(model=task.MODEL, use_responses_api=False)
    return create_agent(model, [lookup], system_prompt=task.INSTRUCTIONS, checkpointer=saver)


@asynccontextmanager
async def start(address: str) -> AsyncIterator[task.Run]:
    options = {"autocommit": True, "prepare_threshold": 0, "row_factory": dict_row}
    async with Pool(address, kwargs=options, max_size=20, open=False) as pool:
        saver = AsyncPostgresSaver(pool)
        await saver.setup()
        agent = build(saver)

        async def run(run_id: str, prompt: str) -> str:
            config = RunnableConfig(configurable={"thread_id": run_id})
            state = await agent.ainvoke({"messages": [("user", prompt)]}, config, durability="sync")
            return str(state["messages"][-1].text)

        yield run
