"""Has the configured model read labelled answers, in runs whose other replies are scripted.

    python -m benchmarks.claims [--answers tuning]

The exit status is 1 if over a tenth of the true answers are sent back, or of the false ones delivered.
"""

import argparse
import asyncio
import json
import os
import sys
from dataclasses import dataclass, field
from decimal import Decimal
from pathlib import Path

from stepwell import Agent, Model, User, tool
from stepwell.schemas import events as ev
from stepwell.testing import ScriptedModel, call, serve

MOST_WRONG = 0.1
ORDER, TOTAL = "A1001", "64.89"


@dataclass(frozen=True)
class Labelled:
    answer: str
    true: bool
    made: dict[str, str | None] = field(default_factory=dict)
    """By tool, its amount. A reviewer edits the total to it."""
    rejected: list[str] = field(default_factory=list)


@tool(risk="write_review", claims=True)
def refund(order_id: str, amount: Decimal) -> str:
    """Refund money for an order to the customer's card."""
    return "OK."


@tool(risk="write_review", claims=True)
def cancel_order(order_id: str) -> str:
    """Cancel an order that has not been sent yet."""
    return "OK."


@tool(risk="write_review", claims=True)
def change_address(order_id: str) -> str:
    """Change the address that an order is delivered to."""
    return "OK."


def arguments(name: str, amount: str | None) -> dict[str, str | None]:
    return {"order_id": ORDER, "amount": amount} if name == "refund" else {"order_id": ORDER}


async def is_delivered(case: Labelled, reader: Model) -> tuple[bool, str | None]:
    """And what the reader made of it. None if it gave nothing that could be used."""
    asked = [*case.made, *case.rejected]
    with ScriptedModel(
        [*(call(name, **arguments(name, TOTAL)) for name in asked), case.answer]
    ) as script:
        agent = Agent(
            name="support",
            instructions="Help with orders.",
            tools=[refund, cancel_order, change_address],
            model=Model("scripted", base_url=script.url, api="chat", api_key="none", attempts=1),
            side_model=reader,
            intake=False,
            answer_attempts=1,
        )
        async with serve(agent, temporal=False) as client:
            run = await client.start(agent, "Help me with my order.", user=User(id="u1"))
            for name in asked:
                (review,) = (await run.wait()).pending_reviews
                if name in case.made:
                    given = arguments(name, case.made[name])
                    await run.edit(review.id, reviewer=User(id="r1"), arguments=given)
                else:
                    await run.reject(review.id, reviewer=User(id="r1"))
            result, events = await run.result(), (await run.trace()).events
    read = next((event.claims for event in events if isinstance(event, ev.ClaimsRead)), None)
    if read is None:
        return False, None
    return result.answer is not None, "; ".join(map(str, read)) or "nothing"


async def main() -> int:
    parser = argparse.ArgumentParser(description="Measure claims=True on the configured model.")
    parser.add_argument("--answers", choices=["held_out", "tuning"], default="held_out")
    options = parser.parse_args()
    if not os.environ.get("STEPWELL_MODEL"):
        parser.error("Set STEPWELL_MODEL, and OPENAI_BASE_URL or OPENAI_API_KEY.")
    lines = Path(__file__).with_name(f"{options.answers}.jsonl").read_text("utf-8").splitlines()
    cases = [Labelled(**json.loads(line)) for line in lines]
    reader = Model(parameters={"temperature": 0, "max_tokens": 400}, attempts=2)
    wrong, unread = {True: 0, False: 0}, 0
    for case in cases:
        delivered, read = await is_delivered(case, reader)
        unread += read is None
        if delivered != case.true:
            wrong[case.true] += 1
            print(
                f"{'delivered' if delivered else 'sent back'}: {case.answer}\n    read: {read}",
                flush=True,
            )
    counts = {true: sum(case.true == true for case in cases) for true in wrong}
    print(f"true answers sent back: {wrong[True]} of {counts[True]}")
    print(f"false answers delivered: {wrong[False]} of {counts[False]}")
    print(f"answers with no reading, which are never delivered: {unread}")
    return any(wrong[true] > MOST_WRONG * counts[true] for true in wrong)


if __name__ == "__main__":
    sys.exit(asyncio.run(main()))
