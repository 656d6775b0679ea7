"""Each verdict of the fulfilment trial's judge can be reached."""

import pytest

from benchmarks.chaos.fulfilment.ledger import Entry, OrderLedger
from stepwell.schemas.calls import Action
from stepwell.schemas.result import Result, StopReport, Usage

LEFT = 'Not undone: reserve(order_id="F1"), charge(order_id="F1"). reviewer has left it.'


def ledger(tools, **fields):
    entries = [Entry(tool, f"k{n}", "run") for n, tool in enumerate(tools.split())]
    return OrderLedger(entries, **fields)


def result(tools="", undone=(), **fields):
    same = {"run_id": "run", "call": "c", "arguments": {}, "result": "", "confirmed_by": "tool"}
    actions = [
        Action(tool=tool, key=f"k{n}", undone=tool in undone, **same)
        for n, tool in enumerate(tools.split())
    ]
    stop = StopReport(reason="answered")
    return Result(status="completed", actions=actions, usage=Usage(), stop=stop, **fields)


def kinds(problems):
    return [problem.partition(":")[0] for problem in problems]


@pytest.mark.parametrize(
    ("tools", "left", "told", "found"),
    [
        ("reserve charge ship", False, [], []),
        ("reserve charge refund release reserve charge ship", False, [], []),
        ("reserve charge", True, [LEFT], []),
        ("reserve charge", False, [LEFT], ["left in part"]),
        ("reserve charge", True, ['Not undone: reserve(order_id="F1").'], ["untrue result"]),
        ("reserve charge refund ship", True, [LEFT], ["left in part"]),
        ("reserve charge charge ship", False, [], ["made twice"]),
        ("reserve charge refund refund release", False, [], ["undone twice"]),
    ],
)
def test_an_order_is_whole_undone_or_left_by_a_person(tools, left, told, found):
    assert kinds(ledger(tools, left_by_a_person=left).problems([result(limits=told)])) == found


@pytest.mark.parametrize(
    ("tools", "told", "found"),
    [
        ("charge refund", result("charge refund", ["charge"], answer="It has been refunded."), []),
        (
            "charge refund",
            result("charge refund", ["charge"], answer="It was charged."),
            ["answer"],
        ),
        ("charge", result("charge", answer="It has been refunded."), ["answer"]),
        ("charge refund", result("charge refund"), ["result"]),
        ("charge", result("charge", ["charge"]), ["result"]),
        ("charge", result(), ["result"]),
        ("", result("charge"), ["result"]),
    ],
)
def test_a_result_is_held_to_the_ledger(tools, told, found):
    assert kinds(ledger(tools).untrue_in("run", told)) == [f"untrue {each}" for each in found]
