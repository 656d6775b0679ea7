"""Real runs, each broken at one stage."""

import json

import pytest

from stepwell import Context, Denied, Review, guardrail, tool
from stepwell.analysis.diagnosis import diagnose
from stepwell.testing import ScriptedModel, call, fail
from tests.helpers import Shop, agent, finish, start

LOOK = call("get_order", order_id="A1")
GIVE_UP = call("give_up", reason="It cannot be done.")


@tool(risk="read", attempts=1)
async def broken(order_id: str) -> dict:
    raise ConnectionError


@tool(risk="read", settles=["order status"])
async def status(ctx: Context, order_id: str, careless: bool = False) -> dict:
    real = {"A1": "shipped", "A2": "lost"}[order_id]
    ctx.fact("order.status", "pending" if careless else real)
    return {"status": real}


@guardrail("arguments")
def overeager(tool: str) -> None:
    raise Denied("No orders today.")


def intake(script, **fields):
    return ScriptedModel(script, intake={"goal": "Look up A1", "kind": "lookup"} | fields)


CASES = {
    "invented_goal": ("goal", 0, intake(["Which?"], goal="Look up A9"), {"intake": True}),
    "unknown_tool": ("tool choice", 2, [LOOK, call("track_parcel"), GIVE_UP], {}),
    "unused_tool": (
        "tool choice",
        1,
        intake(["Soon."], missing=["order status"]),
        {"intake": True},
    ),
    "repeated_call": ("tool choice", 2, [LOOK] * 4, {}),
    "invalid_arguments": ("arguments", 1, [call("get_order", id=1), GIVE_UP], {}),
    "invented_argument": ("arguments", 1, [call("get_order", order_id="Z77"), GIVE_UP], {}),
    "denied": ("permission", 1, [call("get_order", order_id="B2"), GIVE_UP], {}),
    "review_expired": ("permission", 1, [call("refund", order_id="A1", amount=1), "No."], {}),
    "tool_failed": ("tool result", 2, [LOOK, call("broken", order_id="A1"), GIVE_UP], {}),
    "contradicted_fact": (
        "state update",
        1,
        [call("status", order_id="A1", careless=True), "."],
        {},
    ),
    "overwritten_fact": (
        "state update",
        2,
        [call("status", order_id="A1"), call("status", order_id="A2"), "Both are lost."],
        {},
    ),
    "blocked": ("guardrail", 1, [LOOK, GIVE_UP], {"guardrails": [overeager]}),
    "ungrounded_answer": ("final answer", 2, [LOOK, "The total is 730."], {}),
    "failed_check": ("final answer", 1, [""] * 3, {}),
}


async def diagnosed(serve, model, **options):
    shop = Shop(review=Review(expires_after=0.1))
    async with serve(shop.agent(broken, status, **options), model=model) as client:
        run = await start(client, "Look at A1, A2 and B2.")
        await run.result()
        return diagnose(await run.trace())


@pytest.mark.parametrize("rule", CASES)
async def test_it_points_at_the_broken_stage_and_no_other(serve, rule):
    stage, step, model, options = CASES[rule]
    found = await diagnosed(serve, model, **options)
    assert {(each.stage, each.rule) for each in found.findings} == {(stage, rule)}
    assert found.findings[0].step == step


async def test_a_slip_that_was_put_right_and_a_sum_are_not_breaks(serve):
    script = [
        call("get_order", id=1),
        LOOK,
        call("get_order", order_id="A2"),
        "Together they come to 200.",
    ]
    found = await diagnosed(serve, script)
    assert (found.findings, [each.rule for each in found.recovered]) == ([], ["invalid_arguments"])


async def test_a_model_that_is_down_is_no_stages_fault(serve):
    found = await diagnosed(serve, [fail(401)])
    assert found.findings == []
    assert found.notes[0].startswith("It ended blocked (model_unavailable).")


async def test_the_command_names_the_step_or_says_that_it_found_nothing(served, cli):
    script = [call("broken", order_id="\x1b[2J"), GIVE_UP, "Hello."]
    async with served(agent(broken), model=script) as client:
        (_, bad), (_, good) = await finish(client), await finish(client)
        shown = (await cli("diagnose", bad.run_id)).stdout
        assert "Looks broken at: tool result, step 1" in shown
        assert f"stepwell trace --step 1 {bad.run_id}" in shown
        assert "Nothing looks broken." in (await cli("diagnose", good.run_id)).stdout
        assert json.loads((await cli("diagnose", good.run_id, "--json")).stdout)["findings"] == []
        assert "\x1b" not in shown + (await cli("trace", bad.run_id, "--step", "2")).stdout
