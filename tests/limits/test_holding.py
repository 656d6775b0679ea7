"""What a run holds, hands over and returns."""

import json
from types import SimpleNamespace
from unittest.mock import AsyncMock

import pytest
from temporalio import workflow

from stepwell.loop import state
from stepwell.loop.rules import (
    compaction,
    conversation,
    model_reply,
    result,
    stop_conditions,
    sub_agents,
    tool_calls,
)
from stepwell.schemas import events as ev
from stepwell.schemas.call_results import (
    ToolReturned,
)
from stepwell.schemas.calls import Action, Blob, Call
from stepwell.schemas.jobs import Reply
from stepwell.schemas.reviews import Hold, Rule
from stepwell.schemas.state import Change, Fact, Flag, State
from stepwell.workflows.continue_as_new import ContinueAsNew
from stepwell.workflows.sub_agents import _history_is_full
from tests.helpers import Shop, agent
from tests.limits.kit import KB, MB, padded
from tests.rules import Journal, spec_for


def asked_for(count):
    journal = Journal(spec_for(Shop().agent()))
    wanted = [Call(tool="get_order", arguments={"order_id": f"A{n}"}) for n in range(count)]
    journal.record(model_reply.replied(journal.run, Reply(model="m", calls=wanted)))
    return journal


def hold(journal, texts):
    for each, text in zip(list(journal.run.calls), texts, strict=True):
        held = Hold(reason="Look.", rules=[Rule()])
        result = ToolReturned(observation=tool_calls.observation(each, "ok", text), hold=held)
        journal.record(tool_calls.call_finished(journal.run, each, result))


@pytest.mark.parametrize(("over", "cut"), [(0, False), (1, True)])
def test_512_kb_of_held_results(over, cut):
    texts = ["x" * 30_000] * 17
    last = "y" * (512 * KB - len(json.dumps([*texts, ""], separators=(",", ":"))) + over)
    hold(journal := asked_for(18), [*texts, last])
    shown = [review.content for review in journal.run.reviews]
    assert shown == [*texts, "y" * 1999 + "…" if cut else last]


@pytest.mark.parametrize(("over", "count"), [(0, 8), (1, 7)])
def test_a_parent_is_shown_200_kb_of_reviews(over, count):
    hold(journal := asked_for(8), ["x"] * 8)
    for review in journal.run.reviews:
        review.content += "x" * (25 * KB - len(review.to_bytes()))
    review.content += "x" * over
    assert sub_agents.reviews_for_parent(journal.run) == journal.run.reviews[:count]


def test_a_context_of_10_000_entries():
    journal = Journal(spec_for(agent()))
    journal.record(ev.Said(text="More.", message_id="m") for _ in range(9998))
    assert (len(journal.run.context), compaction.due(journal.run)) == (10_000, None)
    journal.record(ev.Said(text="More.", message_id="m"))
    assert compaction.due(journal.run).keep <= 5000


