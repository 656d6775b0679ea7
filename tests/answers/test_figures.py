"""Grounding compares values, and accepts what is plainly worked out from them."""

import json
import subprocess
import sys
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from stepwell import Agent, tool
from stepwell.checks.figures import spellings, ungrounded
from tests.helpers import finish

ORDER = json.dumps(
    {
        "id": "K7310",
        "placed": "2025-08-11",
        "arrived_at": "2025-08-14T16:45:00Z",
        "lines": [
            {"name": "lamp", "price": "47.50", "qty": 1},
            {"name": "bulb", "price": "6.00", "qty": 4},
        ],
        "shipping": "3.95",
        "total": "75.45",
        "window_days": 28,
        "days_since_arrival": 9,
        "payout_days": "3-6",
        "parcel": "JD014600003828",
        "phone": "+14155550132",
        "card": "card_5518274",
    }
)
OTHERS = [
    '{"balance": "7654.30", "deposit_cents": 8250, "weight_kg": 3.1789, "humidity": 0.6349}',
    '{"amount": 43800, "currency": "JPY", "visitors": 2468000}',
    "My IBAN is NL91 ABNA 0417 1643 00, and I fly on October 19th.",
]

TRUE = """
Es sind 7.654,30 €. | Il reste 7\u202f654,30 €. | CHF 7'654.30 | 24,68,000 visits | ٧٦٥٤٫٣
The deposit is $82.50. | 82,50 € | 8250 cents | 4万3800円 | 4.38万円 | 四万三千八百円 | 約44,000円
3.2 kg | 3,18 kg | about 3 kg | about $75 | rund 7.700 € | 2.5 million visits | 63% | 63,5 %
August 14, 2025 | 14 Aug 2025 | the 14th of August | 14.08.2025 | 8/14/25 | 14/08/2025 | 14.08.
am 14. August 2025 | le 14 août 2025 | el 14 de agosto de 2025 | 2025年8月14日 | 8月14号 | 8/14
in August 2025 | on the 14th | August 11-14 | du 11 au 14 août | 8月11日至14日 | October 19, 2025
4:45 PM | 4:45 p.m. | 16h45 | 16 h 45 | 16.45 Uhr | 午後4時45分 | 下午4点45分 | 16:45 UTC
JD01 4600 0038 28 | JD-0146-0000-3828 | order K-7310 | #7310 | +1 (415) 555-0132
NL91ABNA0417164300 | the card ending in 8274 | ****8274 | 尾号8274
Step 1: pack. Step 2: send. | Schritt 2 | 第2步 | (1) pack (2) send | ① pack ② send | 1. May I help?
We answer 24/7. | 24h/24 et 7j/7 | 7×24小时 | 24時間365日 | I am 100% sure. | Turn on 2FA.
The bulbs cost $24.00. | The goods came to $71.50. | 5 items | 2 products | You have 19 days left.
The lamp and shipping make $51.45. | $47.50 + $6.00 = $53.50 | 2 bulbs at $6.00 are $12.00.
Two bulbs at $6.00 are $12.00. | Of $75.45, $47.50 is 63%. | 3 to 6 business days | eine 28-Tage-Frist
Return it by September 11, 2025. | bis zum 11.09.2025 | 9月11日まで | It took 3 days.
14-Aug-25 | Aug 14 '25 | 二〇二五年八月十四日
forty-seven dollars and fifty cents | sechs Euro | 七十五元四角五分
"""
FALSE = """
7.645,30 € | $765.43 | The deposit is $8,250. | ¥438.00 | 4.5万円 | 3.3 kg | 3.20 kg | 65%
It was $75. | about $90 | 2.6 million visits | The total is $75.54. | The total is $81.45.
The total is $79.40. | $28 | You have 47 days. | 56 days | 37 days | 11 items | $6,000
August 9, 2025 | August 28 | August 14, 2024 | 14 September 2025 | 11.04.2025 | le 17 août
2025年8月4日 | August 11-15 | September 12, 2025 | 2025-09-14 | in July 2025 | 8/28
4:45 AM | 16:54 | 3:45 PM | 上午4点45分 | JD01 4600 0038 29 | K7311 | K-7301 | ending in 8275
on 9/4 | 八月九日 | 12-28 days
$47.50 + $6.00 = $54.50 | two hundred dollars | cien euros | 九十元 | It is (64) of them.
"""


def cases(table):
    return [case.strip() for line in table.strip().splitlines() for case in line.split(" | ")]


def test_true_figures_pass():
    loose = {answer: ungrounded(answer, [ORDER, *OTHERS]) for answer in cases(TRUE)}
    assert {answer: items for answer, items in loose.items() if items} == {}


def test_wrong_figures_are_found():
    assert [answer for answer in cases(FALSE) if not ungrounded(answer, [ORDER, *OTHERS])] == []


@pytest.mark.parametrize(
    ("answer", "source"),
    [
        ("You paid $18.40.", '{"amount": 1840, "currency": "usd"}'),
        ("It came on 14 August 2025.", '{"created": 1755189900}'),
        ("It came on 14 August 2025.", '{"year": 2025, "month": 8, "day": 14}'),
        ("It came on 14 August 2025.", "report_20250814.csv"),
        ("Sales were $4.2 million.", '{"sales_millions": 4.2}'),
        ("It costs 12.5, or 1500.", "name,price,stock\nlamp,12.50,1500"),
        ("Version 2.10.4, at 10.0.0.7", '{"version": "2.10.4", "host": "10.0.0.7"}'),
        ("There are 45.", "[" * 5000 + "45" + "]" * 5000),
        ("0.00001 or 1e-05", '{"p": 1e-05}'),
    ],
    ids=lambda text: text[:30],
)
def test_other_forms_of_source(answer, source):
    assert ungrounded(answer, [source]) == []


def test_a_time_may_be_given_in_the_users_zone():
    now = datetime(2025, 8, 23, tzinfo=ZoneInfo("Asia/Tokyo"))
    assert ungrounded("8月15日 1:45", [ORDER], now=now) == []
    assert ungrounded("8月15日 1:45", [ORDER]) == ["8月15日", "1:45"]


def test_among_many_sums_only_that_of_the_named_rows_counts():
    trips = [[{"leg": f"X{n}", "price": 100 + n}, {"leg": f"Y{n}", "price": n}] for n in range(20)]
    assert ungrounded("X7 and Y7 cost $114.", [json.dumps(trips)]) == []
    assert ungrounded("X6 and Y6 cost $130.", [json.dumps(trips)]) == ["130"]


def test_an_earlier_answer_grounds_only_what_it_rightly_worked_out():
    earlier = ["$310 and $45 make $355. The fee is $99."]
    assert ungrounded("$355, and later $99", ["310", "45"], earlier=earlier) == ["99"]


def test_stored_results_are_searched_for_the_usual_spelling():
    assert "7654.3" in spellings("7.654,30") and "-08-14" in spellings("14 August")


async def test_instructions_and_descriptions_are_sources(serve):
    @tool(risk="read")
    async def track(parcel: str) -> str:
        """Track a parcel of the last 90 days."""
        return ""

    agent = Agent(name="a", instructions="Returns take 45 days.", tools=[track], grounded=True)
    script = ["Returns take 50 days.", "Returns take 45 days, and I can look back 90 days."]
    async with serve(agent, model=script) as client:
        result, _ = await finish(client)
    assert result.answer == script[1]


def test_the_languages_load_only_when_needed():
    code = "import sys, stepwell.checks.figures; sys.exit(bool({'babel', 'text_to_num'} & {*sys.modules}))"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
