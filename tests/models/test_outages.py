"""A provider's outage is waited out. The clock is virtual."""

import asyncio
from datetime import timedelta
from itertools import pairwise

import pytest

from stepwell import Budget, Model
from stepwell.loop.rules import outages
from stepwell.testing import ScriptedModel, fail
from tests.helpers import agent, events, finish, handle_of, start
from tests.models.wire import Wire, completion, error

DONE, DOWN = completion("Done."), error(503, "Down for ann@example.com.")


def closures(trace):
    return [event.closure for event in events(trace, "wait_closed")]


async def test_a_long_outage_adds_no_more_history_than_a_short_one(serve, caplog):
    lengths = []
    for failures in (3, 16):
        with Wire(*[DOWN] * failures, DONE) as wire:
            async with serve(agent(model=wire.model(), mask=["email"])) as client:
                run = await start(client)
                result, trace = await run.result(), await run.trace()
                lengths.append(len((await handle_of(client, run).fetch_history()).events))
    assert (result.answer, closures(trace), lengths[0]) == ("Done.", ["answered"], lengths[1])
    assert 6 * 60 < result.usage.seconds < 9 * 60
    [wait] = [event.wait for event in events(trace, "wait_opened")]
    assert (wait.kind, wait.deadline - wait.since) == ("provider", timedelta(hours=1))
    assert "503" in wait.reason and "ann@" not in wait.reason + caplog.text
    assert caplog.text.count(f"(at {wire.url.removesuffix('/v1')})") == 1


@pytest.mark.parametrize("chance", [0, 0.5, 1])
def test_the_pauses_are_short_at_first_then_a_minute_and_end_on_the_deadline(chance):
    times = [0]
    while times[-1] < 3600 - 0.001:
        times.append(times[-1] + outages.pause(len(times) - 1, 3600 - times[-1], None, chance))
    assert next(at for at in times if at >= 17) <= 22
    assert all(later - at >= 60 for at, later in pairwise(times) if at > 90)
    assert times[-1] == pytest.approx(3600) and len(times) <= outages.most_requests(3600)


async def test_the_wait_ends_at_its_deadline_with_the_latest_cause(serve):
    with Wire(DOWN, DOWN, DOWN, error(502, "Later.")) as wire:
        async with serve(agent(model=wire.model(retry_for=timedelta(seconds=20)))) as client:
            result, trace = await finish(client)
    assert (result.stop.reason, closures(trace)) == ("model_unavailable", ["expired"])
    assert "Later." in result.stop.blocker and 20 <= result.usage.seconds < 25


async def test_retry_after_holds_before_the_wait_and_within_it(serve):
    busy = error(429, headers={"retry-after": "40"})
    with Wire(busy, busy, DONE) as wire:
        async with serve(agent(model=wire.model())) as client:
            result, _ = await finish(client)
    assert result.answer == "Done." and 80 <= result.usage.seconds < 105


async def test_models_take_turns_and_one_that_will_not_pass_drops_out(serve):
    with (
        Wire(DOWN, DOWN, DOWN, error(401)) as first,
        Wire(error(402)) as unpaid,
        Wire(DOWN) as counted,
        Wire(*[DOWN] * 5, DONE) as last,
    ):
        others = [unpaid.model("unpaid"), counted.model("counted", attempts=3), last.model("last")]
        async with serve(agent(model=first.model("first"), fallbacks=others)) as client:
            result, trace = await finish(client)
    assert [len(each.requests) for each in (first, unpaid, counted, last)] == [4, 1, 3, 6]
    failed = [event.model for event in events(trace, "consulted")]
    assert failed == ["first", "unpaid", "counted", "last", "first"]
    assert (result.answer, closures(trace)) == ("Done.", ["answered"])


@pytest.mark.parametrize(
    ("replies", "options", "requests", "closed"),
    [
        ([error(429, "Insufficient balance.", {"retry-after": "5"})], {}, 1, []),
        ([DOWN, DOWN, DOWN, error(429, code="insufficient_quota")], {}, 4, ["failed"]),
        ([error(400, code="tool_use_failed")], {}, 6, []),
        ([DOWN], {"attempts": 3}, 3, []),
        ([DOWN], {"retry_for": 0}, 6, []),
        ([DOWN], {"attempts": 4, "retry_for": 0.5}, 5, ["expired"]),
    ],
)
async def test_what_blocks_a_run(serve, replies, options, requests, closed):
    with Wire(*replies) as wire:
        async with serve(agent(model=wire.model(**options))) as client:
            result, trace = await finish(client)
    assert (result.stop.reason, len(wire.requests)) == ("model_unavailable", requests)
    assert closures(trace) == closed


@pytest.mark.parametrize(
    ("budget", "reason"),
    [(Budget(seconds=100), "time"), (Budget(tokens=150), "tokens"), (Budget(tokens=500), "tokens")],
)
async def test_a_budget_ends_the_wait(serve, budget, reason):
    with Wire(completion("Hal", finish="aborted")) as wire:
        async with serve(agent(model=wire.model(), budget=budget)) as client:
            result, trace = await finish(client)
    assert (result.stop.reason, closures(trace)) == (reason, ["abandoned"])
    assert result.usage.seconds < 103 and result.usage.tokens <= 550


async def test_the_status_shows_the_wait_and_a_cancel_ends_it(serve):
    loop, seen = asyncio.get_running_loop(), []

    async def look_and_cancel():
        seen.append(await run.status())
        await run.cancel()

    def down(request):
        asyncio.run_coroutine_threadsafe(look_and_cancel(), loop).result()
        return DOWN

    with Wire(DOWN, DOWN, DOWN, down) as wire:
        async with serve(agent(model=wire.model())) as client:
            run = await start(client)
            result, trace = await run.result(), await run.trace()
    assert (seen[0].status, [wait.kind for wait in seen[0].waits]) == ("running", ["provider"])
    assert (result.status, closures(trace), len(wire.requests)) == ("cancelled", ["abandoned"], 4)


async def test_a_scripted_model_gets_six_attempts_and_no_wait(serve):
    async with serve(agent(), model=[fail(503)] * 6) as client:
        assert (await finish(client))[0].stop.reason == "model_unavailable"


async def test_reflection_waits_and_intake_does_not(serve):
    verdicts = [fail(503)] * 7 + [{"sound": True, "problems": []}]
    model = ScriptedModel(["Done."], intake=fail(503), reflect=lambda _: verdicts.pop(0))
    patient = agent(model=Model(retry_for=600), intake=True, reflect=True)
    async with serve(patient, model=model) as client:
        result, trace = await finish(client)
    assert [each.purpose for each in model.other_requests] == ["intake"] * 2 + ["reflect"] * 8
    assert (result.answer, closures(trace)) == ("Done.", ["answered"])


async def test_a_fork_does_not_wait(serve):
    async with serve(
        agent(model=Model(retry_for=600)), model=["Done.", *[fail(503)] * 6]
    ) as client:
        run = await start(client)
        await run.result()
        fork = await client.fork(run.id)
        assert (await fork.result()).stop.reason == "model_unavailable"


@pytest.mark.parametrize("wrong", [-1, float("nan"), float("inf"), "1h", True])
def test_retry_for_is_a_duration(wrong):
    with pytest.raises((TypeError, ValueError), match="retry_for"):
        Model("m", retry_for=wrong)
