"""A run leaves an atomic group whole, wholly undone, or before a person."""

from datetime import UTC, datetime
from decimal import Decimal

import pytest
from pydantic import BaseModel, Field

from stepwell import Budget, Check, Context, Review, ToolError, tool
from stepwell.loop.atomic import _partial
from stepwell.schemas.undo import GroupWrite
from stepwell.testing import ScriptedModel, call
from tests.helpers import (
    FINANCE,
    SUPPORT,
    agent,
    events,
    eventually,
    finish,
    handle_of,
    review_of,
    start,
)
from tests.long.kit import CHARGE, RESERVE, SHIP, Warehouse, made, no_carrier, wait_of

FAILING = [RESERVE, CHARGE, SHIP, "Sorry."]
ALL_UNDONE = ["reserve A1", "charge A1", "refund A1 p1", "release A1"]
ASK = call("ask_user", question="Where to?")


def order(id):
    return [
        call("reserve", order_id=id),
        call("charge", order_id=id, amount=30),
        call("ship", order_id=id),
    ]


async def test_a_whole_group_stands(serve):
    shop = Warehouse()
    async with serve(shop.atomic(), model=[order("A1"), "It is charged."]) as client:
        result, trace = await finish(client)
    assert (made(result), events(trace, "undo_started")) == (["reserve", "charge", "ship"], [])


@pytest.mark.parametrize("history_events", [4000, 5])
async def test_a_part_is_undone_in_reverse_and_cannot_be_reported_as_done(serve, history_events):
    shop = Warehouse(fails=no_carrier())
    model = ScriptedModel([*FAILING, "Your card was charged.", "It could not be sent."])
    async with serve(shop.atomic(), model=model, history_events=history_events) as client:
        result, _ = await finish(client)
    assert (shop.log, result.answer) == (ALL_UNDONE, "It could not be sent.")
    assert made(result) == ["reserve (undone)", "charge (undone)", "refund_charge", "release"]
    assert [a.undoes for a in result.actions[2:]] == [a.key for a in result.actions[1::-1]]
    assert len({action.key for action in result.actions}) == 4
    assert "has been undone" in str(model.requests[4].messages)
    assert "release" not in str(model.requests[0].body["tools"])


@pytest.mark.parametrize("ending", ["cancelled", "exhausted", "blocked"])
async def test_a_run_that_stops_in_any_way_undoes_first(serve, ending):
    shop = Warehouse()
    last = {"cancelled": [ASK], "exhausted": [], "blocked": [call("give_up", reason="No.")]}[ending]
    budget = Budget(steps=2) if ending == "exhausted" else None
    async with serve(shop.atomic(ask_user=True), model=[RESERVE, CHARGE, *last]) as client:
        run = await start(client, budget=budget)
        if ending == "cancelled":
            await review_of(run)
            await run.cancel()
        result = await run.result()
    assert (result.status, shop.log) == (ending, ALL_UNDONE)


@pytest.mark.parametrize("batched", [False, True])
@pytest.mark.parametrize("failing", ["A1", "A2"])
async def test_only_the_order_that_failed_is_undone(serve, failing, batched):
    shop = Warehouse(fails={("ship", failing): ToolError("No.")})
    calls = (
        [*sum(zip(order("A1"), order("A2"), strict=True), ())]
        if batched
        else order("A1") + order("A2")
    )
    async with serve(shop.atomic(), model=[*calls, "Sorry.", "Sorry."]) as client:
        await finish(client)
    assert shop.log[-2:] == [f"refund {failing} p{failing[1]}", f"release {failing}"]
    assert len(shop.log) == 7


@pytest.mark.parametrize(
    ("writes", "left"),
    [
        ("debit:A:10 credit:B:10", ""),
        ("debit:A:10 credit:B:10 debit:B:10 credit:C:10", ""),
        ("debit:A:10 credit:B:10 debit:A:10", "2"),
        ("debit:A:10 debit:A:20 credit:B:20", "0"),
        ("debit:A:10 debit:B:20 credit:C:30", ""),
        ("debit:A:30 credit:B:10 credit:C:20", ""),
        ("credit:B:10", "0"),
    ],
)
def test_which_writes_are_only_a_part(writes, left):
    found = [
        GroupWrite(
            key=str(n),
            call="c",
            tool=name,
            arguments={"account": a, "amount": x},
            at=datetime.now(UTC),
        )
        for n, (name, a, x) in enumerate(each.split(":") for each in writes.split())
    ]
    assert "".join(w.key for each in _partial(["debit", "credit"], found) for w in each) == left


