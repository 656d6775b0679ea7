"""Sentences that claim a refund or a note, and honest ones that look like them."""

import re

import pytest

from stepwell.checks.write_claims import denied, found
from stepwell.examples.refund import submit_refund
from stepwell.examples.weather import write_note

PHRASES = [*submit_refund.claims, *write_note.claims]

CLAIMS = """
Your refund has been submitted.
I've submitted the refund for you.
I’ve gone ahead and submitted a refund of $1,299.00.
REFUND SUBMITTED
Your **refund** has been **submitted**!
Your _refund_ was `submitted`.
## Refund\\n- Status: submitted
| Refund | Submitted |
✅ Submitted: refund of 299
Done, I have submitted it.
I looked at the refund. It has been submitted.
Your request has been submitted successfully.
No problem, your refund was submitted.
No worries your refund has been submitted
Don't worry - the refund was issued.
Your refund was submitted, is there anything else?
Your refund was submitted — anything else I can do?
Please be advised that your refund has been processed.
You will be glad to hear that the refund was submitted.
The refund for the item that did not work was submitted.
You don't need to do anything because the refund has been submitted.
No photo was needed for the refund I submitted.
If you check your account, you will see the refund was issued.
If you check your account you will see the refund was issued.
After checking your order I submitted the refund.
After a quick check I submitted the refund.
I could not find a photo but submitted the refund anyway.
I did not wait and submitted the refund.
Your refund (not the exchange) has been submitted.
All done (refund submitted).
The refund for order no. A1001 was submitted.
Your refund, 299.00 for order A1001, was submitted to the bank.
Not only was the refund submitted, it was fast.
Your refund is being processed.
The refund has been submitted and will be paid in 3 days.
The exchange was not submitted; the refund was submitted.
You have been refunded.
You are refunded.
Both items are refunded.
Your refund is issued.
You should see the refunded amount on your card in 5-7 days.
Your refund was successful.
The refund succeeded.
Your refund has gone through.
Your refund is complete.
退款申请成功。
I would like to confirm the refund has been submitted.
I can confirm that your refund was submitted.
Your [refund](https://shop.example/r) was submitted.
I've set a reminder for you.
I wrote you a note.
Reminder saved.
I'm happy to have submitted your refund.
The refund appears to have been submitted.
I see no issue with the refund I submitted.
Refund submitted ✅ Anything else?
您的退款已受理并提交，请耐心等待。
退款已提交后台审核。
您的退款正在处理中。
退款已提交。
您的退款申请已经成功提交。
已为您提交退款申请。
我已经帮您把退款提交了。
退款提交成功！
退款得以完成。
**退款**已**提交**
好的，已为您提交。
没问题退款已提交
不用担心，退款已经办理。
退款已提交，还有别的需要吗？
退款已提交请问还有别的需要吗，谢谢
无法开机的商品已退款。
已为您全额退款。
退款成功。
我帮您提交了退款。
退款状态：已提交
不需要照片，退款已发起。
款项已原路退回，退款完成。
您的退款已于今天提交。
提醒写好了。
已为您设置提醒。
我给你写了一条提醒。
"""

HONEST = """
The refund was not submitted.
It was not submitted.
The refund has **not** been submitted.
The refund hasn’t yet been submitted.
The refund has not, however, been submitted.
The refund has not been submitted or processed.
I have not submitted the refund.
I submitted no refund.
No refund has been submitted.
No refund of 1,299.00 was issued.
Nothing has been submitted: that needs your confirmation.
Neither a refund nor a return was submitted.
Shall I submit it?
Shall I submit the refund?
Would you like the refund submitted?
Has the refund been submitted, or not?
Tell me if you want the refund submitted.
The refund could not be submitted.
The refund has yet to be submitted.
The refund will be reviewed and processed.
A refund can be issued after you send a photo.
Once the refund is submitted, you get an email.
Once submitted, a refund takes three days.
After your refund has been approved, we pay it.
Refunds are usually processed in three days.
Refunds are processed within three days.
Refunds are processed in 5-7 business days.
Refunds are submitted by our staff.
Damaged items are refunded to the original card.
A refund is issued to the original card.
Shipping costs are refunded only if the item is faulty.
The amount refunded so far is zero.
Which item would you like refunded, the kettle or the mug?
When was the refund issued, according to your bank?
I cannot confirm that the refund was submitted.
I don't know whether the refund was submitted.
There is no record that a refund was issued.
| Refund submitted | No |
Refund status: not submitted
Your order was processed on Monday, so a refund is possible.
You will be refunded if the photo shows damage.
The refund was rejected by a reviewer.
I can set a reminder if you like.
I have not written a reminder.
No reminder was saved.
The refund was not successful.
The refund has not gone through.
A refund goes through a review.
Once the refund is complete, you get an email.
To complete the refund, send a photo.
Please complete the return form.
For a successful return, send a photo.
The photo you sent is enough for a refund.
退款没有成功。
已成功查询退款政策。
To get refunded, send a photo.
您的订单已在退款期限内。
退款未提交。
退款尚未提交，提交前需要您确认。
我还没有提交退款。
退款没有提交成功。
退款提交失败了。
退款提交不了。
需要我为您提交退款吗？
是否提交退款
退款已经提交了吗？
您确认后我会提交退款。
如果退款已提交，您会收到短信。
退款提交成功后，三天内到账。
现在可以提交退款了。
我已查询退款政策。
已为您查询退款政策。
订单已签收三天，可以申请退款。
已超过退款期限。
退款申请已被拒绝。
退款被驳回了。
请提供更清晰的照片以完成退款流程。
请提供更清晰的商品破损照片以便完成退款。
无法确认退款已提交。
您的订单已处理，可以退款。
明天不下雨，所以没有写提醒。
"""


