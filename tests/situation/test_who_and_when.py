"""Instructions by function, the caller's context, the tools that apply, and the time."""

import re
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest

from stepwell import Context, Review, User, tool
from stepwell.checks.figures import ungrounded
from stepwell.client import RunFailed
from stepwell.client.cases import case_of
from stepwell.testing import ScriptedModel, call
from tests.helpers import Shop, agent, events, finish, review_of, seen, start
from tests.reviews.kit import REFUND
from tests.situation.kit import as_payload, assert_only_grows, history_bytes, sent, tools_in

TICKET = {"ticket": 4242, "channel": "web"}


@tool(risk="read")
def ticket(ctx: Context) -> str:
    """Which ticket this is."""
    number = ctx.context.pop("ticket", None)  # Only this call's copy changes.
    return f"Number {number}"


def times_in(request):
    return re.findall(r"It is now [^)]*\)", sent(request))


async def test_instructions_are_made_once_from_the_user_the_context_and_the_deps(serve):
    calls = []

    async def instructions(ctx):
        calls.append(1)
        return f"{ctx.deps[ctx.user.tenant]}, on {ctx.context['channel']}, call {len(calls)}."

    model = ScriptedModel([call("ticket"), "Done."])
    helper = agent(ticket, instructions=instructions, deps={"acme": "Be brief"})
    async with serve(helper, model=model, history_events=1) as client:
        await finish(client, user=User(id="17", tenant="acme"), context=TICKET)
    assert model.requests[1].messages[0]["content"].startswith("Be brief, on web, call 1.")
    assert calls == [1]


async def test_plain_instructions_cost_no_activity(serve):
    async with serve(agent(ticket), model=["Done."]) as client:
        run = await start(client, context=TICKET)
        await run.result()
        assert b"stepwell.tailor" not in await history_bytes(client, run)


@pytest.mark.parametrize("failures", [2, 100])
async def test_failing_instructions_are_tried_again_and_then_fail_the_run(serve, failures):
    left = iter(range(failures))

    def instructions():
        if next(left, None) is not None:
            raise KeyError("ann@example.com")
        return "Help."

    async with serve(agent(instructions=instructions), model=lambda _: "Done.") as client:
        run = await start(client)
        if failures == 2:
            assert (await run.result()).status == "completed"
            return
        with pytest.raises(RunFailed, match=r"instructions of agent a .* raised KeyError\. The"):
            await run.result()


async def test_instructions_that_are_not_text_fail_the_run(serve):
    async with serve(agent(instructions=lambda: None), model=[]) as client:
        with pytest.raises(RunFailed, match="must be text, not NoneType"):
            await (await start(client)).result()


async def test_context_reaches_tools_reviewers_sub_agents_and_later_turns_but_no_model(serve):
    shop = Shop(policy=lambda ctx: Review(reason=f"Via {ctx.context['channel']}."))
    top = agent(shop.agent(ticket).as_tool("Helps."), name="top")
    script = [call("a", task="Go."), REFUND, "Done.", "Done."]
    model = ScriptedModel([*script, *[call("ticket"), call("ticket"), "Done."] * 2])
    async with serve(top, model=model) as client:
        first = await start(client, agent="top", context=TICKET)
        review = await review_of(first)
        assert (review.context, review.reason) == (TICKET, "Via web.")
        await first.approve(review.id, reviewer=User(id="r1", roles=["support"]))
        await first.result()
        assert (await first.trace()).context == TICKET
        assert not any("4242" in sent(request) for request in model.requests)
        _, kept = await finish(client, after=first.id)
        _, replaced = await finish(client, after=first.id, context={"ticket": 7})
    assert [each.text for each in seen(kept)] == ["Number 4242"] * 2
    assert seen(replaced)[0].text == "Number 7"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"context": {"x": "y" * 65_536}}, "context: is over the limit of 64 KB"),
        ({"context": [1]}, "context: "),
        ({"context": {"x": object()}}, "context: must be what JSON can hold"),
        ({"user": User(id="u", timezone="Mars/Olympus")}, "not the IANA name"),
        ({"user": User(id="u", timezone="../etc/passwd")}, "not the IANA name"),
    ],
)
async def test_a_bad_situation_is_refused_at_once(serve, options, message):
    async with serve(agent(), model=[]) as client:
        with pytest.raises(ValueError, match=message):
            await start(client, **options)


