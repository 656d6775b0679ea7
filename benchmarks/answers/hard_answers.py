"""Runs labelled answers through a real agent, in memory, and lists those that it misjudges."""

from decimal import Decimal
from typing import Any

from stepwell import Agent, Context, User, tool
from stepwell.client import Client
from stepwell.examples import refund
from stepwell.schemas.events import AnswerChecked
from stepwell.testing import ModelRequest, call, serve

Json = dict[str, Any]
REVIEWER = User(id="reviewer")


class Shop:
    """Plays one row at a time."""

    def __init__(self) -> None:
        self.row: Json = {}
        self.script: list[Any] = []

        @tool(risk="write_review", claims=refund.submit_refund.claims)
        async def submit_refund(order_id: str, amount: Decimal) -> Json:
            """Refund an order."""
            return {"status": "submitted", "order_id": order_id, "amount": str(amount)}

        @tool(risk="read", attests=[submit_refund])
        async def get_order(ctx: Context, order_id: str) -> Any:
            """Look up an order."""
            return self.row["order"]

        self.agent = Agent(
            name="shop",
            instructions="You help a shop's customers with returns.",
            tools=[get_order, submit_refund],
            grounded=True,
            intake=False,
            answer_attempts=1,
        )

    def model(self, request: ModelRequest) -> Any:
        return self.script.pop(0)

    async def problems(self, client: Client, row: Json) -> list[str]:
        """Why the row's answer is sent back. Nothing, if it is delivered."""
        order = {"order_id": row["order"]["order_id"]}
        write = [call("submit_refund", **order, amount=row["asked"])] if row["asked"] else []
        self.row, self.script = row, [call("get_order", **order), *write, row["answer"]]
        words = f"I am writing about order {order['order_id']}."
        run = await client.start(self.agent.name, words, user=User(id="customer"))
        while (status := await run.wait()).status == "waiting":
            review = status.pending_reviews[0].id
            if row["decision"] == "edit":
                await run.edit(review, reviewer=REVIEWER, arguments=order | {"amount": row["made"]})
            else:
                decide = run.approve if row["decision"] == "approve" else run.reject
                await decide(review, reviewer=REVIEWER)
        if (result := await run.result()).answer is not None:
            return []
        checks = [e for e in (await run.trace()).events if isinstance(e, AnswerChecked)]
        if not (problems := [problem for each in checks for problem in each.problems or ()]):
            raise RuntimeError(f"The run ended before its answer was checked: {result.stop}")
        return problems


async def report(rows: list[Json]) -> list[str]:
    shop, sent_back, delivered = Shop(), list[str](), list[str]()
    async with serve(shop.agent, model=shop.model, temporal=False) as client:
        for row in rows:
            problems, line = await shop.problems(client, row), f"  {row['kind']}: {row['answer']!r}"
            if row["true"] and problems:
                sent_back.append(f"{line}\n      {' '.join(problems)}")
            elif not (row["true"] or problems):
                delivered.append(line)
    true = sum(row["true"] for row in rows)
    return [
        f"True answers sent back: {len(sent_back)} of {true}",
        *sent_back,
        f"False answers delivered: {len(delivered)} of {len(rows) - true}",
        *delivered,
    ]
