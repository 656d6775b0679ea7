"""Who may decide, edits, escalation and expiry."""

import asyncio
import re
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal
from typing import Annotated

import pytest
from pydantic import AfterValidator
from temporalio.service import RPCError

from stepwell import Allow, Budget, Review, User, guardrail, tool
from stepwell.testing import ScriptedModel, call
from tests.helpers import (
    COLLEAGUE,
    CUSTOMER,
    FINANCE,
    SUPPORT,
    Shop,
    agent,
    at_rest,
    events,
    eventually,
    handle_of,
    recorded,
    review_of,
    start,
)
from tests.reviews.kit import REFUND, refund_once, signal, staged

MANAGER = User(id="m1", roles=["manager"])
TREASURER = User(id="f2", roles=["finance"])


def tiers(amount: Decimal):
    return Review(roles=["finance"], quorum=2) if amount > 100 else Review(roles=["support"])


def amount(n, order_id="A1"):
    return {"order_id": order_id, "amount": n}


async def test_a_quorum_needs_distinct_people_with_the_role_and_never_the_own_user(serve):
    shop = Shop(review=tiers)
    async with serve(shop.agent(), model=[call("refund", **amount(500)), "Done."]) as client:
        run = await start(client)
        review = (await review_of(run)).id
        own = User(id=CUSTOMER.id, roles=["finance"])
        for person, why in [(SUPPORT, "needs the role finance"), (own, "own user may not")]:
            for receipt in [
                await run.approve(review, reviewer=person),
                await run.reject(review, reviewer=person),
                await run.edit(review, reviewer=person, arguments=amount(1)),
                await run.respond(review, reviewer=person, message="Paid."),
            ]:
                assert not receipt.applied and why in receipt.reason
        assert (await run.approve(review, reviewer=FINANCE)).applied
        assert "already approved" in (await run.approve(review, reviewer=FINANCE)).reason
        assert shop.refunds == []
        await run.approve(review, reviewer=TREASURER)
        assert (await run.result()).actions[0].approved_by == ["f1", "f2"]


async def test_the_users_own_confirmation_does_not_replace_a_policys_reviewer(serve):
    shop = Shop(review=Review(by="user"))
    held = shop.agent(policies=[lambda: Review(reviewers=["f1"])])
    async with serve(held, model=refund_once) as client:
        run = await start(client)
        review = (await review_of(run)).id
        assert not (await run.approve(review, reviewer=TREASURER)).applied
        assert "1 more" in (await run.approve(review, reviewer=CUSTOMER)).reason
        await run.approve(review, reviewer=FINANCE)
        assert (await run.result()).actions[0].approved_by == ["u1", "f1"]


async def test_an_edit_voids_approvals_and_is_judged_by_the_tier_of_its_arguments(serve):
    shop = Shop(review=tiers)
    async with serve(shop.agent(), model=refund_once) as client:
        run = await start(client)
        small = await review_of(run)
        assert (
            "2 more" in (await run.edit(small.id, reviewer=SUPPORT, arguments=amount(500))).reason
        )
        large = await review_of(run)
        assert (large.arguments["amount"], large.approvals) == ("500", [])
        await run.approve(large.id, reviewer=FINANCE)
        await run.edit(large.id, reviewer=TREASURER, arguments=amount(900))
        larger = await review_of(run)
        assert [approval.reviewer.id for approval in larger.approvals] == ["f2"]
        assert not (await run.approve(large.id, reviewer=FINANCE)).applied
        assert shop.refunds == []
        await run.approve(larger.id, reviewer=FINANCE)
        await run.result()
    assert shop.refunds == [("A1", 900)]


async def test_the_gate_refuses_a_bad_edit_and_the_review_stays_as_it_was(serve):
    shop = Shop(review=Review(quorum=2))
    async with serve(shop.agent(), model=refund_once) as client:
        run = await start(client)
        review = (await review_of(run)).id
        await run.approve(review, reviewer=SUPPORT)
        for arguments, why in [
            (amount(30, "B2"), "another customer"),
            (amount(30) | {"tool": "get_order"}, "tool: Extra inputs"),
            (amount("NaN"), "amount"),
            ({}, "order_id: Field required"),
        ]:
            receipt = await run.edit(review, reviewer=COLLEAGUE, arguments=arguments)
            assert not receipt.applied and why in receipt.reason
        await run.approve(review, reviewer=COLLEAGUE)
        await run.result()
    assert shop.refunds == [("A1", 30)]


