"""Agents that come to each kind of review three times. Both releases import this module."""

import json
from pathlib import Path

from stepwell import Agent, Check, Context, Review, guardrail, tool

SUPPORT = {"roles": ["support"], "expires_after": 3600}


def agents(ledger):
    """Each write that is made adds a line to the file `ledger`."""

    def write(ctx, n):
        with Path(ledger).open("a") as file:
            file.write(json.dumps([ctx.run_id, n, ctx.idempotency_key]) + "\n")
        ctx.fact(f"order{n}", "paid")
        return f"Paid order {n}."

    def pay(**options):
        @tool(**{"risk": "write_review" if "review" in options else "write"} | options)
        async def pay(ctx: Context, n: int) -> str:
            """Pay an order."""
            return write(ctx, n)

        return pay

    @tool(risk="write", name="pay")
    async def pay_and_lose_the_reply(ctx: Context, n: int) -> str:
        """Pay an order."""
        write(ctx, n)
        raise ConnectionError("The line dropped.")

    def hold(stage):
        return [guardrail(stage)(lambda text: Review(**SUPPORT))]

    def agent(name, *tools, **options):
        return Agent(name=name, instructions=name, tools=list(tools), **{"intake": False} | options)

    reviewed = pay(review=Review(**SUPPORT))
    escalating = Review(roles=["finance"], escalate_after=0.01, escalate_to=["support"])
    billing = agent("billing", reviewed)
    return [
        agent("action", reviewed, notifiers=[lambda notice: None]),
        agent("quorum", pay(review=Review(quorum=2, **SUPPORT))),
        agent("escalated", pay(review=escalating)),
        agent(
            "confirmation", pay(review=Review(by="user"), verify=lambda: Check.adjust("Too late."))
        ),
        agent("outcome", pay_and_lose_the_reply),
        agent("question", pay(), ask_user=True, intake=True, reflect=True),
        agent("input", pay(), guardrails=hold("input")),
        agent("observation", pay(), guardrails=hold("observation")),
        agent("answer", pay(), guardrails=hold("answer")),
        agent("parent", billing.as_tool("Pays one order.")),
        billing,
    ]
