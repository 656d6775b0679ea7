"""The four decisions, and those that must be refused."""

import asyncio

import pytest

from stepwell import Denied, Review
from stepwell.testing import ScriptedModel, call
from stepwell.testing.harness import pointed_at
from tests.helpers import (
    COLLEAGUE,
    CUSTOMER,
    FINANCE,
    SUPPORT,
    Shop,
    agent,
    events,
    eventually,
    handle_of,
    recorded,
    review_of,
    start,
)
from tests.reviews.kit import REFUND, approved, body, refund_once, signal, staged

EDIT = {"arguments": {"order_id": "A1", "amount": 20}}


@pytest.mark.parametrize("way", ["signal", "update"])
async def test_each_decision_does_the_same_as_a_signal_and_as_the_update(serve, way):
    cases = [
        ("approve", {}, [30], "Refunded 30."),
        ("reject", {"comment": "Too old."}, [], "A reviewer rejected it. Reason: Too old."),
        ("edit", EDIT, [20], "A reviewer changed your arguments"),
        ("respond", {"message": "I paid it by hand."}, [], "I paid it by hand."),
    ]
    shop, model = Shop(), ScriptedModel(refund_once)
    async with serve(shop.agent(), model=model) as client:
        for name, fields, paid, told in cases:
            shop.refunds.clear()
            run = await start(client)
            review = await review_of(run)
            if way == "signal":
                await signal(client, run, name, review, **fields)
            else:
                sent = body(review, decision=name, **fields)
                assert (await handle_of(client, run).execute_update("decide", sent))["applied"]
            result = await run.result()
            assert [amount for _, amount in shop.refunds] == paid
            assert [action.approved_by for action in result.actions] == [["r1"]] * len(paid)
            assert told in model.requests[-1].results[0]
            closed = events(await run.trace(), "review_closed")[0]
            assert (closed.by, closed.comment) == (["r1"], fields.get("comment"))


async def test_reject_with_stop_ends_the_run_and_its_other_reviews(serve):
    shop = Shop()
    script = [[REFUND, call("refund", order_id="A2", amount=5)]]
    async with serve(shop.agent(), model=script) as client:
        run = await start(client)
        first, second = [event.review for event in await recorded(run, "review_opened", 2)]
        await run.approve(second.id, reviewer=SUPPORT)
        await run.reject(first.id, reviewer=SUPPORT, comment="Fraud.", stop=True)
        result = await run.result()
        late = await run.approve(first.id, reviewer=COLLEAGUE)
    assert (result.status, result.stop.reason, shop.refunds) == ("blocked", "rejected", [])
    assert "Fraud." in result.stop.blocker
    assert not late.applied and "rejected by r1" in late.reason


async def test_of_racing_decisions_the_first_wins_and_the_others_are_told(serve):
    shop = Shop()
    async with serve(shop.agent(), model=refund_once) as client:
        run = await start(client)
        review = await review_of(run)
        receipts = await asyncio.gather(
            run.approve(review.id, reviewer=SUPPORT),
            run.approve(review.id, reviewer=COLLEAGUE),
            run.reject(review.id, reviewer=COLLEAGUE),
        )
        await run.result()
    [winner] = [receipt for receipt in receipts if receipt.applied]
    assert len(shop.refunds) == (winner.reason == "approved")
    assert all(f"was {winner.reason} by" in r.reason for r in receipts if r is not winner)


async def test_a_decision_sent_twice_with_one_id_counts_once_and_gets_one_answer(serve):
    async with serve(Shop(review=Review(quorum=2)).agent(), model=refund_once) as client:
        run = await start(client)
        review = await review_of(run)
        first = await run.approve(review.id, reviewer=SUPPORT, decision_id="d1")
        assert await run.approve(review.id, reviewer=SUPPORT, decision_id="d1") == first
        last = await run.approve(review.id, reviewer=COLLEAGUE, decision_id="d1")
        await run.result()
        assert await run.approve(review.id, reviewer=COLLEAGUE, decision_id="d1") == last
        assert len(events(await run.trace(), "decision_judged")) == 2
    assert (first.reason, last.reason) == ("counted; 1 more must approve", "approved")


