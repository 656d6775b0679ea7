"""An agent that fulfils an order over days: it reserves, charges, ships, and checks on delivery.

The charge is confirmed by the gateway's webhook. The three writes are made all or none: if the
carrier refuses the parcel, the runtime refunds the charge and releases the stock.

A write whose answer was lost is settled in the best way that its service allows. The warehouse
honours idempotency keys, so it is asked again. The gateway can be asked what became of a key.
The carrier offers neither, so a person is asked.
"""

from datetime import timedelta
from typing import Any

from stepwell import Agent, Context, Denied, Pending, Review, requires, tool
from stepwell.client import Client, Receipt
from stepwell.examples import services
from stepwell.examples.services import Order, Parcel, Payment, Services

Shop = Context[Services]


async def owns_order(ctx: Shop, order_id: str) -> None:
    order = await ctx.deps.order(order_id)
    if order is None or order.customer != ctx.user.id:
        raise Denied(f"Order {order_id} is not one of this customer's orders.")


async def is_reserved(ctx: Shop, order_id: str) -> None:
    if not ((order := await ctx.deps.order(order_id)) and order.reserved):
        raise Denied("Reserve the stock first.")


async def is_paid(ctx: Shop, order_id: str) -> None:
    if not ((order := await ctx.deps.order(order_id)) and order.paid):
        raise Denied("The order has not been paid for.")


async def ask_the_gateway(ctx: Shop) -> bool | None:
    return await ctx.deps.went_through(ctx.idempotency_key)


WRITE: dict[str, Any] = {
    "risk": "write",
    "review": Review(roles=["support"]),  # Who is asked if an outcome is unknown, or an undo fails.
    "timeout": 10,
}
STEP: dict[str, Any] = WRITE | {
    "authorize": owns_order,
    "key": lambda order_id: order_id,  # Once for an order, however many runs ask, until undone.
}


@tool(risk="read", authorize=owns_order, settles=["order status"])
async def get_order(ctx: Shop, order_id: str) -> Order | None:
    """Look up an order: its item, its total, and how far it has come.

    Args:
        order_id: As the customer gave it.
    """
    return await ctx.deps.order(order_id)


@tool(**WRITE, idempotent=True)
async def release(ctx: Shop, order_id: str) -> str:
    """Put an order's stock back on sale."""
    await ctx.deps.release(order_id, ctx.idempotency_key)
    return "The stock is released."


@tool(**STEP, idempotent=True, undo=release, claims=["reserved", "已预留"])
async def reserve(ctx: Shop, order_id: str) -> str:
    """Set an order's stock aside."""
    await ctx.deps.reserve(order_id, ctx.idempotency_key)
    return "The stock is reserved."


@tool(**WRITE, reconcile=ask_the_gateway)
async def refund(ctx: Shop, order_id: str, result: Payment | None = None) -> str:
    """Pay a charge back. It has no `result` if its webhook never came, and a look-up settled it."""
    await ctx.deps.refund(order_id, ctx.idempotency_key, result.id if result else None)
    return "The payment is refunded."


@tool(
    **STEP, policy=is_reserved, reconcile=ask_the_gateway, undo=refund, claims=["charged", "已扣款"]
)
async def charge(ctx: Shop, order_id: str) -> Payment | Pending:
    """Charge the order's total to the customer's card. The result comes when the bank answers."""
    accepted = await ctx.deps.charge(order_id, ctx.idempotency_key)
    return Pending(accepted.ref, expires_after=accepted.answer_within_seconds)


@tool(**STEP, policy=is_paid, claims=["shipped", "已发货"])
async def ship(ctx: Shop, order_id: str) -> str:
    """Hand a paid order to the carrier. This cannot be undone."""
    await ctx.deps.ship(order_id, ctx.idempotency_key)
    return "The carrier has the parcel."


@tool(risk="read", authorize=owns_order, settles=["delivery"])
async def track(ctx: Shop, order_id: str) -> Parcel:
    """Ask the carrier where an order's parcel is, and when it is due."""
    return await ctx.deps.track(order_id)


async def on_webhook(client: Client, event: dict[str, str]) -> Receipt:
    """Call it from your web service, once you have checked the gateway's signature.

    The event names the gateway's ref, and no run. It may come early, late or twice. If this raises,
    answer 500, so that the gateway sends it again.
    """
    if event["status"] == "captured":
        return await client.resolve(event["ref"], result={"id": event["ref"]})
    return await client.resolve(event["ref"], error=event["reason"])


agent = Agent(
    name="fulfilment",
    instructions="""\
You fulfil a shop's orders.
Call get_order. Then call reserve, charge and ship, one at a time and in that order.
If one of them fails, call no more of them, and tell the customer why. What was done is then undone
for you, and you will be told so.
Once the order is shipped, call track, wait for the seconds in which the parcel is due, and call
track again. Then tell the customer where the parcel is.
If the order is not the customer's, call give_up.""",
    tools=[get_order, reserve, charge, ship, track],
    atomic=[(reserve, charge, ship)],
    wait=timedelta(days=7),
    checks=[requires(get_order)],
    grounded=True,
    deps=services.local,
)
