"""Faults that the fulfilment trial of `make chaos` found, each in its smallest form."""

import asyncio

import pytest

from stepwell import Context, ToolError, tool
from stepwell.testing import call
from tests.helpers import SUPPORT, agent, recorded, review_of, start
from tests.long.kit import CHARGE, RESERVE, SHIP, Warehouse, made
from tests.reviews.kit import reset_to_before

pytestmark = pytest.mark.server

CLAIM = "It is charged."
ORDER = [RESERVE, CHARGE, SHIP]


class Shop:
    """`held` names the one call that waits for `go`."""

    def __init__(self, *refused, held=None):
        self.log, self.refused, self.held = [], set(refused), held
        self.began, self.go = asyncio.Event(), asyncio.Event()

        async def refund():
            await self.do("refund")

        @tool(risk="write", key=lambda: "A1", undo=refund, claims=["charged"])
        async def charge() -> None:
            await self.do("charge")

        @tool(risk="write", key=lambda: "A1")
        async def ship() -> None:
            await self.do("ship")

        self.agent = agent(charge, ship, atomic=[(charge, ship)])

    async def do(self, name):
        if name in self.refused:
            raise ToolError("No.")
        if name == self.held:
            self.began.set()
            await self.go.wait()
        self.log.append(name)

    async def let_go_after_the_look_back(self, run):
        await recorded(run, "reset_noticed")
        self.go.set()


def in_turn(request):
    """It makes no more writes once it hears of an undo, but claims the charge until corrected."""
    heard, done = str(request.messages), len(request.results)
    if done < 2 and "has been undone" not in heard:
        return call(["charge", "ship"][done])
    return "Sorry." if "That answer was not delivered" in heard else CLAIM


@pytest.mark.parametrize("ships", [True, False])
async def test_a_write_in_flight_at_a_reset_still_belongs_to_its_group(serve, ships):
    shop = Shop(*["ship"] * (not ships), held="charge")
    async with serve(shop.agent, model=in_turn) as client:
        run = await start(client)
        await shop.began.wait()
        await reset_to_before(client, run, "stepwell.model")
        await shop.let_go_after_the_look_back(run)
        result = await run.result()
    assert (shop.log, result.status) == (["charge", "ship" if ships else "refund"], "completed")


@pytest.mark.parametrize("point", [("stepwell.model", 1), ("tool:ship", 0)], ids=["model", "ship"])
@pytest.mark.parametrize("in_flight", [False, True])
async def test_a_reset_to_before_an_undo_does_not_bring_its_write_back(serve, point, in_flight):
    shop = Shop("ship", held="refund" if in_flight else None)
    async with serve(shop.agent, model=in_turn) as client:
        run = await start(client)
        await (shop.began.wait() if in_flight else run.result())
        shop.refused.clear()
        await reset_to_before(client, run, *point)
        await shop.let_go_after_the_look_back(run)
        result = await run.result()
    assert shop.log == ["charge", "refund"]
    assert (made(result), result.answer) == (["charge (undone)", "refund"], "Sorry.")


async def test_what_a_person_left_standing_before_a_reset_is_not_passed_over_in_silence(serve):
    shop = Shop("ship", "refund")
    async with serve(shop.agent, model=in_turn) as client:
        review = await review_of(run := await start(client))
        await run.respond(review.id, reviewer=SUPPORT, happened=False)
        await run.result()
        await reset_to_before(client, run, "stepwell.model")
        for review in (await run.wait()).pending_reviews:
            await run.respond(review.id, reviewer=SUPPORT, happened=False)
        result = await run.result()
    assert (shop.log, result.stop.reason) == (["charge"], "not_undone")


async def test_a_write_that_was_reversed_by_hand_is_not_reversed_again_after_a_reset(serve):
    shop = Shop("ship", "refund")
    async with serve(shop.agent, model=in_turn) as client:
        review = await review_of(run := await start(client))
        await run.respond(review.id, reviewer=SUPPORT, happened=True)
        await run.result()
        shop.refused.remove("refund")
        await reset_to_before(client, run, "tool:refund")
        result = await run.result()
    assert (shop.log, made(result)) == (["charge"], ["charge (undone)"])


async def test_a_write_in_doubt_at_the_reset_point_and_undone_since_is_in_the_result(serve):
    """Its key has been freed, so a look-up after the reset says that it never began."""
    keys, undone = [], []

    async def refund():
        undone.append(keys[-1])

    @tool(risk="write", key=lambda: "A1", idempotent=True, undo=refund)
    async def charge(ctx: Context) -> None:
        keys.append(ctx.idempotency_key)
        if len(keys) == 1:
            raise ConnectionError("504 Gateway Timeout")

    @tool(risk="write")
    async def ship() -> None:
        raise ToolError("No.")

    def once_each(request):
        return [call("charge"), "Sorry."][bool(request.results)]

    async with serve(agent(charge, ship, atomic=[(charge, ship)]), model=once_each) as client:
        run = await start(client)
        await run.result()
        await reset_to_before(client, run, "tool:charge", 1)
        result = await run.result()
    assert keys[0] in undone
    assert {a.key: a.undone for a in result.actions if a.tool == "charge"} == dict.fromkeys(
        keys, True
    )


async def test_a_reset_past_very_many_writes_undoes_no_whole_order(serve, monkeypatch):
    monkeypatch.setattr("stepwell.activities.resets.MOST_WRITES", 4)
    shop = Warehouse()
    second = [call(each.name, **each.arguments | {"order_id": "A2"}) for each in ORDER]
    async with serve(shop.atomic(), model=[ORDER, second, "Ok.", "Ok."]) as client:
        await (run := await start(client)).result()
        await reset_to_before(client, run, "stepwell.model")
        assert (await run.wait()).status == "completed"
    assert len(shop.log) == 6
