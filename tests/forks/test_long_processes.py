"""Cases of runs that waited, undid and handed off replay without the waiting."""

from stepwell import Pending, tool
from stepwell.client import diagnose
from stepwell.testing import call, check_case
from tests.forks.test_cases import write
from tests.helpers import agent, finish, start
from tests.long.kit import CHARGE, RESERVE, SHIP, Warehouse, made, no_carrier, wait_of


async def test_a_case_with_a_handoff_a_timer_a_callback_and_an_undo_passes(serve, tmp_path):
    shop = Warehouse(pending=True, fails=no_carrier())
    first, billing = agent(handoffs=["billing"]), shop.atomic(name="billing", wait=7200)
    script = [call("handoff_to_billing", reason="A charge."), call("wait", seconds=0.01)]
    script += [[RESERVE, CHARGE, SHIP], "Sorry.", "It was undone."]
    async with serve(first, billing, model=script) as client:
        await wait_of(run := await start(client), "callback")
        await client.resolve("pay-1", result={"id": "p1"})
        result, path = await run.result(), write(await run.trace(), tmp_path / "case.json")
    path.write_text(path.read_text().replace('"seconds": 0.01', '"seconds": 7000'))
    log = list(shop.log)
    again = (await check_case(first, path, others=[billing], temporal=False)).result
    assert (again.answer, made(again), shop.log) == (result.answer, made(result), log)


async def test_a_callback_that_never_came_is_diagnosed_and_replayed(serve, tmp_path):
    @tool(risk="read")
    def quote() -> int | Pending:
        return Pending("q1", expires_after=0.01)

    asker = agent(quote, handoffs=["human"])
    async with serve(asker, model=[call("quote"), call("handoff_to_human")]) as client:
        _, trace = await finish(client)
    rules = [finding.rule for finding in diagnose(trace).findings]
    assert rules == ["callback_expired", "handed_to_a_person"]
    again = await check_case(asker, write(trace, tmp_path / "case.json"), temporal=False)
    assert again.result.limits == trace.result.limits
