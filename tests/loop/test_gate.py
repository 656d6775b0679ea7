"""The gate runs before every call, records every verdict, and fails closed."""

import pytest

from stepwell import Allow, Context, Denied, Review, User, tool
from stepwell.testing import call
from tests.helpers import SUPPORT, Shop, agent, events, finish, review_of, seen, start


async def test_another_users_resource_is_denied_before_any_reviewer_is_asked(serve):
    shop = Shop()
    script = [call("get_order", order_id="B2"), call("refund", order_id="B2", amount=1), "No."]
    async with serve(shop.agent(), model=script) as client:
        _, trace = await finish(client)
    assert [(gated.verdict, gated.reason) for gated in events(trace, "gated")] == [
        ("deny", "That order belongs to another customer.")
    ] * 2
    assert (shop.refunds, events(trace, "review_opened")) == ([], [])


async def test_the_user_needs_all_of_a_tools_roles(serve):
    @tool(risk="read", roles=["staff", "hr"])
    def salaries() -> str:
        return "many"

    async with serve(agent(salaries), model=[call("salaries"), "."] * 2) as client:
        _, refused = await finish(client, user=User(id="u", roles=["staff"]))
        _, allowed = await finish(client, user=User(id="u", roles=["hr", "staff"]))
    assert seen(refused)[0].text == "The user lacks the role hr, which salaries needs."
    assert seen(allowed)[0].text == "many"


async def test_an_agent_cannot_use_the_tool_of_another_agent_on_its_worker(serve):
    shop = Shop(risk="write")
    script = [call("refund", order_id="A1", amount=1), "No."]
    async with serve(agent(), shop.agent(name="other"), model=script) as client:
        _, trace = await finish(client)
    assert (seen(trace)[0].status, shop.refunds) == ("invalid", [])


def crashes():
    raise KeyError("secret detail")


@pytest.mark.parametrize(
    "options",
    [
        {"authorize": crashes},
        {"authorize": lambda: False},
        {"authorize": lambda: "no"},
        {"policy": crashes},
        {"policy": lambda: "allow"},
        {"risk": "write_review", "review": lambda: None},
    ],
)
async def test_a_rule_that_raises_or_talks_nonsense_denies(serve, options):
    shop = Shop(**{"risk": "write"} | options)
    async with serve(shop.agent(), model=[call("refund", order_id="A1", amount=1), "."]) as client:
        _, trace = await finish(client)
    assert (seen(trace)[0].status, shop.refunds) == ("denied", [])
    assert "secret detail" not in trace.model_dump_json()


async def test_a_policy_sees_the_arguments_the_goal_and_earlier_observations(serve):
    goals = []

    def policy(ctx: Context, amount):
        goals.append(ctx.state.goal.text)
        orders = [each.data for each in ctx.observations if each.tool == "get_order"]
        if not orders:
            raise Denied("Look the order up first.")
        if amount * 10 <= orders[-1]["total"]:
            return Allow("A tenth or less.")
        return Review(reason="More than a tenth.")

    shop = Shop(policy=policy)
    script = [
        call("refund", order_id="A1", amount=5),
        call("get_order", order_id="A1"),
        call("refund", order_id="A1", amount=5),
        call("refund", order_id="A1", amount=50),
        "Done.",
    ]
    async with serve(shop.agent(), model=script) as client:
        run = await start(client, "Refund me.")
        review = await review_of(run)
        assert (review.reason, review.rules[0].roles) == ("More than a tenth.", ["support"])
        assert shop.refunds == [("A1", 5)]
        await run.approve(review.id, reviewer=SUPPORT)
        await run.result()
        verdicts = [gated.verdict for gated in events(await run.trace(), "gated")]
    assert verdicts == ["deny", "allow", "allow", "allow", "review", "allow"]
    assert set(goals) == {"Refund me."}


async def test_an_agents_policy_can_tighten_but_not_loosen(serve):
    def policy(risk):
        return Review(reason="Reads are watched.") if risk == "read" else Allow("Anything goes.")

    shop = Shop()
    script = [call("get_order", order_id="A1"), call("refund", order_id="A1", amount=5), "Done."]
    async with serve(shop.agent(policies=[policy]), model=script) as client:
        run = await start(client)
        for name in ("get_order", "refund"):
            review = await review_of(run)
            assert review.tool == name
            await run.approve(review.id, reviewer=SUPPORT)
        assert (await run.result()).status == "completed"
        assert [observation.status for observation in seen(await run.trace())] == ["ok", "ok"]
