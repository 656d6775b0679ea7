"""The model passes the conversation to another agent, or to a person."""

import pytest
from pydantic import BaseModel

from stepwell import Budget, Context, Denied, File, guardrail, tool
from stepwell.schemas import limits
from stepwell.testing import ScriptedModel, call
from tests.helpers import SUPPORT, agent, events, eventually, finish, review_of, seen, start
from tests.long.kit import CHARGE, RESERVE, Warehouse, made

TO_BILLING, TO_A_PERSON = call("handoff_to_billing", reason="A charge."), call("handoff_to_human")


@tool(risk="read", untrusted=True)
def read_email(ctx: Context) -> str:
    ctx.fact("sender", "ann")
    return "Hello."


@pytest.mark.parametrize("history_events", [4000, 5])
async def test_the_next_agent_has_the_conversation_and_the_caller_has_all(serve, history_events):
    shop, states = Warehouse(), []
    reserve, charge, _ = shop.tools
    billing = agent(
        charge,
        name="billing",
        instructions=lambda ctx: f"Bill {ctx.user.id}.",
        description="Takes payments.",
        policies=[lambda ctx: states.append(ctx.state)],
    )
    model = ScriptedModel(
        [RESERVE, call("read_email"), TO_BILLING, CHARGE, "Reserved and charged."]
    )
    first = agent(reserve, read_email, handoffs=[billing])
    async with serve(first, model=model, history_events=history_events) as client:
        run = await start(client, attachments=[File(b"Hi", "text/plain", name="a.txt")])
        for _ in ("reserve", "charge"):
            await run.approve((review := await review_of(run)).id, reviewer=SUPPORT)
        result, step = await run.result(), await run.step(4)
        assert [each.agent for each in (await client.runs()).items] == ["billing"]
    assert "read_email" in review.reason
    assert (result.answer, result.agent) == ("Reserved and charged.", "billing")
    assert (made(result), result.usage.steps) == (["reserve", "charge"], 5)
    assert ([f.key for f in states[0].facts], len(states[0].files)) == (["sender"], 1)
    assert "Takes payments." in str(model.requests[0].body["tools"])
    assert model.requests[3].messages[0]["content"].startswith("Bill u1.")
    assert "reserve" not in str(model.requests[3].body["tools"]).lower().replace("preserve", "")
    assert step.messages[0] == model.requests[3].messages[0]


async def test_the_next_agent_cannot_claim_the_first_ones_unmade_write(serve):
    first = Warehouse().agent(handoffs=[agent(name="billing")])
    async with serve(first, model=[TO_BILLING, "Your card was charged.", "Hello."]) as client:
        assert (await finish(client))[0].answer == "Hello."


@pytest.mark.parametrize(("first", "second", "steps"), [(3, 30, 3), (30, 2, 3)])
async def test_the_budget_is_what_is_left(serve, first, second, steps):
    billing = agent(read_email, name="billing", budget=Budget(steps=second))
    script = [TO_BILLING, call("read_email"), call("read_email")]
    async with serve(agent(handoffs=[billing], budget=Budget(steps=first)), model=script) as client:
        result, _ = await finish(client)
    assert (result.status, result.usage.steps) == ("exhausted", steps)


async def test_two_agents_cannot_pass_it_back_and_forth_for_ever(serve):
    def pass_on(request):
        return call(
            "handoff_to_a" if "handoff_to_a" in str(request.body["tools"]) else "handoff_to_billing"
        )

    async with serve(
        agent(handoffs=[agent(name="billing", handoffs=["a"])]), model=pass_on
    ) as client:
        result, trace = await finish(client)
    assert (result.status, len(events(trace, "handed_off"))) == ("blocked", limits.HANDOFFS)


async def test_a_handoff_to_a_person_ends_the_run_with_a_summary_and_a_notice(serve):
    first, second = [], []
    billing = Warehouse().agent(name="billing", handoffs=["human"], notifiers=[second.append])
    async with serve(
        agent(handoffs=[billing], notifiers=[first.append]), model=[TO_BILLING, CHARGE, TO_A_PERSON]
    ) as client:
        result, _ = await finish(client, "Charge me.")
        await eventually(lambda: len(first) == len(second) == 2)
    assert (result.status, result.stop.reason) == ("blocked", "handoff")
    assert (
        result.stop.summary == 'The user said: Charge me.\nDone: charge(order_id="A1", amount="30")'
    )
    assert {n.type: n.stop.summary for n in first} == dict.fromkeys(
        ["run.handed_off", "run.ended"], result.stop.summary
    )


async def test_the_next_agents_input_guardrails_see_the_users_words(serve):
    @guardrail(on="input")
    def no_loans(text):
        if "loan" in text:
            raise Denied("No loans.")

    first = agent(handoffs=[agent(name="billing", guardrails=[no_loans])])
    async with serve(first, model=[TO_BILLING, "Sorry."]) as client:
        result, trace = await finish(client, "A loan, please.")
    assert (result.agent, seen(trace)[0].status) == (None, "denied")


async def test_a_part_of_an_atomic_group_is_not_left_behind(serve):
    shop = Warehouse()
    first = shop.atomic(handoffs=[agent(name="billing"), "human"])
    async with serve(first, model=[RESERVE, TO_BILLING, TO_A_PERSON]) as client:
        result, trace = await finish(client)
    assert (seen(trace)[1].status, shop.log) == ("held", ["reserve A1", "release A1"])
    assert "Undone: reserve" in result.stop.summary


async def test_the_output_has_the_last_agents_form(serve):
    class Triage(BaseModel):
        topic: str

    first = agent(output=Triage, handoffs=[agent(name="billing", output=int)])
    async with serve(
        first, model=[TO_BILLING, call("final_answer", answer="5.", output=5)]
    ) as client:
        assert (await (await start(client, agent=first)).result()).output == 5


async def test_a_fork_after_the_handoff_is_of_the_next_agent(serve):
    async with serve(
        agent(handoffs=[agent(name="billing")]), model=[TO_BILLING, "A.", "B."]
    ) as client:
        await (run := await start(client)).result()
        await (fork := await client.fork(run.id, from_step=2)).result()
        assert (await fork.trace()).agent == "billing"


async def test_a_handoff_to_an_agent_that_is_not_served_is_refused_at_the_start(serve):
    with pytest.raises(ValueError, match="hands off to 'Human', which this worker does not serve"):
        async with serve(agent(handoffs=["Human"]), model=[]):
            pass
