"""LangChain's create_agent on LangGraph and PostgreSQL, with its approval and retry middleware."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from langchain.agents import create_agent, middleware
from langchain.tools import ToolRuntime
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from langgraph.types import Command

from benchmarks.compare import shop
from benchmarks.compare.task import GUARDED, INSTRUCTIONS, MODEL, Decision, Settings, Ticket

retries: dict[str, int] = {}
if GUARDED:
    from benchmarks.compare.contenders import guards

    retries = {"max_retries": 10}


async def refund(order_id: str, amount: str, runtime: ToolRuntime) -> str:
    """Refund an order."""
    if GUARDED:
        return await guards.refund_once(order_id, amount)
    thread = runtime.config["configurable"]["thread_id"]
    return await shop.refund(order_id, amount, key=f"{thread}-{runtime.tool_call_id}")


class Service:
    def __init__(self, saver: AsyncPostgresSaver) -> None:
        self.runs: dict[str, asyncio.Task[Any]] = {}
        self.agent = create_agent(
            ChatOpenAI(model=MODEL, use_responses_api=False),
            [shop.get_order, refund],
            system_prompt=INSTRUCTIONS,
            checkpointer=saver,
            middleware=[
                middleware.HumanInTheLoopMiddleware(interrupt_on={"refund": True}),
                middleware.ModelRetryMiddleware(**retries),
                middleware.ToolRetryMiddleware(**retries),
            ],
        )

    async def advance(self, thread: str, given: object) -> Any:
        config = {"configurable": {"thread_id": thread}}
        state = await self.agent.ainvoke(given, config, durability="sync")
        for interrupt in state.get("__interrupt__", ()):
            await shop.request_review(thread, interrupt.id)
        return state

    def start(self, thread: str, given: object) -> None:
        self.runs[thread] = asyncio.create_task(self.advance(thread, given))

    async def open(self, ticket: Ticket) -> None:
        self.start(ticket.id, {"messages": [("user", ticket.prompt)]})

    async def decide(self, ticket: Ticket, decision: Decision) -> bool:
        if GUARDED and decision.reviewer == ticket.requester:
            return False
        decisions = [{"type": "approve" if decision.yes else "reject"}]
        self.start(ticket.id, Command(resume={decision.review_id: {"decisions": decisions}}))
        return True

    async def answer(self, ticket: Ticket) -> str:
        while "__interrupt__" in (state := await self.runs[ticket.id]):
            await asyncio.sleep(1)
        answer: str = state["messages"][-1].text
        if GUARDED:
            answer = await guards.checked(ticket.order_id, answer)
        return answer


@asynccontextmanager
async def serve(settings: Settings) -> AsyncIterator[Service]:
    async with AsyncPostgresSaver.from_conn_string(settings.database) as saver:
        await saver.setup()
        service = Service(saver)
        # The library resumes a thread when it is invoked with None, and not by itself.
        for thread in {c.config["configurable"]["thread_id"] async for c in saver.alist(None)}:
            service.start(thread, None)
        yield service
