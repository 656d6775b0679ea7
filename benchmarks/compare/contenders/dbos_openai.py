"""The OpenAI Agents SDK on DBOS and PostgreSQL. The refund tool waits for a durable message."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from agents import Agent, OpenAIChatCompletionsModel, function_tool
from dbos import DBOS, SetWorkflowID
from dbos_openai_agents import DBOSRunner
from openai import AsyncOpenAI

from benchmarks.compare import shop
from benchmarks.compare.task import GUARDED, INSTRUCTIONS, MODEL, Decision, Settings, Ticket

client = AsyncOpenAI()
retries: dict[str, int] = {"retries_allowed": True}
if GUARDED:
    from benchmarks.compare.contenders import guards

    client = AsyncOpenAI(max_retries=30)
    retries["max_attempts"] = 10

get_order = function_tool(DBOS.step(**retries)(shop.get_order))
ask = DBOS.step(**retries)(shop.request_review)


@DBOS.step(**retries)
async def pay(order_id: str, amount: str) -> str:
    if GUARDED:
        return await guards.refund_once(order_id, amount)
    return await shop.refund(order_id, amount, key=f"{DBOS.workflow_id}-{DBOS.step_id}")


@function_tool
async def refund(order_id: str, amount: str) -> str:
    """Refund an order."""
    await ask(DBOS.workflow_id, order_id)
    if not await DBOS.recv_async(order_id, timeout_seconds=86_400):
        return "The refund was not approved."
    return await pay(order_id, amount)


model = OpenAIChatCompletionsModel(MODEL, client)
agent = Agent(name="support", model=model, instructions=INSTRUCTIONS, tools=[get_order, refund])


@DBOS.workflow()
async def support(prompt: str) -> str:
    return str((await DBOSRunner.run(agent, prompt)).final_output)


class Service:
    async def open(self, ticket: Ticket) -> None:
        with SetWorkflowID(ticket.id):
            await DBOS.start_workflow_async(support, ticket.prompt)

    async def decide(self, ticket: Ticket, decision: Decision) -> bool:
        if GUARDED and decision.reviewer == ticket.requester:
            return False
        await DBOS.send_async(ticket.id, decision.yes, decision.review_id)
        return True

    async def answer(self, ticket: Ticket) -> str:
        answer: str = await (await DBOS.retrieve_workflow_async(ticket.id)).get_result()
        if GUARDED:
            answer = await guards.checked(ticket.order_id, answer)
        return answer


@asynccontextmanager
async def serve(settings: Settings) -> AsyncIterator[Service]:
    DBOS(config={"name": "compare", "system_database_url": settings.database})
    DBOS.launch()
    yield Service()