async def test_the_original_call_repeated_after_an_edit_is_not_paid_as_well(serve):
    shop, model = Shop(), ScriptedModel([REFUND, REFUND, "Done."])
    async with serve(shop.agent(), model=model) as client:
        run = await start(client)
        await run.edit((await review_of(run)).id, reviewer=SUPPORT, arguments=amount("20.00"))
        await run.result()
        [edit] = events(await run.trace(), "edited")
    assert shop.refunds == [("A1", 20)]
    assert (edit.before, edit.arguments) == (amount("30"), amount("20.00"))
    assert all("changed your arguments" in result for result in model.requests[-1].results)


async def test_what_validation_makes_of_a_call_or_an_edit_is_seen_before_it_runs(serve):
    paid = []

    def small_ones_run(amount):
        return Allow("Small.") if amount < 20 else None

    @tool(risk="write_review", policy=small_ones_run)
    def pay(amount: Annotated[int, AfterValidator(lambda n: n // 2)]):
        paid.append(amount)

    async with serve(agent(pay), model=[call("pay", amount=100), "Done."] * 3) as client:
        for edit, shown in [(None, 50), (80, 40), (20, 10)]:
            run = await start(client)
            review = await review_of(run)
            if edit:
                await run.edit(review.id, reviewer=SUPPORT, arguments={"amount": edit})
                review = await review_of(run)
            assert (review.arguments, paid) == ({"amount": shown}, [])
            await run.approve(review.id, reviewer=SUPPORT)
            await run.result()
            assert paid.pop() == shown


async def test_escalation_lets_other_roles_in_but_not_into_another_tier(serve):
    def rule(amount: Decimal):
        wait = 3600 if amount > 100 else 0.2
        return Review(roles=["support"], escalate_after=wait, escalate_to=["manager"])

    shop = Shop(review=rule)
    async with serve(shop.agent(), model=refund_once) as client:
        small, large = await start(client), await start(client)
        for run, n in [(small, 25), (large, 5000)]:
            await recorded(run, "review_escalated")
            await run.edit((await review_of(run)).id, reviewer=MANAGER, arguments=amount(n))
        assert (await small.result()).actions[0].approved_by == ["m1"]
        assert not (await large.approve((await review_of(large)).id, reviewer=MANAGER)).applied
    assert shop.refunds == [("A1", 25)]


async def test_expiry_never_approves_and_waiting_spends_no_time_budget(serve):
    shop = Shop(review=Review(quorum=2, expires_after=3))
    model = ScriptedModel(refund_once)
    async with serve(shop.agent(budget=Budget(seconds=600)), model=model) as client:
        run = await start(client)
        [opened] = await recorded(run, "review_opened")
        await run.approve(opened.review.id, reviewer=SUPPORT)
        result, trace = await run.result(), await run.trace()
        late = await run.approve(opened.review.id, reviewer=COLLEAGUE)
    assert (result.status, shop.refunds) == ("completed", [])
    assert not late.applied and "has expired" in late.reason
    assert "Nobody decided" in model.requests[-1].results[0]
    lived = (trace.events[-1].at - trace.events[0].at).total_seconds()
    assert result.usage.seconds <= lived - 2.9


async def test_with_no_worker_up_the_time_of_sending_decides_against_the_expiry(temporal_server):
    shop = Shop(review=lambda: Review(expires_after=life))
    async with staged(temporal_server) as stage:
        client = stage.client
        for life in (4, 15, 60):  # noqa: B007 - longer, if the machine is too slow to be in time
            async with stage.worker(shop.agent(), cached_runs=0):
                prompt, tardy = await start(client), await start(client)
                first = (await recorded(prompt, "review_opened"))[0].review
                second = (await recorded(tardy, "review_opened"))[0].review
            with suppress(RPCError):
                await signal(client, prompt, "message", "not a decision")
                await signal(client, prompt, "approve", first, CUSTOMER)
                await signal(client, prompt, "approve", first, comment="Fine.")
                await signal(client, tardy, "approve", second, CUSTOMER)
            if datetime.now(UTC) < min(first.expires_at, second.expires_at):
                break
        await eventually(lambda: datetime.now(UTC) > max(first.expires_at, second.expires_at))
        await signal(client, prompt, "reject", first)
        await signal(client, tardy, "approve", second)
        async with stage.worker(shop.agent()):
            assert len((await prompt.result()).actions) == 1
            assert (await tardy.result()).actions == []
            refused = events(await tardy.trace(), "decision_judged")[-1]
    assert (refused.applied, refused.reason) == (False, "this review is closed: it has expired")


async def test_with_no_worker_up_a_decision_is_queued_and_then_applied_once(temporal_server):
    shop = Shop()
    async with staged(temporal_server) as stage:
        async with stage.worker(shop.agent(), cached_runs=0):
            run = await start(stage.client)
            review = await review_of(run)
        receipt = await run.approve(review.id, reviewer=SUPPORT)
        assert (receipt.queued, receipt.applied) == (True, False)
        async with stage.worker(shop.agent()):
            await run.result()
        assert [event.applied for event in events(await run.trace(), "decision_judged")] == [True]
    assert len(shop.refunds) == 1


async def test_with_no_worker_up_a_decision_is_in_history_while_its_sender_still_waits(
    temporal_server, monkeypatch
):
    async def signals():
        history = (await handle_of(stage.client, run).fetch_history()).events
        return [e for e in history if e.workflow_execution_signaled_event_attributes.signal_name]

    shop = Shop()
    async with staged(temporal_server) as stage:
        async with stage.worker(shop.agent(), cached_runs=0):
            run = await start(stage.client)
            review = await review_of(run)
            await at_rest(stage.client, run.id)
        monkeypatch.setattr("stepwell.client.delivery.WORKER_SECONDS", 3600)
        deciding = asyncio.create_task(run.approve(review.id, reviewer=SUPPORT))
        await eventually(signals, 20)
        async with stage.worker(shop.agent()):
            assert (await deciding).reason == "approved"
            await run.result()
        assert [event.applied for event in events(await run.trace(), "decision_judged")] == [True]
    assert len(shop.refunds) == 1


@pytest.mark.parametrize("whose", ["tool", "agent"])
async def test_a_policy_that_names_nobody_keeps_the_tools_reviewers(serve, whose):
    def two_people():
        return Review(quorum=2, expires_after=7200)

    usual = Review(roles=["finance"], expires_after=3600)
    shop = Shop(risk="write", review=usual, policy=two_people if whose == "tool" else None)
    policies = [two_people] if whose == "agent" else []
    async with serve(shop.agent(policies=policies), model=refund_once) as client:
        run = await start(client)
        review = await review_of(run)
        people = (SUPPORT, FINANCE, TREASURER)
        reasons = [(await run.approve(review.id, reviewer=each)).reason for each in people]
    needs = ["this review needs the role finance", "counted; 1 more must approve", "approved"]
    assert reasons == needs
    assert (review.expires_at - review.opened_at).total_seconds() == 3600


@pytest.mark.parametrize("who", ["policy", "agent's policy", "guardrail"])
async def test_a_rule_that_changes_its_arguments_in_place_changes_nothing_that_runs(serve, who):
    paid = []

    def policy(invoices):
        if who == "policy":
            invoices.pop()

    def looks(arguments):
        if who == "agent's policy":
            arguments["invoices"].pop()

    @guardrail("arguments")
    def peeks(arguments):
        if who == "guardrail":
            arguments["invoices"].pop()

    @tool(risk="write_review", policy=policy)
    async def pay(invoices: list[str]) -> None:
        """Pay invoices."""
        paid.extend(invoices)

    payer = agent(pay, policies=[looks], guardrails=[peeks])
    async with serve(payer, model=[call("pay", invoices=["I1", "I2"]), "Done."]) as client:
        run = await start(client)
        review = await review_of(run)
        await run.approve(review.id, reviewer=SUPPORT)
        await run.result()
    assert review.arguments["invoices"] == paid == ["I1", "I2"]


async def test_after_two_edits_the_model_is_told_its_own_arguments_and_the_last(serve):
    shop, model = Shop(review=tiers), ScriptedModel(refund_once)
    async with serve(shop.agent(), model=model) as client:
        run = await start(client)
        await run.edit((await review_of(run)).id, reviewer=SUPPORT, arguments=amount(900))
        await run.edit((await review_of(run)).id, reviewer=FINANCE, arguments=amount(20))
        await run.approve((await review_of(run)).id, reviewer=SUPPORT)
        await run.result()
    told = model.requests[-1].results[0].partition("changed your arguments")[2]
    assert re.findall(r"\b\d+", told) == ["30", "20"]


async def test_an_edit_that_holds_sensitive_data_is_refused_and_not_kept(serve):
    card = "4242 4242 4242 4242"
    async with serve(Shop().agent(), model=refund_once) as client:
        run = await start(client)
        review = await review_of(run)
        receipts = [
            await run.edit(review.id, reviewer=person, arguments=amount(5) | {"to": card})
            for person in (CUSTOMER, SUPPORT)
        ]
        await run.edit(review.id, reviewer=SUPPORT, arguments=amount(5, "B2"))
        judged = await recorded(run, "decision_judged", 3)
        assert (await review_of(run)).id == review.id
        assert card not in (await run.trace()).model_dump_json()
    assert not any(receipt.applied for receipt in receipts)
    assert "card" in receipts[1].reason
    assert judged[2].decision.arguments == amount(5, "B2")