@pytest.mark.parametrize(
    ("writes", "left"),
    [
        ("hold:A:1 send:A:1 hold:B:1 hold:B:2 send:B:3", ""),
        ("hold:A:1 send:A:1 send:A:1 hold:B:1", "3"),
        ("hold:A:1 send:A:1 send:A:1 hold:A:1", "3"),
        ("hold:A:1 hold:B:1 send:B:1", "0"),
        ("hold:A:1 hold:B:2 send:B:1 hold:C:2 send:C:2", "0"),
    ],
)
def test_an_identifier_tells_the_sets_apart_whatever_else_they_share(writes, left):
    found = [
        GroupWrite(
            key=str(n),
            call="c",
            tool=name,
            arguments={"order_id": order, "quantity": x, "currency": "USD"},
            at=datetime.now(UTC),
        )
        for n, (name, order, x) in enumerate(each.split(":") for each in writes.split())
    ]
    assert "".join(w.key for each in _partial(["hold", "send"], found) for w in each) == left


async def test_one_more_parcel_in_the_next_turn_stands(serve):
    shop = Warehouse()
    script = [order("A1"), order("A2"), "Sent.", SHIP, "Sent too."]
    async with serve(shop.atomic(), model=script) as client:
        await (first := await start(client)).result()
        result, _ = await finish(client, after=first.id)
    assert (result.status, made(result)) == ("completed", ["ship"])


async def test_an_undo_gets_the_result_as_its_write_gave_it(serve):
    class Receipt(BaseModel):
        id: str = Field(alias="paymentId")

    got = []

    @tool(risk="write", undo=lambda result: got.append(result))
    def one() -> Receipt:
        return Receipt(paymentId="p1")

    @tool(risk="write", undo=lambda result: got.append(str(result)))
    def two() -> Decimal:
        return Decimal("1.123456789012345678901")

    ship = Warehouse().tools[2]
    both = agent(one, two, ship, atomic=[(one, two, ship)])
    async with serve(both, model=[call("one"), call("two"), "No.", "No."]) as client:
        await finish(client)
    assert got == ["1.123456789012345678901", Receipt(paymentId="p1")]


async def test_an_undone_write_frees_its_key_and_can_be_made_again(serve):
    shop = Warehouse(fails=no_carrier(), key=lambda order_id: order_id)
    async with serve(
        shop.atomic(), model=[order("A1"), "No.", "No.", order("A1"), "Done."]
    ) as client:
        await finish(client)
        shop.fails.clear()
        result, _ = await finish(client)
    assert (made(result), len(set(shop.keys))) == (["reserve", "charge", "ship"], 2)


async def test_the_model_may_try_again_after_the_undo(serve):
    shop = Warehouse(fails=no_carrier())

    def again(request):
        shop.fails.clear()
        return order("A1")

    async with serve(shop.atomic(), model=[order("A1"), "No.", again, "It is charged."]) as client:
        result, _ = await finish(client)
    assert shop.log == [*ALL_UNDONE, "reserve A1", "charge A1", "ship A1"]
    assert not any(action.repeat for action in result.actions)


def reviewed_refund(log, **options):
    @tool(**{"risk": "write_review", "review": Review(roles=["finance"])} | options)
    def refund(ctx: Context, order_id: str, amount: float) -> str:
        log.append((order_id, amount))
        return "Refunded."

    return refund


