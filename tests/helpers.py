"""What many tests share."""

import asyncio
import inspect
from decimal import Decimal

from stepwell import Agent, Context, Denied, Review, ToolError, User, tool
from stepwell.loop.note_marker import MARK

CUSTOMER = User(id="u1")
SUPPORT = User(id="r1", roles=["support"])
COLLEAGUE = User(id="r2", roles=["support"])
FINANCE = User(id="f1", roles=["finance"])


def agent(*tools, **options):
    options = {"name": "a", "instructions": "Help.", "intake": False} | options
    return Agent(tools=list(tools), **options)


async def start(client, text="Go.", **options):
    return await client.start(options.pop("agent", "a"), text, **{"user": CUSTOMER} | options)


async def finish(client, text="Go.", **options):
    """The result and trace of a run that needs no person."""
    run = await start(client, text, **options)
    status = await run.wait()
    assert status.status != "waiting", status.pending_reviews
    return await run.result(), await run.trace()


async def review_of(run):
    status = await run.wait()
    assert status.status == "waiting", status.stop
    return status.pending_reviews[0]


async def eventually(condition, seconds=60):
    """The condition's first true value."""
    pause = 0.03
    async with asyncio.timeout(seconds):
        while True:
            value = condition()
            asks_a_server = inspect.isawaitable(value)
            if value := await value if asks_a_server else value:
                return value
            await asyncio.sleep(pause)
            if asks_a_server:
                pause = min(pause * 1.3, 0.25)


async def at_rest(client, run_id):
    """Wait until no task of the run is scheduled or under way. Call it before stopping a worker.

    A worker that stops drops the task that it is just being handed. Until that task times out,
    Temporal keeps the run's signals out of its history.
    """

    async def has_no_task():
        found = (await client.temporal.get_workflow_handle(run_id).describe()).raw_description
        return not (found.pending_activities or found.HasField("pending_workflow_task"))

    await eventually(has_no_task)


def events(trace, kind):
    return [event for event in trace.events if event.type == kind]


async def recorded(run, kind, count=1):
    async def enough():
        found = events(await run.trace(), kind)
        return found if len(found) >= count else None

    return await eventually(enough)


def seen(trace):
    return [event.observation for event in events(trace, "observed")]


def texts(request):
    """What each message after the first says, without the notes that follow it."""
    contents = [message["content"] for message in request.messages[1:]]
    return [each and each.partition(f"\n\n{MARK}")[0] for each in contents]


def handle_of(client, run):
    return client.temporal.get_workflow_handle(run.id)


class Shop:
    """Order A1 is the customer's, and B2 is somebody else's."""

    def __init__(self, *, gateway=None, **refund_options):
        self.refunds, self.keys = [], []

        def owns_order(ctx: Context, order_id: str):
            if {"A1": "u1", "A2": "u1", "B2": "u2"}.get(order_id, ctx.user.id) != ctx.user.id:
                raise Denied("That order belongs to another customer.")

        @tool(risk="read", authorize=owns_order)
        async def get_order(order_id: str) -> dict:
            """Look up one order."""
            if order_id not in ("A1", "A2"):
                raise ToolError(f"There is no order {order_id}.")
            return {"id": order_id, "total": 100}

        options = {"risk": "write_review", "review": Review(roles=["support"])} | refund_options

        @tool(**{"authorize": owns_order} | options)
        async def refund(ctx: Context, order_id: str, amount: Decimal) -> str:
            """Refund an order."""
            self.keys.append(ctx.idempotency_key)
            if gateway:
                await gateway(ctx, lambda: self.refunds.append((order_id, amount)))
            else:
                self.refunds.append((order_id, amount))
            return f"Refunded {amount}."

        self.tools = [get_order, refund]

    def agent(self, *more, **options):
        return agent(*self.tools, *more, **options)