async def test_reviews_of_one_reply_are_decided_in_any_order_and_run_in_the_order_asked(serve):
    shop = Shop()
    script = [[call("refund", order_id="A1", amount=n) for n in (1, 2, 3)], "Done."]
    async with serve(shop.agent(), model=script) as client:
        run = await start(client)
        one, two, three = [event.review.id for event in await recorded(run, "review_opened", 3)]
        await run.approve(three, reviewer=SUPPORT)
        await run.reject(two, reviewer=SUPPORT)
        assert shop.refunds == []
        await run.approve(one, reviewer=SUPPORT)
        await run.result()
    assert shop.refunds == [("A1", 1), ("A1", 3)]


async def test_a_rejected_call_that_is_repeated_gets_a_review_that_no_old_decision_settles(serve):
    shop = Shop()
    async with serve(shop.agent(), model=[REFUND, REFUND]) as client:
        run = await start(client)
        await signal(client, run, "approve", "rv-not-yet")
        old = await review_of(run)
        await run.reject(old.id, reviewer=SUPPORT)
        new = await review_of(run)
        assert not (await run.approve(old.id, reviewer=SUPPORT)).applied
        judged = await recorded(run, "decision_judged", 3)
        assert (await review_of(run)).id == new.id != old.id
    assert [event.applied for event in judged] == [False, True, False]
    assert shop.refunds == []


async def test_malformed_signals_are_refused_and_recorded_and_the_run_still_waits(serve):
    shop = Shop()
    async with serve(shop.agent(), model=refund_once) as client:
        run = await start(client)
        review = await review_of(run)
        good = body(review)
        bad = [
            *(("approve", args) for args in ([], [good, good], ["yes"], [None], [b"\xff"])),
            ("approve", [good | {"reviewer": "r1"}]),
            ("approve", [good | {"review_id": 7}]),
            ("approve", [good | EDIT]),
            ("approve", [good | {"decision": "reject"}]),
            ("edit", [good]),
            ("respond", [good]),
            ("reject", [good | {"stop": "no"}]),
            ("aprove", [good]),
        ]
        for name, args in bad:
            await handle_of(client, run).signal(name, args=args)
        assert len(await recorded(run, "signal_refused", len(bad))) == len(bad)
        answer = await handle_of(client, run).execute_update("decide", good)
        assert (answer["applied"], answer["reason"]) == (False, "decision: Field required")
        assert not (await run.respond(review.id, reviewer=SUPPORT, happened=True)).applied
        assert shop.refunds == []
        await run.approve(review.id, reviewer=SUPPORT)
        await run.result()
    assert len(shop.refunds) == 1


async def test_an_approved_call_is_gated_again_before_it_runs(serve):
    frozen = []

    def policy():
        if frozen:
            raise Denied("The account is frozen.")

    shop, model = Shop(policy=policy), ScriptedModel(refund_once)
    async with serve(shop.agent(), model=model) as client:
        run = await start(client)
        review = await review_of(run)
        frozen.append(True)
        await run.approve(review.id, reviewer=SUPPORT)
        assert (await run.result()).actions == shop.refunds == []
    assert "frozen" in model.requests[-1].results[0]


async def test_a_rule_that_tightens_during_the_wait_asks_again(serve):
    roles = ["support"]
    shop = Shop(review=lambda: Review(roles=roles), attempts=1)
    async with serve(shop.agent(), model=refund_once) as client:
        run = await start(client)
        review = await review_of(run)
        roles[:] = ["finance"]
        await run.approve(review.id, reviewer=SUPPORT)
        again = await review_of(run)
        assert (again.rules[0].roles, shop.refunds) == (["finance"], [])
        await run.approve(again.id, reviewer=FINANCE)
        assert [action.approved_by for action in (await run.result()).actions] == [["f1"]]


