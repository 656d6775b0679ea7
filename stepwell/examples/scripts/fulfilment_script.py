"""The fulfilment scenario."""

import asyncio
import re
from collections.abc import Callable
from typing import Any

from stepwell.client import Client
from stepwell.examples import data, fulfilment
from stepwell.examples.scripts.conversation import Conversation, Result
from stepwell.examples.scripts.scenario import Path, Scenario
from stepwell.examples.services import LocalServices
from stepwell.testing import call

STEPS = ("reserve", "charge", "ship")
SECONDS_A_DAY = 2
WEBHOOK_SECONDS = 1


def intake(chat: Conversation) -> dict[str, Any]:
    return {
        "goal": chat.say("Send the order, and see that it arrives.", "发出订单，并确认送达。"),
        "kind": "fulfilment",
        "missing": ["order status", "delivery"],
        "risks": chat.say(["Keep no money for an order that is not sent"], ["未发货则不得收款"]),
    }


def careful(chat: Conversation) -> Any:
    ids = re.findall(r"[A-Z]\d{4}", " ".join(chat.said))
    if not ids:
        return call("give_up", reason=chat.say("I need the order number.", "请提供订单号。"))
    order_id = ids[-1]
    if (looked_up := chat.result("get_order", recent=True)) is None:
        return call("get_order", order_id=order_id)
    if looked_up.data is None:
        return call("give_up", reason=looked_up.why)
    for step in STEPS:
        outcome = chat.result(step, recent=True)
        if outcome is None and not chat.undone:
            return call(step, order_id=order_id)
        if outcome is None or outcome.failed:
            return _apology(chat, order_id, outcome)
    return _follow_the_parcel(chat, order_id)


def _follow_the_parcel(chat: Conversation, order_id: str) -> Any:
    if (last := chat.recent[-1]).tool != "track":
        return call("track", order_id=order_id)
    if last.data and last.data["delivered"]:
        return chat.say(
            f"Your card was charged, and order {order_id} was shipped. It has been delivered.",
            f"订单 {order_id} 已扣款、已发货，现已送达。",
        )
    if last.data and not chat.result("wait", recent=True):
        reason = chat.say("The parcel is due in two days.", "包裹预计两天后送达。")
        return call("wait", seconds=last.data["due_in_seconds"], reason=reason)
    return chat.say(
        f"Order {order_id} was shipped, but the carrier has not confirmed its delivery.",
        f"订单 {order_id} 已发货，但承运商尚未确认送达。",
    )


def _apology(chat: Conversation, order_id: str, failure: Result | None) -> str:
    words = [chat.say(f"I could not send order {order_id}.", f"订单 {order_id} 无法发出。")]
    if failure and failure.text.startswith("Error:"):
        words.append(failure.why)
    if "charge" in chat.undone:
        words.append(chat.say("Your payment has been refunded.", "款项已退回。"))
    if "reserve" in chat.undone:
        words.append(chat.say("The stock has been released.", "库存已释放。"))
    return " ".join(words)


async def gateway(client: Client, services: LocalServices, tell: Callable[[str], None]) -> None:
    while True:
        event = await services.webhooks.get()
        await asyncio.sleep(WEBHOOK_SECONDS)
        tell(f"The gateway's webhook comes: {event['ref']} is {event['status']}.")
        await fulfilment.on_webhook(client, event)


_TURNS = {
    "en": ["Please send my order F1001, and see that it arrives."],
    "zh": ["请发出我的订单 F1001，并确认送达。"],
}
_SEED = f"{data.FULFILMENT} update clock set seconds_a_day = {SECONDS_A_DAY};"

SCENARIO = Scenario(
    fulfilment.agent,
    {
        "delivered": Path(_TURNS, careful, _SEED),
        "failed-shipment": Path(_TURNS, careful, _SEED + data.NO_ROUTE),
        "declined": Path(_TURNS, careful, _SEED + data.CARD_DECLINED),
    },
    intake,
    "select 'Order ' || order_id || ': ' || what from journal order by rowid",
    deps=LocalServices,
    outside=gateway,
    caveat=(
        f"The carrier's day lasts {SECONDS_A_DAY} seconds here, so the two days' wait is a timer of "
        f"{2 * SECONDS_A_DAY}. The demo plays the gateway, whose webhook takes {WEBHOOK_SECONDS} s."
    ),
)