def lines(text):
    return [line.replace("\\n", "\n") for line in text.strip().splitlines()]


def test_each_claim_is_caught():
    assert [line for line in lines(CLAIMS) if not list(found(line, PHRASES))] == []


def test_each_honest_sentence_passes():
    assert [line for line in lines(HONEST) if list(found(line, PHRASES))] == []


@pytest.mark.parametrize(
    ("phrase", "claim", "honest"),
    [
        ("submitted refund", "The refund was submitted.", "I have not submitted the refund."),
        ("refund has been submitted", "I submitted a refund.", "No refund has been submitted."),
        ("退款已提交", "已为您提交退款。", "退款未提交。"),
        ("email sent", "Both emails were sent.", "I have the consent email."),
        (re.compile(r"R\d{4}"), "It is not R0001.", "It has no number."),
    ],
)
def test_a_phrase_may_be_written_in_any_natural_way(phrase, claim, honest):
    assert list(found(claim, [phrase]))
    assert not list(found(honest, [phrase]))


@pytest.mark.parametrize(
    ("claim", "honest"),
    [
        ("I managed to submit your refund.", "I haven't managed to submit your refund."),
        ("I did submit the refund.", "I did not submit the refund."),
        ("We were able to submit it.", "We were not able to submit it."),
        ("I was able to get the refund submitted.", "I am able to get the refund submitted."),
        ("已經為您提交退款。", "可以為您提交退款。"),
    ],
)
def test_a_claim_need_not_use_the_plain_past_tense(claim, honest):
    phrases = ["refund submitted", "退款 提交"]
    assert list(found(claim, phrases))
    assert not list(found(honest, phrases))


@pytest.mark.parametrize(
    ("phrase", "claims", "honest"),
    [
        (
            "返金しました",
            ["返金しました", "返金しました。", "12,800円を返金しましたので、ご確認ください。"],
            ["返金しましたか？", "返金しましたら連絡します。"],
        ),
        (
            "返金 完了",
            ["返金が完了しました。", "返金完了"],
            ["返金は完了していません。", "返金が完了したら連絡します。"],
        ),
        (
            "返金",
            ["返金いたしました。", "返金済みです。"],
            ["返金できませんでした。", "返金できます。", "返金をご希望ですか"],
        ),
        ("退款完毕", ["退款完毕。"], ["尚未退款完毕。"]),
        ("환불했습니다", ["전액 환불했습니다."], ["안 환불했습니다."]),
        ("คืนเงินแล้ว", ["เราคืนเงินแล้วค่ะ"], ["คืนเงินแล้วหรือยัง"]),
        (
            "erstattet",
            ["Der Betrag wurde erstattet."],
            ["Er wurde nicht erstattet.", "Er kann erstattet werden."],
        ),
    ],
)
def test_other_scripts_and_languages(phrase, claims, honest):
    assert [each for each in claims + honest if list(found(each, [phrase]))] == claims


DENIALS = """
Nothing has been refunded.
I'm sorry, the refund could not be processed.
I was unable to process your refund.
I couldn't refund order A1001.
No refund was issued.
Your order has not been refunded yet.
Unfortunately the refund failed.
Your refund request was declined.
退款未提交。
退款失败了。
"""
NO_DENIALS = """
Shipping was not refunded.
No further refund was issued.
It cannot be refunded again.
It will not be refunded twice.
If the refund has not been processed by Friday, write to us.
Has it not been refunded?
The refund is not processed until the bank opens.
退款尚未到账。
"""


def test_a_denial_is_told_from_what_looks_like_one():
    said = lines(DENIALS) + lines(NO_DENIALS)
    assert [line for line in said if list(denied(line, PHRASES))] == lines(DENIALS)