async def test_a_rejected_call_never_runs_though_the_policy_has_relaxed(serve):
    strict = [Review(roles=["support"])]
    shop = Shop(risk="write", policy=lambda: strict[0])
    async with serve(shop.agent(), model=refund_once) as client:
        run = await start(client)
        review = await review_of(run)
        strict[0] = None
        await run.reject(review.id, reviewer=SUPPORT)
        assert (await run.result()).actions == shop.refunds == []


async def test_decisions_that_race_continue_as_new_are_applied_once(serve):
    shop = Shop(review=Review(quorum=4))
    people = [SUPPORT.model_copy(update={"id": f"r{n}"}) for n in range(4)]
    async with serve(shop.agent(), model=refund_once, history_events=1) as client:
        run = await start(client)
        review = await review_of(run)
        for person in people:
            await asyncio.gather(
                run.approve(review.id, reviewer=person, decision_id="d"),
                signal(client, run, "approve", review, person, decision_id="d"),
                return_exceptions=person is people[-1],  # By then the run may have ended.
            )
        result, trace = await run.result(), await run.trace()
    assert [event.decision.reviewer for event in events(trace, "decision_judged")] == people
    assert len(events(trace, "continued")) > 4
    assert len(shop.refunds) == len(result.actions) == 1


async def test_a_question_is_answered_by_the_user_alone_and_only_with_words(serve):
    model = ScriptedModel([call("ask_user", question="Which order?"), "Done."])
    async with serve(agent(ask_user=True), model=model) as client:
        run = await start(client)
        review = await review_of(run)
        assert (review.kind, review.reason) == ("question", "Which order?")
        assert not (await run.respond(review.id, reviewer=SUPPORT, message="B2")).applied
        assert not (await run.approve(review.id, reviewer=CUSTOMER)).applied
        assert not (await run.edit(review.id, reviewer=CUSTOMER, arguments={})).applied
        words = "A1, paid with 4242 4242 4242 4242"
        assert (await run.respond(review.id, reviewer=CUSTOMER, message=words)).applied
        await run.result()
        trace = await run.trace()
    assert "A1, paid with" in model.requests[-1].results[0]
    assert "4242 4242 4242" not in model.requests[-1].results[0] + trace.model_dump_json()


async def test_an_approval_is_used_once(serve):
    shop = Shop(repeatable=True)
    async with serve(shop.agent(), model=[REFUND, REFUND, "Done."]) as client:
        run = await approved(client)
        second = await review_of(run)
        assert len(shop.refunds) == 1
        await run.approve(second.id, reviewer=SUPPORT)
        await run.result()
    assert len(set(shop.keys)) == 2


async def test_a_decision_on_a_sub_agents_review_reaches_it_with_no_worker_up(
    temporal_server, monkeypatch
):
    shop, script = Shop(), [call("billing", task="Refund A1."), REFUND, "Refunded.", "Done."]
    async with staged(temporal_server, script) as stage:
        child = pointed_at(shop.agent(name="billing"), stage.model.url)
        parent = agent(child.as_tool("Handles money."))
        async with stage.worker(parent, cached_runs=0):
            run = await start(stage.client)
            review = await review_of(run)
            await recorded(run, "child_waiting")
        with monkeypatch.context() as patch:
            patch.setattr("stepwell.client.delivery.WORKER_SECONDS", 0.1)
            assert (await run.approve(review.id, reviewer=SUPPORT, decision_id="d")).queued
        async with stage.worker(parent):
            await eventually(lambda: shop.refunds)
            await run.result()
        assert (await run.approve(review.id, reviewer=SUPPORT, decision_id="d")).applied
        late = await run.reject(review.id, reviewer=COLLEAGUE)
    assert (len(shop.refunds), "approved by r1" in late.reason) == (1, True)
