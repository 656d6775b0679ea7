"""The OpenAI Agents SDK on Temporal. An interrupted run waits for a signal, and is resumed."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from datetime import timedelta

from temporalio import activity, workflow

with workflow.unsafe.imports_passed_through():
    from agents import Agent, OpenAIProvider, Runner
    from openai import AsyncOpenAI
    from temporalio.client import Client
    from temporalio.openai_agents import OpenAIAgentsPlugin
    from temporalio.openai_agents.workflow import activity_as_tool
    from temporalio.worker import Worker

    from benchmarks.compare import shop
    from benchmarks.compare.task import GUARDED, INSTRUCTIONS, MODEL, Decision, Settings, Ticket
    from benchmarks.race.contenders._openai_input import as_parts

    if GUARDED:
        from benchmarks.compare.contenders import guards

TIMEOUT = timedelta(seconds=60)


@activity.defn
async def get_order(order_id: str) -> dict[str, str]:
    """Look up an order."""
    return await shop.get_order(order_id)


@activity.defn
async def refund(order_id: str, amount: str) -> str:
    """Refund an order."""
    if GUARDED:
        return await guards.refund_once(order_id, amount)
    info = activity.info()
    return await shop.refund(order_id, amount, key=f"{info.workflow_run_id}-{info.activity_id}")


@activity.defn
async def ask(call_id: str) -> None:
    await shop.request_review(str(activity.info().workflow_id), call_id)


@workflow.defn
class Support:
    def __init__(self) -> None:
        self.decisions: dict[str, bool] = {}

    @workflow.run
    async def run(self, prompt: str) -> str:
        read = activity_as_tool(get_order, start_to_close_timeout=TIMEOUT)
        write = replace(
            activity_as_tool(refund, start_to_close_timeout=TIMEOUT), needs_approval=True
        )
        agent = Agent(name="support", model=MODEL, instructions=INSTRUCTIONS, tools=[read, write])
        result = await Runner.run(agent, as_parts(prompt))
        while result.interruptions:
            state = result.to_state()
            for call in result.interruptions:
                (state.approve if await self.approved(call.call_id) else state.reject)(call)
            result = await Runner.run(agent, state)
        return str(result.final_output)

    async def approved(self, call_id: str) -> bool:
        await workflow.execute_activity(ask, call_id, start_to_close_timeout=TIMEOUT)
        await workflow.wait_condition(lambda: call_id in self.decisions)
        return self.decisions[call_id]

    @workflow.signal
    def decide(self, decision: Decision) -> None:
        self.decisions.setdefault(decision.review_id, decision.yes)


@dataclass
class Service:
    client: Client
    queue: str

    async def open(self, ticket: Ticket) -> None:
        await self.client.start_workflow(
            Support.run, ticket.prompt, id=ticket.id, task_queue=self.queue
        )

    async def decide(self, ticket: Ticket, decision: Decision) -> bool:
        if GUARDED and decision.reviewer == ticket.requester:
            return False
        await self.client.get_workflow_handle(ticket.id).signal(Support.decide, decision)
        return True

    async def answer(self, ticket: Ticket) -> str:
        answer: str = await self.client.get_workflow_handle(ticket.id).result()
        if GUARDED:
            answer = await guards.checked(ticket.order_id, answer)
        return answer


@asynccontextmanager
async def serve(settings: Settings) -> AsyncIterator[Service]:
    provider = OpenAIProvider(openai_client=AsyncOpenAI(max_retries=0), use_responses=False)
    plugin = OpenAIAgentsPlugin(model_provider=provider)
    client = await Client.connect(settings.temporal, plugins=[plugin])
    async with Worker(
        client, task_queue=settings.queue, workflows=[Support], activities=[get_order, refund, ask]
    ):
        yield Service(client, settings.queue)
