"""With `Agent(wait=...)` the model can look again later."""

from datetime import UTC, datetime, timedelta

import pytest

from stepwell import Budget, User, tool
from stepwell.testing import ScriptedModel, call
from tests.helpers import agent, events, finish, seen, start
from tests.long.kit import wait_of

DAY = 86_400
LOOK, WAIT = call("track"), call("wait", seconds=DAY, reason="It is in transit.")


@tool(risk="read")
def track() -> str:
    return "In transit."


def patient(**options):
    return agent(track, wait=timedelta(days=7), **options)


@pytest.mark.parametrize("history_events", [4000, 5])
async def test_waiting_and_looking_again_is_no_loop_and_uses_no_time_budget(serve, history_events):
    model = ScriptedModel([*[LOOK, WAIT] * 6, "Not yet."])
    async with serve(
        patient(budget=Budget(seconds=600)), model=model, history_events=history_events
    ) as client:
        result, trace = await finish(client)
    assert (result.status, round(result.usage.waited_seconds / DAY)) == ("completed", 6)
    assert not any(each.note for each in seen(trace))
    assert str(model.requests[-1].messages).count("It is now ") == 7


async def test_the_waits_together_are_bounded(serve):
    async with serve(patient(), model=lambda request: call("wait", seconds=3 * DAY)) as client:
        result, trace = await finish(client)
    assert (result.status, round(result.usage.waited_seconds / DAY)) == ("blocked", 6)
    assert f"may wait {DAY} more seconds" in seen(trace)[-1].text


async def test_a_message_ends_the_wait_early(serve):
    model = ScriptedModel([WAIT, "Good."])
    async with serve(patient(), model=model) as client:
        wait = await wait_of(run := await start(client), "timer")
        assert ((await run.status()).status, wait.reason) == ("running", "It is in transit.")
        await run.message("It has come.")
        result = await run.result()
    assert result.usage.waited_seconds < 600
    assert "It has come." in str(model.requests[-1].messages)


async def test_a_cancel_ends_the_wait(serve):
    async with serve(patient(), model=[WAIT]) as client:
        await wait_of(run := await start(client), "timer")
        await run.cancel()
        result = await run.result()
    assert (result.status, result.usage.waited_seconds < 600) == ("cancelled", True)


async def test_a_time_with_no_zone_is_the_users(serve):
    day = datetime.now(UTC).date() + timedelta(days=2)
    async with serve(patient(), model=[call("wait", until=f"{day}T09:00")]) as client:
        run = await start(client, user=User(id="u1", timezone="Asia/Tokyo"))
        deadline = (await wait_of(run, "timer")).deadline
    assert f"{deadline + timedelta(milliseconds=1):%F %R}" == f"{day} 00:00"


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        ({}, "invalid"),
        ({"seconds": -1}, "invalid"),
        ({"seconds": 1e300}, "invalid"),
        ({"until": "soon"}, "invalid"),
        ({"until": "9999-12-31T23:59:59-23:00"}, "invalid"),
        ({"until": "0001-01-01T00:00+23:00"}, "noted"),
        ({"seconds": 1, "until": "2030-01-01"}, "invalid"),
    ],
)
async def test_a_wait_that_makes_no_sense_is_answered_at_once(serve, arguments, status):
    async with serve(patient(), model=[call("wait", **arguments), "Done."]) as client:
        _, trace = await finish(client)
    assert (seen(trace)[0].status, events(trace, "wait_opened")) == (status, [])


async def test_a_fork_skips_the_wait(serve):
    async with serve(patient(), model=[WAIT, "Done."] * 2) as client:
        await (run := await start(client)).result()
        result = await (await client.fork(run.id)).result()
    assert (result.status, result.usage.waited_seconds) == ("completed", 0)


async def test_an_agent_without_the_option_may_have_its_own_tool_named_wait(serve):
    own = tool(risk="read", name="wait")(track.function)
    async with serve(agent(own), model=[call("wait"), "Done."]) as client:
        assert seen((await finish(client))[1])[0].text == "In transit."
    with pytest.raises(ValueError, match="wait is taken"):
        agent(own, wait=60)
