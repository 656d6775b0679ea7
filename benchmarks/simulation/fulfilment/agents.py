"""Agents that fulfil an order, with each way of declaring its writes and their undos."""

from functools import cache
from typing import Any, Literal

from benchmarks.simulation.agents import REVIEW_SECONDS
from benchmarks.simulation.fulfilment.warehouse import Warehouse
from benchmarks.simulation.gateway import TIMEOUT
from benchmarks.simulation.virtual_time import HOUR
from stepwell import Agent, Budget, Context, Model, Pending, Review, tool

Ctx = Context[Warehouse]
Undos = Literal["functions", "reviewed", "keyed"]
CLAIMS = {"reserve": "reserved", "charge": "charged", "ship": "shipped"}
LONGEST_WAIT = 3 * HOUR
MODEL = Model("random", base_url="http://127.0.0.1:1/v1", retry_for=600)
"""`FulfillingModel` takes its place."""


# A function that is not async would get a thread, and a seed would no longer fix the run.
async def key_of(order: str) -> str:
    return order


async def look_up(ctx: Ctx) -> bool | None:
    warehouse, key = ctx.deps, ctx.idempotency_key
    return None if warehouse.random.random() < 0.4 or warehouse.is_at(key) else warehouse.has(key)


async def release(ctx: Ctx, order: str) -> str | Pending:
    """Put the goods back."""
    return await ctx.deps.write(ctx, "release", order)


async def refund(ctx: Ctx, order: str, result: str) -> str | Pending:
    """Pay the charge back."""
    return await ctx.deps.write(ctx, "refund", order)


async def recall(ctx: Ctx, order: str) -> str | Pending:
    """Call the parcel back."""
    return await ctx.deps.write(ctx, "recall", order)


@tool(risk="read")
async def check_delivery(order: str) -> str:
    """Where the parcel is."""
    return "On its way."


@cache
def clerk(keyed: bool, idempotent: bool, undos: Undos, atomic: bool = True) -> Agent:
    """If `keyed`, each write is made once for an order, over all runs."""
    usual: dict[str, Any] = {"risk": "write", "timeout": TIMEOUT, "reconcile": look_up}
    usual["idempotent"] = idempotent
    review = Review(roles=["support"], expires_after=REVIEW_SECONDS)
    reviewed: dict[str, Any] = {"risk": "write_review", "review": review}

    def declared(step: str, undo: Any) -> dict[str, Any]:
        if undos != "functions":
            undo = tool(**usual | (reviewed if undos == "reviewed" else {"key": key_of}))(undo)
        return usual | {"undo": undo, "claims": [CLAIMS[step]], "key": key_of if keyed else None}

    @tool(**declared("reserve", release))
    async def reserve(ctx: Ctx, order: str) -> str | Pending:
        """Put the goods aside."""
        return await ctx.deps.write(ctx, "reserve", order)

    @tool(**declared("charge", refund))
    async def charge(ctx: Ctx, order: str) -> str | Pending:
        """Take the money."""
        return await ctx.deps.write(ctx, "charge", order)

    @tool(**declared("ship", recall) | (reviewed if undos == "reviewed" else {}))
    async def ship(ctx: Ctx, order: str) -> str | Pending:
        """Send the parcel."""
        return await ctx.deps.write(ctx, "ship", order)

    def agent(name: str, *more: Any, **options: Any) -> Agent:
        return Agent(
            name=name,
            instructions="Fulfil the order.",
            model=MODEL,
            tools=[reserve, charge, ship, check_delivery, *more],
            atomic=[(reserve, charge, ship)] if atomic else [],
            wait=LONGEST_WAIT,
            reply_while_waiting=True,
            intake=False,
            budget=Budget(steps=10),
            **options,
        )

    helper = agent("helper").as_tool("Hand an order over.")
    return agent("clerk", helper, handoffs=[agent("dispatcher"), "human"])
