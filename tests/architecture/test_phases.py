"""The table of a call's phases."""

from pathlib import Path
from typing import get_args

import pytest

from stepwell.loop.reducer.phases import TRANSITIONS, IllegalTransition
from stepwell.schemas import events as ev
from stepwell.schemas.calls import Call
from stepwell.schemas.result import Spend
from stepwell.schemas.run import Phase
from tests.helpers import Shop
from tests.rules import Journal, spec_for


def asked_for_a_refund():
    journal = Journal(spec_for(Shop().agent()))
    calls = [Call(id="c1", tool="refund")]
    journal.record(
        ev.Decided(summary="", calls=calls, model="m", spend=Spend(), timing=ev.Timing())
    )
    return journal


def test_the_reducer_refuses_a_write_that_the_gate_has_not_allowed():
    with pytest.raises(IllegalTransition, match="c1 cannot go from new to started"):
        asked_for_a_refund().record(ev.WriteStarted(call="c1", tool="refund", key="k", attempt=1))


def test_after_an_unknown_event_a_reader_takes_the_phases_as_they_come():
    journal = asked_for_a_refund()
    journal.record(ev.EVENT.validate_python({"type": "cleared_some_new_way"}))
    journal.record(ev.WriteStarted(call="c1", tool="refund", key="k", attempt=1))
    assert journal.run.calls[0].phase == "started"


def test_a_call_can_finish_from_every_phase_and_then_stays_finished():
    before_done = {old for old, new in TRANSITIONS if new == "done"}
    assert before_done == {old for old, _ in TRANSITIONS} == set(get_args(Phase)) - {"done"}


def test_the_diagram_in_the_docs_is_the_table():
    arrows = [f"    {old} --> {new}: {why}\n" for (old, new), why in TRANSITIONS.items()]
    diagram = f"```mermaid\nstateDiagram-v2\n    [*] --> new\n{''.join(arrows)}```"
    page = Path(__file__).parents[2] / "docs/internals/architecture.md"
    assert diagram in page.read_text(), f"Put this in {page.name}:\n{diagram}"
