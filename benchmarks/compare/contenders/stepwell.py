"""Stepwell, with its store on PostgreSQL. Intake is off: no peer makes that model call."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any

from benchmarks.compare import shop
from benchmarks.compare.task import GUARDED, INSTRUCTIONS, MODEL, Decision, Settings, Ticket
from stepwell import Agent, Context, Model, Notice, Review, ToolError, User, tool
from stepwell.client import Client, connect
from stepwell.worker import Worker

options: dict[str, Any] = {"idempotent": True}
if GUARDED:

    async def was_refunded(order_id: str) -> bool | None:
        return True if await shop.refunds(order_id) else None

    options = {
        "key": lambda order_id: order_id,
        "reconcile": was_refunded,
        "review": Review(snapshot=shop.get_order),
        "claims": ["refunded"],
        "attempts": 10,
    }


@tool(risk="write_review", **options)
async def refund(ctx: Context, order_id: str, amount: str) -> str:
    """Refund an order."""
    if GUARDED:
        try:
            return await shop.refund(order_id, amount, key=ctx.idempotency_key)
        except shop.Unavailable as error:
            raise ToolError("The gateway is down.", retry=True) from error
    return await shop.refund(order_id, amount, key=ctx.idempotency_key)


async def notify(notice: Notice) -> None:
    if notice.type == "review.opened" and notice.review:
        await shop.request_review(notice.run_id, notice.review.id, notice.review.kind == "outcome")


agent = Agent(
    name="support",
    instructions=INSTRUCTIONS,
    model=Model(MODEL),
    tools=[tool(risk="read")(shop.get_order), refund],
    notifiers=[notify],
    intake=False,
)


@dataclass
class Service:
    client: Client

    async def open(self, ticket: Ticket) -> None:
        await self.client.start(
            agent, ticket.prompt, user=User(id=ticket.requester), run_id=ticket.id
        )

    async def decide(self, ticket: Ticket, decision: Decision) -> bool:
        run, reviewer = self.client.run(ticket.id), User(id=decision.reviewer)
        if decision.about_outcome:
            receipt = await run.respond(
                decision.review_id, reviewer=reviewer, happened=decision.yes
            )
        else:
            send = run.approve if decision.yes else run.reject
            receipt = await send(decision.review_id, reviewer=reviewer)
        return receipt.applied

    async def answer(self, ticket: Ticket) -> str:
        result = await self.client.run(ticket.id).result()
        return str(result.answer or result.statement)


@asynccontextmanager
async def serve(settings: Settings) -> AsyncIterator[Service]:
    client = await connect(settings.temporal, task_queue=settings.queue)
    async with Worker(client, agents=[agent], database_url=settings.database):
        yield Service(client)