async def test_a_bad_zone_from_another_sdk_fails_the_run(serve):
    body = {"agent": "a", "input": "Go.", "user": {"id": "u", "timezone": "Berlin"}}
    async with serve(agent(), model=[]) as client:
        queue = client.task_queue
        await client.temporal.start_workflow("AgentRun", as_payload(body), id="r", task_queue=queue)
        with pytest.raises(RunFailed, match="such as Europe/Berlin"):
            await client.run("r").result()


async def test_a_tool_that_does_not_apply_is_not_shown_and_still_denied(serve):
    asked, ran = [], []

    def on_the_phone(ctx):
        asked.append(1)
        return ctx.context["channel"] == "phone"

    def record() -> None:
        ran.append(1)

    tools = [
        tool(risk="write", name="transfer", offered=on_the_phone)(record),
        tool(risk="read", name="audit", roles=["auditor"])(record),
        agent(name="b").as_tool("Helps.", offered=lambda: False),
    ]
    script = [call("transfer"), call("ticket"), [call("audit"), call("nothing")], "Done."]
    model = ScriptedModel([*script, "Done."])
    async with serve(agent(ticket, *tools), model=model) as client:
        _, trace = await finish(client, context=TICKET)
        await finish(client, context={"channel": "phone"}, user=User(id="u", roles=["auditor"]))
    assert [each.status for each in seen(trace)] == ["denied", "ok", "denied", "invalid"]
    assert "transfer" not in seen(trace)[-1].text and ran == [] and len(asked) == 2
    assert {"transfer", "audit", "b"}.isdisjoint(tools_in(model.requests[0]))
    assert {"transfer", "audit"} <= set(tools_in(model.requests[-1]))
    assert_only_grows(model.requests[:-1])


@pytest.mark.parametrize("zone", [None, "Pacific/Kiritimati", "America/St_Johns"])
async def test_the_model_is_told_the_time_after_the_shared_prefix(serve, zone):
    model = ScriptedModel(["Done."])
    async with serve(agent(), model=model) as client:
        _, trace = await finish(client, user=User(id="u", timezone=zone))
    told = events(trace, "decided")[0].note.time
    local = told.astimezone(ZoneInfo(zone) if zone else UTC)
    (request,) = model.requests
    assert abs((datetime.now(UTC) - told).total_seconds()) < 600
    assert times_in(request)[0].startswith(
        f"It is now {local:%A, %Y-%m-%d, %H:%M} ({zone or 'UTC'}"
    )
    assert "It is now" not in request.messages[0]["content"] and request.last == "Go."


async def test_the_time_is_told_again_after_a_long_wait_and_a_fork_gets_the_recorded_ones(serve):
    shop = Shop(review=Review(expires_after=3 * 86_400))
    model = ScriptedModel([REFUND, "Not done."] * 2)
    async with serve(shop.agent(), model=model) as client:
        run = await start(client)
        await run.result()
        await (await client.fork(run.id)).result()
        recorded = case_of(await run.trace()).recording.times
    first, second = times_in(model.requests[1])
    assert first != second and times_in(model.requests[3]) == [first, second]
    assert (recorded[2] - recorded[1]).days in (2, 3)
    assert_only_grows(model.requests[:2])


@pytest.mark.parametrize("form", ["%Y-%m-%d", "%A, %B %d, %Y", "%d %B %Y"])
async def test_a_grounded_answer_may_give_the_date(serve, form):
    def script(request):
        day = datetime.fromisoformat(re.search(r"\d{4}-\d\d-\d\d", times_in(request)[0])[0])
        return f"Today is {day:{form}}."

    async with serve(agent(grounded=True), model=script) as client:
        result, _ = await finish(client)
    assert (result.status, result.usage.steps) == ("completed", 1)


@pytest.mark.parametrize(
    ("answer", "left"),
    [
        ("On Dec. 30th, 2026 at 2:05 pm", []),
        ("30.12.2026, 14:05; 12/30/2026; 2026年12月30日", []),
        ("Within 30 days, for 12.", ["30", "12"]),
        ("On December 3, or 130 December", ["December 3", "130"]),
    ],
)
def test_only_the_date_as_a_whole_is_known(answer, left):
    assert ungrounded(answer, [], now=datetime(2026, 12, 30, 14, 5, tzinfo=UTC)) == left


async def test_a_deep_context_does_not_keep_a_sub_agents_review_from_its_parent(serve):
    context = {}
    for _ in range(62):
        context = {"a": context}
    top = agent(Shop().agent().as_tool("Refunds."), name="top")
    script = [call("a", task="Go."), call("refund", order_id="A1", amount=5)]
    async with serve(top, model=script) as client:
        run = await start(client, agent="top", context=context)
        assert (await review_of(run)).tool == "refund"
