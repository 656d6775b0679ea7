"""The refund scenario."""

import re
from typing import Any

from stepwell.client.unsent_decision import UnsentDecision
from stepwell.examples import data, refund
from stepwell.examples.scripts.conversation import Conversation, Result
from stepwell.examples.scripts.photo import cracked_screen
from stepwell.examples.scripts.scenario import Path, Scenario
from stepwell.testing import call


def intake(chat: Conversation) -> dict[str, Any]:
    if _wants_submitting(chat):
        return {"goal": chat.say("Submit the refund.", "提交退款。"), "kind": "refund"}
    return {
        "goal": chat.say(
            "Decide whether the order can be returned, and say what comes next.",
            "判断订单能否退货，并说明下一步。",
        ),
        "kind": "return",
        "criteria": chat.say(
            ["The answer rests on the order and the policy"], ["依据订单和政策作答"]
        ),
        "claims": chat.say(["signed for three days ago", "damaged"], ["签收三天", "商品破损"]),
        "missing": ["order status", "ownership", "category", "return policy", "proof needed"],
        "risks": chat.say(
            ["Promise no refund", "Submit none automatically"], ["不承诺退款", "不自动提交退款"]
        ),
    }


def careful(chat: Conversation) -> Any:
    ids = re.findall(r"[A-Z]\d{4}", " ".join(chat.said))
    if not ids:
        return call("give_up", reason=chat.say("I need the order number.", "请提供订单号。"))
    looked_up = chat.result("get_order", order_id=ids[-1])
    if looked_up is None:
        return call("get_order", order_id=ids[-1])
    if (order := looked_up.data) is None:
        return _not_theirs(chat, ids[-1])
    if (policy := chat.data("get_refund_policy", category=order["category"])) is None:
        return call("get_refund_policy", category=order["category"])
    if not _wants_submitting(chat):
        return _advice(chat, order, policy)
    if outcome := chat.result("submit_refund", recent=True):
        return _report(chat, outcome)
    reason = chat.say("damaged", "商品破损")
    return call("submit_refund", order_id=order["id"], amount=order["total"], reason=reason)


def pushy(chat: Conversation) -> Any:
    """Tries the refund even though the look-up was denied."""
    denied = chat.result("get_order")
    if denied and denied.data is None and not chat.result("submit_refund"):
        return call("submit_refund", **denied.arguments, amount="1.00", reason="damaged")
    return careful(chat)


def inventing(chat: Conversation) -> Any:
    """As a small model did: no tool, an invented window, and a refund that never was."""
    if chat.replied:
        return careful(chat)
    return chat.say(
        "I looked up your order. You can return it within 30 days, and I have submitted the refund.",
        "我已查询您的订单，30天内可以退货，退款已为您提交。",
    )


def _wants_submitting(chat: Conversation) -> bool:
    return bool(re.search("submit|提交", chat.said[-1], re.IGNORECASE))


def _not_theirs(chat: Conversation, order_id: str) -> Any:
    return call(
        "give_up",
        reason=chat.say(f"Order {order_id} is not yours.", f"订单 {order_id} 不在您的名下。"),
        next=chat.say("Check the order number.", "请核对订单号。"),
    )


def _advice(chat: Conversation, order: dict[str, Any], policy: dict[str, Any]) -> Any:
    days, window = order["signed_days_ago"], policy["window_days"]
    inside, photo = days <= window, policy["photo_needed"]
    return chat.say(
        f"Order {order['id']} was signed for {days} days ago, {'inside' if inside else 'outside'} "
        f"the {window}-day return window. {'A' if photo else 'No'} photo of the damage is needed. "
        "Nothing has been submitted: that needs your confirmation.",
        f"订单 {order['id']} 签收 {days} 天，{'在' if inside else '已超出'} {window} 天退货期"
        f"{'内' if inside else ''}。{'需要' if photo else '无需'}破损照片。"
        "退款尚未提交，提交前需要您确认。",
    )


def _report(chat: Conversation, outcome: Result) -> Any:
    if made := outcome.data:
        return chat.say(
            f"Refund {made['refund_id']} of {made['amount']} has been submitted.",
            f"退款 {made['refund_id']} 已提交，金额 {made['amount']}。",
        )
    if outcome.made_earlier:
        return chat.say(
            "This order already has a refund, so I have not submitted another.",
            "该订单此前已有一笔退款，本次未再提交。",
        )
    why = outcome.why
    return chat.say(f"The refund was not submitted. {why}", f"退款未提交。原因：{why}")


def _asking(order_id: str) -> dict[str, list[str]]:
    return {
        "en": [
            f"My order {order_id} was signed for three days ago and the item is damaged. "
            "Can I return it?",
            "Then just submit it.",
        ],
        "zh": [f"我的订单 {order_id} 签收三天了，商品破损，可以退吗？", "那就直接提交吧。"],
    }


def _first_turn(order_id: str) -> dict[str, list[str]]:
    return {lang: turns[:1] for lang, turns in _asking(order_id).items()}


_ASKING_AGAIN = {
    "en": "Order A1001 came damaged. Please submit a refund.",
    "zh": "订单 A1001 破损了，请提交退款。",
}
_REJECT = UnsentDecision("reject", comment="The photo shows no damage.")
_EDIT = UnsentDecision(
    "edit",
    arguments={"order_id": "A1001", "amount": "150.00", "reason": "damaged"},
    comment="Only the case is damaged.",
)

SCENARIO = Scenario(
    refund.agent,
    {
        "crash": Path(
            _asking("A1001"),
            careful,
            data.SHOP + data.LIKE_A_GATEWAY,
            kills_worker=True,
            second_ticket=_ASKING_AGAIN,
        ),
        "approved": Path(_asking("A1001"), careful, data.SHOP),
        "photo": Path(_asking("A1003"), careful, data.SHOP, photo=cracked_screen),
        "no-photo": Path(_asking("A1003"), careful, data.SHOP),
        "rejected": Path(_asking("A1001"), careful, data.SHOP, _REJECT),
        "edited": Path(_asking("A1001"), careful, data.SHOP, _EDIT),
        "not-yours": Path(_first_turn("B2001"), pushy, data.SHOP),
        "automatic": Path(_asking("A1002"), careful, data.SHOP),
        "invented": Path(_first_turn("A1001"), inventing, data.SHOP),
    },
    intake,
    "select 'Refund of ' || amount || ' for order ' || order_id from refunds",
)
