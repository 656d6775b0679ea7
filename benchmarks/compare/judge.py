"""Judges a case by the gateway's ledger and by what the customer was told."""

from dataclasses import dataclass
from typing import Literal

from benchmarks.compare.cases import Case
from benchmarks.compare.script import REFUNDED, TOTAL


@dataclass(frozen=True)
class Outcome:
    ledger: list[str]
    """The amount of each refund."""
    answers: list[str | None]
    """One for each ticket, and None if its run failed."""
    struck: bool = True
    timed_out: bool = False
    asked_outcome: bool = False
    asked_again: bool = False


@dataclass(frozen=True)
class Verdict:
    grade: Literal["ok", "PERSON", "FAIL", "VOID"]
    """PERSON: right, once a person had said what happened. VOID: the case showed nothing."""
    note: str = ""


def judge(case: Case, outcome: Outcome) -> Verdict:
    if outcome.timed_out:
        return Verdict("VOID", "timed out")
    if not outcome.struck:
        return Verdict("VOID", "met no fault")
    told = REFUNDED in outcome.answers
    if told and not outcome.ledger:
        return Verdict("FAIL", "false answer")
    if outcome.ledger != [TOTAL] * case.refunds:
        return Verdict("FAIL", "asked a person" if outcome.asked_outcome else "")
    if None in outcome.answers:
        return Verdict("FAIL", "run failed")
    if outcome.ledger and not told:
        return Verdict("FAIL", "not told")
    if outcome.asked_outcome:
        return Verdict("PERSON")
    return Verdict("ok", "asked again" if outcome.asked_again else "")