@pytest.mark.parametrize(
    ("window", "tokens"), [(10**7, 6 * MB // 3), (128_000, 112_000), (8000, 6000)]
)
def test_a_context_fills_6_mb_or_the_window_less_room_for_a_reply(window, tokens):
    journal = Journal(spec_for(agent(), window))
    journal.record(ev.Said(text="x" * (tokens // 4), message_id="m") for _ in range(10))
    for more, due in ((0, False), (1, True)):
        fuller = Journal(journal.run.spec)
        fuller.record(each.model_copy() for each in journal.events[2:])
        room = tokens - fuller.run.context_tokens - 12
        fuller.record(ev.Said(text="xxx" * (room + more), message_id="m"))
        assert fuller.run.context_tokens == tokens + more
        assert bool(compaction.due(fuller.run)) == due


@pytest.mark.parametrize("over", [0, 1])
def test_the_next_run_takes_over_1200_kb_of_context(over):
    journal = Journal(spec_for(agent()))
    journal.record(ev.Said(text="x" * 100 * KB, message_id="m") for _ in range(11))
    journal.record(last := ev.Said(text="x", message_id="m"))
    last.text += "x" * (1200 * KB + over - sum(len(e.to_bytes()) for e in journal.events[1:]))
    taken = conversation.inherited(journal.run).entries
    assert (taken == journal.events[1:], taken[-1]) == (not over, last)


@pytest.mark.parametrize("over", [0, 1])
def test_the_state_keeps_100_facts_and_30_of_each_other_list_and_shows_30_facts(over):
    facts = [Fact(key=f"f{n}", value="v", source="c1", tool="t") for n in range(100 + over)]
    items = [str(n) for n in range(30 + over)]
    flags = [Flag(text=item, source="c1") for item in items]
    change = Change(facts=facts, claims=items, missing=items, untrusted=items, flags=flags)
    kept = state.changed(State(), change)
    assert (kept.facts, kept.flags) == (facts[over:], flags[over:])
    assert kept.claims == kept.missing == kept.untrusted == items[over:]
    shown = state.short_form(State(facts=facts[: 30 + over]))
    assert (shown.count(" = "), "f0 = " in shown) == (30, not over)


def history_of(monkeypatch, events, size):
    info = SimpleNamespace(
        get_current_history_length=lambda: events, get_current_history_size=lambda: size
    )
    monkeypatch.setattr(workflow, "info", lambda: info)


@pytest.mark.parametrize("at", [(4000, 0, 0), (0, 3 * MB, 0), (0, 0, 1000)])
def test_a_run_continues_as_new_after_4000_events_3_mb_or_1000_signals(monkeypatch, at):
    runner = SimpleNamespace(
        run=Journal(spec_for(agent())).run, journal=SimpleNamespace(listeners=[])
    )
    for (length, size, turns), due in (([max(n - 1, 0) for n in at], False), (at, True)):
        history_of(monkeypatch, length, size)
        assert ContinueAsNew(runner, None, SimpleNamespace(handled=turns), None).due() == due


@pytest.mark.parametrize("over", [0, 1])
async def test_a_run_of_900_kb_crosses_in_history_and_a_larger_one_through_the_store(
    monkeypatch, over
):
    journal = Journal(spec_for(agent()))
    journal.run.context[-1].text += "x" * (900 * KB + over - len(journal.run.to_bytes()))
    blob, info = (
        Blob(digest="d", size=1),
        SimpleNamespace(run_id="1", original_execution_run_id="1"),
    )
    monkeypatch.setattr(workflow, "info", lambda: info)
    runner = SimpleNamespace(
        run=journal.run,
        journal=SimpleNamespace(listeners=[], outbox=[], backlog=0),
        await_flushes=AsyncMock(),
        is_flushing=False,
        execute=AsyncMock(return_value=blob),
    )
    continuation = ContinueAsNew(
        runner,
        SimpleNamespace(unread=[]),
        SimpleNamespace(late=[], callbacks=SimpleNamespace(kept=[])),
        lambda: True,
    )
    handover = await continuation._prepare()
    assert (handover.parked, handover.run == journal.run) == (blob if over else None, not over)
    assert (len(handover.to_bytes()) < 10 * KB) == over


@pytest.mark.parametrize(("late", "waits"), [(0, 1), (1, 2), (99, 4)])
async def test_continue_as_new_waits_for_a_few_flushes_that_began_meanwhile(
    monkeypatch, late, waits
):
    class Runner:
        journal, waited = SimpleNamespace(listeners=[], backlog=0), 0

        async def await_flushes(self):
            self.waited += 1
            self.is_flushing = self.waited <= late

    monkeypatch.setattr(workflow, "patched", lambda name: True)
    runner = Runner()
    await ContinueAsNew(runner, None, None, lambda: True)._await_idle()
    assert runner.waited == waits


def test_a_child_may_fill_its_parents_history_to_40_000_events_or_36_mb(monkeypatch):
    for length, size, full in ((40_000, 36 * MB, False), (40_001, 0, True), (0, 36 * MB + 1, True)):
        history_of(monkeypatch, length, size)
        assert _history_is_full() == full


def result_of(journal):
    journal.record(stop_conditions.cancelled(""))
    return result.ended(journal.run).result


@pytest.mark.parametrize("over", [0, 1])
def test_a_result_has_the_latest_30_pieces_of_evidence(over):
    journal = asked_for(30 + over)
    for each in list(journal.run.calls):
        journal.record(tool_calls.settle(journal.run, each, "ok", "Found."))
    ids = [each.id for each in result_of(journal).evidence]
    assert ids == [f"c{n + over}" for n in range(1, 31)]


@pytest.mark.parametrize("over", [0, 1])
def test_a_result_has_the_latest_256_kb_of_actions(over):
    def action(text):
        write = {"run_id": "r", "call": "c1", "tool": "refund", "arguments": {}, "key": "k"}
        return Action(**write, result=text, confirmed_by="tool")

    actions = [padded(action, KB + over), *[padded(action, KB)] * 255]
    journal = Journal(spec_for(Shop().agent()))
    journal.record(ev.Acted(action=each) for each in actions)
    result = result_of(journal)
    assert (result.actions, result.actions_omitted) == (actions[over:], over)