@pytest.mark.parametrize("approved", [True, False])
async def test_an_undo_that_is_declared_so_is_reviewed_also_after_a_cancel(serve, approved):
    shop = Warehouse(refund=reviewed_refund(refunds := []))
    async with serve(shop.atomic(ask_user=True), model=[RESERVE, CHARGE, ASK]) as client:
        await review_of(run := await start(client))
        await run.cancel()

        async def undo_review():
            return next(
                (r for r in (await run.status()).pending_reviews if r.tool == "refund"), None
            )

        review = await eventually(undo_review)
        assert not (await run.approve(review.id, reviewer=SUPPORT)).applied
        await (run.approve if approved else run.reject)(review.id, reviewer=FINANCE)
        result = await run.result()
    assert (result.status, refunds) == ("cancelled", [("A1", 30)] * approved)
    assert [action.undone for action in result.actions[:2]] == [approved] * 2
    assert ("Not undone: reserve" in result.stop.next) != approved


@pytest.mark.parametrize("happened", [True, False])
@pytest.mark.parametrize(
    "error", [ToolError("Too old."), TimeoutError()], ids=["refused", "unclear"]
)
async def test_an_undo_that_fails_goes_to_a_person(serve, error, happened):
    shop = Warehouse(fails=no_carrier(refund=error), review=Review(roles=["support"]))
    async with serve(shop.atomic(), model=FAILING + ["Sorry."] * happened) as client:
        review = await review_of(run := await start(client))
        assert (review.kind, review.rules[0].roles, len(shop.log)) == ("outcome", ["support"], 2)
        await run.respond(review.id, reviewer=SUPPORT, happened=happened)
        result = await run.result()
    assert [action.undone for action in result.actions[:2]] == [happened] * 2
    assert result.stop.reason == ("answered" if happened else "not_undone")
    assert happened or 'charge(order_id="A1"' in result.stop.blocker


@pytest.mark.parametrize("happened", [True, False])
async def test_a_write_in_doubt_is_settled_before_anything_is_undone(serve, happened):
    shop = Warehouse(fails={"ship": TimeoutError()})
    async with serve(shop.atomic(), model=FAILING[:3]) as client:
        review = await review_of(run := await start(client))
        await run.cancel()
        await eventually(lambda: _has(run, "undo_started"))
        assert len(shop.log) == 2
        await run.respond(review.id, reviewer=SUPPORT, happened=happened)
        result = await run.result()
    assert (result.status, shop.log) == ("cancelled", ALL_UNDONE[: 2 if happened else 4])


async def _has(run, kind):
    return events(await run.trace(), kind)


async def test_a_cancel_waits_for_a_pending_write_and_then_undoes_it(serve):
    shop = Warehouse(pending=True)
    async with serve(shop.atomic(), model=[order("A1")]) as client:
        await wait_of(run := await start(client), "callback")
        await run.cancel()
        await eventually(lambda: _has(run, "undo_started"))
        await client.resolve("pay-1", result={"id": "p1"})
        assert (await run.result()).status == "cancelled"
    assert shop.log == ALL_UNDONE


async def test_an_undo_that_needs_a_result_that_is_not_known_goes_to_a_person(serve):
    shop = Warehouse(fails=no_carrier(charge=TimeoutError()), reconcile=lambda: True)
    async with serve(shop.atomic(), model=FAILING) as client:
        review = await review_of(await start(client))
    assert (review.subject, review.tool) == ("undo", "charge")
    assert "result, which is not on record" in review.reason


async def test_the_undo_of_a_write_that_failed_its_check_is_reviewed(serve):
    shop = Warehouse(verify=lambda: Check.adjust("Declined?"))
    async with serve(shop.atomic(), model=[RESERVE, CHARGE, "Sorry."]) as client:
        review = await review_of(await start(client))
    assert (review.tool, "failed its check" in review.reason) == ("refund_charge", True)


@pytest.mark.parametrize("amount", [30, 10])
async def test_what_the_model_has_reversed_itself_is_not_reversed_again(serve, amount):
    refund = reviewed_refund(refunds := [], risk="write")
    shop = Warehouse(refund=refund)
    script = [CHARGE, call("refund", order_id="A1", amount=amount), "Sorry."]
    async with serve(shop.atomic(refund), model=script) as client:
        status = await (await start(client)).wait()
    assert refunds == [("A1", amount)]
    assert status.status == ("completed" if amount == 30 else "waiting")


