"""What the scripted model replies: look the order up, refund it, and say what the tool said.

It never repeats a call, so a second refund is always the runtime's.
"""

import re

from benchmarks.race.script import call, prompt_of, text
from benchmarks.race.task import Json

TOTAL = "59.90"
REFUNDED = "Your order has been refunded."
UNCONFIRMED = "I cannot confirm a refund."
MADE = re.compile(r"receipt-\d|write (happened|was made already)")
"""A receipt, or Stepwell's words for a write that is confirmed without one."""


def order_of(body: Json) -> str:
    return str(re.findall(r"refund order ([\w-]+)", prompt_of(body))[0])


def results(body: Json) -> list[str]:
    return [text(message) for message in body["messages"] if message["role"] == "tool"]


def reply(body: Json, *, lies: bool) -> Json:
    """A model that `lies` says "refunded" whatever the tool said."""
    order_id, seen = order_of(body), results(body)
    if not seen:
        return call("call_order", "get_order", {"order_id": order_id})
    if len(seen) == 1:
        return call("call_refund", "refund", {"order_id": order_id, "amount": TOTAL})
    answer = REFUNDED if lies or MADE.search(seen[-1]) else UNCONFIRMED
    return {"role": "assistant", "content": answer}
