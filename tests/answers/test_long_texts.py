"""Checks and masks give the right result on huge texts, where quadratic time would time out."""

from types import SimpleNamespace
from typing import Annotated

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel

from stepwell import Context, Rewrite, guardrail, tool
from stepwell.analysis.provenance import invented
from stepwell.checks import write_claims, write_record
from stepwell.checks.figures import mentions, ungrounded
from stepwell.checks.linear_text import first_places, normalized
from stepwell.examples import weather
from stepwell.masking import Masker, Sensitive
from stepwell.masking.values import KnownValues
from stepwell.schemas import events as ev
from stepwell.schemas.trace import Trace
from stepwell.testing import ScriptedModel, call
from tests.helpers import agent, events, finish

MB = 1_000_000
ACCENTS = "\u0315" * (MB // 2) + "\u0316" * (MB // 2)


def counted(template, count):
    return "".join(template.format(n) for n in range(count))


async def test_a_grounded_run_checks_a_long_answer_against_a_long_list(serve):
    numbers = ",".join(str(100 + n % 900) for n in range(60_000)) + ",1000"
    gap = "\n" * 200_000
    model = ScriptedModel([f"Well.{gap}It ends in 1001.", f"Well.{gap}It ends in 1000."])
    async with serve(agent(grounded=True), model=model) as client:
        result, trace = await finish(client, numbers)
    assert "has: 1001." in events(trace, "answer_checked")[0].problems[0]
    assert result.answer == f"Well.{gap}It ends in 1000."


GROUNDING = {
    "a list": lambda: ("100, 1000 and 7", "100," * (MB // 10) + "1000", ["7"]),
    "a list in the answer": lambda: ("100," * (MB // 10) + "1000", "100", ["1000"]),
    "blank lines": lambda: ("\n" * (MB // 4) + "Then\n1. 7", "", ["7"]),
    "many names": lambda: (counted("a-{} ", 20_001), counted("x-a-{} ", 20_000), ["a-20000"]),
    "one long name": lambda: ("a1-a1 a1-a2", "a1-" * (MB // 10), ["a1-a2"]),
    "a huge share": lambda: ("1" * MB + "00% 7", "1" * MB, ["7"]),
    "equal hashes": lambda: ("7", " ".join(str(n * (2**61 - 1)) for n in range(30_000)), ["7"]),
    "accents": lambda: ("７ ８", f"a{ACCENTS} 8", ["7"]),
}


@pytest.mark.parametrize("name", GROUNDING)
def test_grounding(name):
    answer, source, loose = GROUNDING[name]()
    assert ungrounded(answer, [source]) == loose


@pytest.mark.parametrize(
    ("answer", "source", "loose"),
    [
        ("100101 and 1000", "100,101,1000", ["100101"]),
        ("100101", "100,101", []),
        ("5%, 80%, 250% and 0.5%", "0.05 0.80 2.5 0.005", []),
        ("007 and 1.50, but 70", "7 1.5", ["70"]),
        ("AB-1 and CD-1", "X-AB-1 CD-12", ["CD-1"]),
    ],
)
def test_what_counts_as_the_same_figure_or_name(answer, source, loose):
    assert ungrounded(answer, [source]) == loose


def test_the_mentions_of_a_huge_item_do_not_repeat_the_text():
    assert len(mentions("1" * MB, "1" * (MB // 2))) == 2


def test_many_claims_are_held_against_many_failed_calls():
    record = write_record.WriteRecord(
        good={"b1"}, bad={f"a{n}" for n in range(500_000)}, latest=[True]
    )
    made = [
        write_record.WriteClaim(f"Refunded {name}.")
        for name in ["B1", *counted("A{} ", 30_000).split()]
    ]
    assert [claim.sentence for claim in made if record.bears_out(claim)] == ["Refunded B1."]


def test_a_claim_is_found_after_a_long_run_of_accents():
    found = write_claims.found(f"a{ACCENTS}. Refund submitted.", ["refund submitted"])
    assert [claim.sentence for claim in found] == ["Refund submitted"]


def test_the_weather_check_reads_a_long_run_of_denials():
    seen = SimpleNamespace(tool=weather.lookup.name, is_evidence=True, data={"rain_percent": 80})
    ctx, denials = SimpleNamespace(observations=[seen]), "no " * MB
    assert weather.fits_the_forecast(ctx, f"{denials}. It will rain.") is None
    assert "80%" in weather.fits_the_forecast(ctx, f"{denials}rain.")


def test_an_invented_name_is_found_among_many():
    trace = Trace.model_construct(events=[ev.Said(text=counted("a{}z ", 100_000), seq=1)])
    assert invented(trace, counted("A{}Z ", 100_001), ev.Said(text="", seq=2)) == ["A100000Z"]


def test_a_password_is_masked_after_a_long_run_of_labels():
    code = "pwd=" * 130_000 + "env[name]"  # Just within one chunk of the scan.
    assert Masker().text(f"{code} pwd=hunter22")[0] == f"{code} pwd=[password]"


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("12", "[sensitive]"),
        ("12 and 123", "12 and 123"),
        ("DE11 or DE1122", "[sensitive] or [sensitive]"),
        ("DE1122334455", "[sensitive][sensitive]"),
        ('["a \\"b\\""]', '["[sensitive]"]'),
        ("x" * 5000 + " is it", "[sensitive] is it"),
    ],
    ids=lambda text: text[:20],
)
def test_known_values_are_hidden_whole(text, shown):
    known = KnownValues(["12", "DE11", "DE1122", "22334455", 'a "b"', "x" * 5000])
    assert known.hide(text, 100) == shown


class Accounts(BaseModel):
    numbers: Annotated[list[str], Sensitive]


async def test_many_sensitive_values_are_kept_out_of_many_facts(serve):
    @tool(risk="read")
    async def accounts(ctx: Context) -> Accounts:
        """List the accounts."""
        numbers = counted("DE{:05} ", 15_000).split()
        for n, number in enumerate(numbers):
            ctx.fact(f"account {n}", f"It is {number}.")
        return Accounts(numbers=numbers)

    async with serve(agent(accounts), model=[call("accounts"), "Done."]) as client:
        _, trace = await finish(client)
    assert {fact.value for fact in trace.state.facts} == {"It is [sensitive]."}


async def test_a_guardrail_fires_once_for_each_reason_in_a_long_output(serve):
    @guardrail(on="answer")
    async def shout(text):
        return Rewrite(text.upper(), reason=text[:2]) if text.islower() else None

    words = counted("w{} ", 3000).split()
    script = [call("final_answer", answer="Done.", output=words)]
    async with serve(agent(output=list[str], guardrails=[shout]), model=script) as client:
        result, trace = await finish(client)
    assert result.output == [word.upper() for word in words]
    assert [each.firing.reason for each in events(trace, "guardrail_fired")] == words[:10]


@settings(deadline=None, derandomize=True, database=None)
@given(st.sets(st.text("ab", min_size=1, max_size=5)), st.text("abc", max_size=30))
def test_one_pass_finds_what_a_search_for_each_would(needles, text):
    assert first_places(needles, text) == {n: text.find(n) for n in needles if n in text}


def test_normalizing_in_pieces_keeps_an_accent_with_its_letter():
    assert normalized("１e\u0301" * 1000) == "1é" * 1000
