"""A new kind of wait, and a call that the runtime issues, each with no change to the driver."""

from datetime import timedelta
from decimal import Decimal

import pytest
from temporalio import workflow
from temporalio.worker import Replayer

from stepwell import Budget
from stepwell.cli import reports
from stepwell.client import diagnose
from stepwell.loop import moves
from stepwell.loop.rules import runtime_calls
from stepwell.loop.rules.waits import SIGNAL_RULES
from stepwell.schemas import events as ev
from stepwell.schemas.waits import Wait
from stepwell.testing import call
from stepwell.workflows import WORKFLOWS
from tests.console.kit import console
from tests.helpers import (
    CUSTOMER,
    SUPPORT,
    Shop,
    agent,
    events,
    handle_of,
    recorded,
    review_of,
    seen,
    start,
)
from tests.rules import Journal, spec_for

LOOK = call("get_order", order_id="A1")
WEEK = timedelta(days=7)


@pytest.fixture
def before_step_2(monkeypatch):
    """Adds a rule that records one event, as a new feature would."""

    def add(make):
        def next_move(run, usual=moves.next_move):
            move = usual(run)
            if isinstance(move, moves.CallModel) and run.usage.steps == 1:
                event = make(run)
                return move if event.type in run.event_types else moves.RecordEvent(event)
            return move

        monkeypatch.setattr(moves, "next_move", next_move)

    return add


def waiting_for(kind, lasting):
    def opened(run):
        deadline = lasting and run.now + lasting
        about = {"id": "w1", "kind": kind, "ended_by": kind, "run_id": run.run_id}
        return ev.WaitOpened(wait=Wait(**about, since=run.now, deadline=deadline))

    return opened


async def test_a_review_and_a_sub_agent_are_waits(serve):
    clerk = Shop().agent(name="clerk")
    script = [call("clerk", task="Refund."), call("refund", order_id="A1", amount=1), "No.", "No."]
    async with serve(agent(clerk.as_tool("A clerk.")), model=script) as client:
        run = await start(client)
        review = await review_of(run)
        waits = (await run.status()).waits
        assert [(w.kind, w.id, w.ended_by) for w in waits] == [
            ("review", review.id, "person"),
            ("child", review.run_id, "child"),
        ]
        await run.reject(review.id, reviewer=SUPPORT)
        await run.result()
        assert (await run.status()).waits == (await run.trace()).waits == []


@pytest.mark.parametrize("history_events", [4000, 5])
async def test_a_timer_is_waited_out_and_uses_none_of_the_time_budget(
    serve, before_step_2, history_events
):
    before_step_2(waiting_for("timer", WEEK))
    shop = Shop().agent(budget=Budget(seconds=600))
    async with serve(shop, model=[LOOK, "Done."], history_events=history_events) as client:
        result = await (run := await start(client)).result()
        (closed,) = events(await run.trace(), "wait_closed")
    assert (result.status, closed.closure) == ("completed", "expired")
    assert result.usage.waited_seconds >= WEEK.total_seconds()


async def test_a_wait_of_any_kind_is_shown_and_ends_with_its_run(serve, before_step_2, capsys):
    before_step_2(waiting_for("callback", None))
    async with serve(Shop().agent(), model=[LOOK]) as client, console(client) as http:
        await recorded(run := await start(client), "wait_opened")
        status = await run.status()
        assert (status.status, [wait.kind for wait in status.waits]) == ("running", ["callback"])
        reports.status(run.id, status, None, None)
        assert "callback w1" in capsys.readouterr().out
        page = await http.get("/run", params={"id": run.id}, headers=await http.session(CUSTOMER))
        assert page.text.count("Waiting for: callback") == 2  # At the top, and in the timeline.
        await run.cancel()
        assert (await run.result()).status == "cancelled"
        assert [e.closure for e in events(await run.trace(), "wait_closed")] == ["abandoned"]


async def test_a_signal_ends_a_wait_by_a_rule(serve, before_step_2, monkeypatch):
    def resolved(run, body):
        if body.get("ref") not in [wait.id for wait in run.other_waits]:
            raise ValueError("nothing waits for that")
        return [ev.WaitClosed(wait_id=body["ref"], closure="resolved")]

    monkeypatch.setitem(SIGNAL_RULES, "delivered", resolved)
    before_step_2(waiting_for("callback", None))
    async with serve(Shop().agent(), model=[LOOK, "Done."]) as client:
        await recorded(run := await start(client), "wait_opened")
        for ref in ("w2", "w1"):
            await handle_of(client, run).signal("delivered", {"ref": ref})
        assert (await run.result()).status == "completed"
        (refused,) = events(await run.trace(), "signal_refused")
    assert refused.reason == "nothing waits for that"


@pytest.mark.server
async def test_code_that_lacks_a_new_event_cannot_replay_the_run(serve, before_step_2, monkeypatch):
    """Without a marker it could, since this event changes no command. It would just be lost."""
    before_step_2(lambda run: ev.WaitClosed(wait_id="w1", closure="resolved"))
    async with serve(Shop().agent(), model=[LOOK, "Done."]) as client:
        await (run := await start(client)).result()
        history = await handle_of(client, run).fetch_history()
    await Replayer(workflows=WORKFLOWS).replay_workflow(history)
    monkeypatch.undo()
    with pytest.raises(workflow.NondeterminismError, match="event-wait_closed"):
        await Replayer(workflows=WORKFLOWS).replay_workflow(history)


def refunding(order_id):
    arguments = {"order_id": order_id, "amount": 30}
    return lambda run: runtime_calls.issue(run, "refund", arguments, "It undoes the charge.")


async def test_a_runtime_call_is_gated_reviewed_keyed_and_recorded(serve, before_step_2):
    before_step_2(refunding("A1"))
    shop, script = Shop(), [LOOK, call("get_order", order_id="A2"), "Done."]
    async with serve(shop.agent(), model=script) as client:
        review = await review_of(run := await start(client))
        assert shop.refunds == []
        await run.edit(review.id, reviewer=SUPPORT, arguments={"order_id": "A1", "amount": 20})
        result, trace = await run.result(), await run.trace()
        sent = (await run.step(2)).messages
    (action,) = result.actions
    assert shop.refunds == [("A1", Decimal(20))]
    assert (action.call, action.key, action.approved_by) == ("c2", shop.keys[0], ["r1"])
    assert [each.id for each in seen(trace)] == ["c1", "c2", "c3"]
    assert [message["role"] for message in sent].count("tool") == 1
    assert "The runtime called refund (ok). It undoes the charge." in str(sent)
    assert diagnose(trace).run_id == run.id


async def test_the_gate_denies_the_runtime_what_it_denies_the_model(serve, before_step_2):
    before_step_2(refunding("B2"))
    shop = Shop()
    async with serve(shop.agent(), model=[LOOK, "Done."]) as client:
        await (run := await start(client)).result()
        assert [each.status for each in seen(await run.trace())] == ["ok", "denied"]
    assert shop.refunds == []


@pytest.mark.parametrize("name", ["absent", "give_up"])
def test_the_runtime_calls_only_the_agents_own_tools(name):
    with pytest.raises(ValueError, match="has no tool named"):
        runtime_calls.issue(Journal(spec_for(Shop().agent())).run, name, {}, "")