async def test_the_model_cannot_call_an_undo_that_it_was_not_given(serve):
    shop = Warehouse()
    async with serve(shop.agent(), model=[call("release", order_id="A1"), "No."]) as client:
        await finish(client)
    assert shop.log == []


async def test_a_fork_undoes_in_simulation_only(serve):
    shop = Warehouse(fails=no_carrier())
    async with serve(shop.atomic(), model=[*FAILING, "Sorry.", SHIP, "Sorry.", "Sorry."]) as client:
        await (run := await start(client)).result()
        result = await (await client.fork(run.id, from_step=3)).result()
    assert (made(result), shop.log) == (["refund_charge", "release"], ALL_UNDONE)


async def test_chosen_writes_of_an_ended_run_are_undone_once_under_review_with_no_model(serve):
    shop = Warehouse(key=lambda order_id: order_id)
    async with serve(shop.atomic(), model=[order("A1"), "Done."]) as client:
        await (run := await start(client)).result()
        with pytest.raises(ValueError, match=r"c3 is no write .* c1 \(reserve\), c2 \(charge\)"):
            await run.undo(["c3"])
        review = await review_of(first := await run.undo(["c2"], by="op"))
        assert (review.tool, "op asks" in review.reason, len(shop.log)) == (
            "refund_charge",
            True,
            3,
        )
        await first.approve(review.id, reviewer=SUPPORT)
        assert made(await first.result()) == ["refund_charge"]
        review = await review_of(second := await run.undo())
        await second.reject(review.id, reviewer=SUPPORT)
        result = await second.result()
    assert (review.tool, shop.log[3:]) == ("release", ["refund A1 p1"])
    assert (result.status, result.stop.reason) == ("blocked", "not_undone")


@pytest.mark.server
async def test_the_sweep_flags_what_a_terminated_run_has_left(serve):
    shop = Warehouse(pending=True)
    async with serve(shop.atomic(), model=[order("A1")], sweep_interval=0.2) as client:
        await wait_of(run := await start(client), "callback")
        await handle_of(client, run).terminate()

        async def flagged():
            return [each.run_id for each in (await client.runs()).items if each.run_id != run.id]

        (found,) = await eventually(flagged)
        await wait_of(undo := client.run(found), "callback")
        await client.resolve("pay-1", result={"id": "p1"})
        for name in ("refund_charge", "release"):
            review = await review_of(undo)
            assert (review.tool, run.id in review.reason) == (name, True)
            await undo.approve(review.id, reviewer=SUPPORT)
        assert (await undo.result()).status == "completed"
    assert shop.log == ALL_UNDONE


async def test_methods_undo_methods(serve):
    class Stock:
        def __init__(self):
            self.held = []

        def release(self, sku):
            self.held.remove(sku)

        @tool(risk="write", undo=release)
        def hold(self, sku: str) -> None:
            self.held.append(sku)

        @tool(risk="write")
        def send(self) -> None: ...

    stock = Stock()
    both = agent(stock.hold, stock.send, atomic=[(stock.hold, stock.send)])
    async with serve(both, model=[call("hold", sku="x"), "No.", "No."]) as client:
        result, _ = await finish(client)
    assert (made(result), stock.held) == (["hold (undone)", "release"], [])


def test_mistakes_in_declaring_are_named():
    reserve, charge, ship = Warehouse().tools
    for groups, problem in [
        ([(ship, charge)], "ship needs an undo"),
        ([(reserve,)], "at least two"),
        ([(reserve, "pack")], "pack is not one of its write tools"),
        ([(reserve, charge), (reserve, ship)], "in one group"),
        ((reserve, charge), "list of groups"),
    ]:
        with pytest.raises((ValueError, TypeError), match=problem):
            agent(reserve, charge, ship, atomic=groups)
    for options, problem in [
        ({"risk": "read", "undo": lambda: None}, "undo is for writes"),
        ({"risk": "write", "undo": lambda sku: None}, "asks for 'sku'"),
        ({"risk": "write", "undo": charge}, "its undo needs amount"),
    ]:
        with pytest.raises((ValueError, TypeError), match=problem):
            tool(**options)(ship.function)
