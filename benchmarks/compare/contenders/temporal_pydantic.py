"""Pydantic AI on Temporal. A deferred tool call waits until its token is resolved."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

from temporalio import workflow

with workflow.unsafe.imports_passed_through():
    from pydantic_ai.durable_exec import temporal
    from temporalio.client import Client
    from temporalio.worker import Worker

    from benchmarks.compare.contenders._pydantic_agent import agent
    from benchmarks.compare.task import GUARDED, Decision, Settings, Ticket

    if GUARDED:
        from benchmarks.compare.contenders import guards


@workflow.defn
class Support(temporal.PydanticAIWorkflow):
    __pydantic_ai_agents__ = (agent,)

    @workflow.run
    async def run(self, prompt: str) -> str:
        return (await agent.run(prompt, deps=workflow.info().workflow_id)).output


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
        call, token = decision.review_id.split(" ", 1)
        await temporal.resolve_external_event(
            self.client, token, {"approvals": {call: decision.yes}}
        )
        return True

    async def answer(self, ticket: Ticket) -> str:
        answer: str = await self.client.get_workflow_handle(ticket.id).result()
        if GUARDED:
            answer = await guards.checked(ticket.order_id, answer)
        return answer


@asynccontextmanager
async def serve(settings: Settings) -> AsyncIterator[Service]:
    client = await Client.connect(settings.temporal, plugins=[temporal.PydanticAIPlugin()])
    async with Worker(client, task_queue=settings.queue, workflows=[Support]):
        yield Service(client, settings.queue)
