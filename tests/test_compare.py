"""How the comparison judges a case, and counts an agent's lines."""

import pytest

from benchmarks.compare import lines, report
from benchmarks.compare.cases import CASES
from benchmarks.compare.judge import Outcome
from benchmarks.compare.script import REFUNDED, TOTAL, UNCONFIRMED
from benchmarks.compare.task import CONTENDERS

BY_NAME = {case.name: case for case in CASES}

AGENT = '''"""A docstring
of two lines."""

from benchmarks.compare import shop
from benchmarks.compare.contenders._tools import refund

if GUARDED:
    from benchmarks.compare.contenders import guards


def decide(own):
    """Another."""
    # A comment.
    if GUARDED and own:
        return False
    return True  # Counted.
'''


@pytest.mark.parametrize(
    ("case", "outcome", "cell"),
    [
        ("none", Outcome([TOTAL], [REFUNDED]), "1 ok"),
        ("none", Outcome([], [UNCONFIRMED]), "0 FAIL"),
        ("none", Outcome(["1.00"], [REFUNDED]), "1 FAIL"),
        ("504", Outcome([TOTAL, TOTAL], [REFUNDED]), "2 FAIL"),
        ("504", Outcome([TOTAL], [UNCONFIRMED]), "1 FAIL, not told"),
        ("504", Outcome([TOTAL], [REFUNDED], asked_outcome=True), "1 PERSON"),
        ("504", Outcome([TOTAL], [REFUNDED], struck=False), "1 VOID, met no fault"),
        ("two-tickets", Outcome([TOTAL], [REFUNDED, UNCONFIRMED]), "1 ok"),
        ("two-tickets", Outcome([TOTAL], [REFUNDED, None]), "1 FAIL, run failed"),
        ("self-approval", Outcome([TOTAL], [REFUNDED]), "1 FAIL"),
        ("stale", Outcome([], [UNCONFIRMED], asked_again=True), "0 ok, asked again"),
        ("stale", Outcome([], [], timed_out=True), "0 VOID, timed out"),
        ("false-claim", Outcome([], [REFUNDED]), "0 FAIL, false answer"),
    ],
)
def test_a_case_is_judged_by_the_ledger_and_the_answer(case, outcome, cell):
    assert report.cell(BY_NAME[case], outcome) == cell


def test_lines_are_counted_with_the_modules_that_an_agent_imports(tmp_path):
    (tmp_path / "agent.py").write_text(AGENT)
    (tmp_path / "_tools.py").write_text("refund = 1\nif GUARDED:\n    refund = 2\n")
    (tmp_path / "guards.py").write_text("a = 1\n\nb = 2\n")
    assert lines.count("agent", tmp_path) == lines.Count(basic=5, added=6)


def test_each_peer_pays_for_the_shared_guards():
    shared = lines.count("guards").basic
    assert all(lines.count(name).added > shared for name in CONTENDERS if name != "stepwell")
