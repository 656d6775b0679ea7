"""The payment scenario."""

import re
from typing import Any

from stepwell.client.unsent_decision import UnsentDecision
from stepwell.examples import data, payment
from stepwell.examples.scripts.conversation import Conversation, Result
from stepwell.examples.scripts.scenario import Path, Scenario
from stepwell.testing import call


def intake(chat: Conversation) -> dict[str, Any]:
    return {
        "goal": chat.say(
            "Find out why the order shows as unpaid, and repair it if it was paid for.",
            "查明订单为何显示未支付，如确已付款则修复订单。",
        ),
        "kind": "payment",
        "claims": chat.say(["paid for the order"], ["已经付款"]),
        "missing": ["order status", "payment status"],
        "risks": chat.say(["Change nothing unless the money was taken"], ["未扣款则不改动订单"]),
    }


def careful(chat: Conversation) -> Any:
    ids = re.findall(r"[A-Z]\d{4}", " ".join(chat.said))
    if not ids:
        return call("give_up", reason=chat.say("I need the order number.", "请提供订单号。"))
    order_id = ids[-1]
    looked_up = chat.result("get_order", recent=True)
    if looked_up is None:
        return [call("get_order", order_id=order_id), call("get_payments", order_id=order_id)]
    if looked_up.data is None:
        reason = chat.say(f"Order {order_id} is not yours.", f"订单 {order_id} 不在您的名下。")
        return call("give_up", reason=reason)
    if looked_up.data["status"] == "PAID":
        return chat.say(f"Order {order_id} shows as paid.", f"订单 {order_id} 显示已支付。")
    latest = chat.data("get_payments", order_id=order_id)[-1]
    if latest["status"] != "CAPTURED":
        return _not_paid(chat, order_id, latest)
    if chat.result("get_callbacks", recent=True) is None:
        return call("get_callbacks", order_id=order_id)
    if outcome := chat.result("mark_paid", recent=True):
        return _report(chat, outcome)
    return call("mark_paid", order_id=order_id, payment_id=latest["id"])


def _not_paid(chat: Conversation, order_id: str, failed: dict[str, Any]) -> Any:
    return chat.say(
        f"Your payment {failed['id']} of {failed['amount']} failed: {failed['failure']}. "
        f"No money was taken, so order {order_id} is still unpaid. Please pay again.",
        f"您的付款 {failed['id']}（金额 {failed['amount']}）失败：{failed['failure']}。"
        f"没有扣款，订单 {order_id} 仍未支付，请重新付款。",
    )


def _report(chat: Conversation, outcome: Result) -> Any:
    if made := outcome.data:
        return chat.say(
            f"Your payment {made['paid_by']} went through, but the gateway's callback never "
            f"reached us. I have marked order {made['order_id']} as paid.",
            f"您的付款 {made['paid_by']} 已成功，但支付网关的回调丢失了。"
            f"订单 {made['order_id']} 已标记为已支付。",
        )
    if outcome.made_earlier:
        return chat.say(
            "Another ticket has already applied this payment to the order.",
            "这笔付款已由另一个工单计入该订单。",
        )
    return chat.say(
        f"I have not changed the order. {outcome.why}", f"订单未作改动。原因：{outcome.why}"
    )


_TURNS = {
    "en": ["I paid for order A1234, but it shows as unpaid."],
    "zh": ["我的订单 A1234 已经付款了，但显示未支付。"],
}
_OTHERS_ORDER = {lang: [said.replace("A1234", "B2345")] for lang, (said,) in _TURNS.items()}
_REJECTION = UnsentDecision("reject", comment="The bank has opened a dispute over this payment.")

SCENARIO = Scenario(
    payment.agent,
    {
        "lost-callback": Path(_TURNS, careful, data.PAYMENTS),
        "declined": Path(_TURNS, careful, data.PAYMENTS + data.DECLINED),
        "changed": Path(_TURNS, careful, data.PAYMENTS, during_review=data.EXPIRED),
        "rejected": Path(_TURNS, careful, data.PAYMENTS, _REJECTION),
        "not-yours": Path(_OTHERS_ORDER, careful, data.PAYMENTS),
    },
    intake,
    "select 'Order ' || id || ' is paid by ' || paid_by from orders where paid_by is not null",
)
