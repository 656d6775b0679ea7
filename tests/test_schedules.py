"""Recurring runs. The server is shared, so each test keeps to a tenant of its own."""

import asyncio
import base64
import json
import uuid
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from temporalio import client as temporal
from typer.testing import CliRunner

from stepwell import Budget, User
from stepwell.cli import build
from stepwell.client import ScheduleIdTaken, ScheduleNotFound, connect, connect_sync
from stepwell.encryption import SETTING
from stepwell.testing import call
from tests.helpers import SUPPORT, Shop, agent, eventually, handle_of, review_of

YEAR = timedelta(days=365)


def person(**more):
    return User(id="u1", tenant=uuid.uuid4().hex, **more)


@pytest.fixture
async def client(temporal_server):
    async with await connect(temporal_server.address, task_queue=uuid.uuid4().hex) as client:
        yield client


async def listed(client, count, **filters):
    async def found():
        items = (await client.schedules(**filters)).items
        return len(items) == count and items

    return await eventually(found)


async def in_temporal(client, schedule_id):
    async def found():
        everything = await client.temporal.list_schedules()
        return [each.id async for each in everything if each.id.endswith(f":{schedule_id}")]

    return client.temporal.get_schedule_handle((await eventually(found))[0])


async def fire(client, handle, user, hours_ago, overlap=None):
    """Two triggers in one second would get one id, so this fills in an hour of the past."""

    async def run_ids():
        return (await listed(client, 1, tenant=user.tenant))[0].run_ids

    async def added():
        return [each for each in await run_ids() if each not in before]

    await handle.pause()  # Or the clock could add a firing of its own.
    before, hour = await run_ids(), datetime.now(UTC).replace(minute=0, second=0, microsecond=0)
    at, margin = hour - timedelta(hours=hours_ago), timedelta(minutes=1)
    await handle.backfill(temporal.ScheduleBackfill(at - margin, at + margin, overlap))
    return client.run((await eventually(added))[0])


@pytest.mark.server
async def test_a_firing_is_an_ordinary_run_and_one_that_waits_does_not_hold_up_the_next(serve):
    def reply(request):
        return call("refund", order_id="A1", amount=1) if "Pay." in request.last else "Done."

    shop, user = Shop(), person()
    async with serve(shop.agent(), model=reply) as client:
        options = {"context": {"n": 1}, "budget": Budget(steps=4)}
        await client.create_schedule("pay", "a", "Pay.", user=user, cron="@hourly", **options)
        handle = await in_temporal(client, "pay")
        first = await fire(client, handle, user, 2)
        await review_of(first)
        second = await fire(client, handle, user, 1)
        [schedule] = await listed(client, 1, tenant=user.tenant)
        assert schedule.run_ids[:2] == [second.id, first.id]
        assert (schedule.paused, schedule.next_at) == (True, None)
        await client.delete_schedule("pay", tenant=user.tenant)
        for run in (first, second):
            await run.approve((await review_of(run)).id, reviewer=SUPPORT)
            assert (await run.result()).status == "completed"
        assert len(set(shop.keys)) == 2
        started = (await second.trace()).events[0]
        assert (started.user, started.context, started.budget.steps) == (user, {"n": 1}, 4)
        assert (await client.conversation(second.id)).turns[0].run.tenant == user.tenant


@pytest.mark.server
async def test_an_encrypted_schedule_hides_its_request_and_ignores_the_last_outcome(
    serve, temporal_server, monkeypatch
):
    monkeypatch.setenv(SETTING, base64.b64encode(bytes(32)).decode())
    user, in_turn = person(), temporal.ScheduleOverlapPolicy.BUFFER_ALL
    async with serve(agent(), model=lambda _: "Done.") as client:
        words = "Secret, for ana@example.com."
        await client.create_schedule(
            "sealed", "a", words, user=user, cron="@hourly", mask=["email"]
        )
        handle = await in_temporal(client, "sealed")
        for hours_ago in (2, 1):  # Temporal hands an outcome on only if firings take turns.
            run = await fire(client, handle, user, hours_ago, in_turn)
            assert (await run.result()).status == "completed"
        first = (await handle_of(client, run).fetch_history()).events[0]
        assert first.workflow_execution_started_event_attributes.HasField("last_completion_result")
        stored = (await handle.describe()).raw_description.SerializeToString()
        assert b"Secret" not in stored
        assert user.tenant.encode() not in stored
        [schedule] = await listed(client, 1, tenant=user.tenant)
        assert schedule.input.startswith("Secret")
        assert "ana@" not in schedule.input
    monkeypatch.delenv(SETTING)
    keyless = await connect(temporal_server.address)
    [schedule] = await listed(keyless, 1, tenant=user.tenant)
    assert (schedule.agent, SETTING in schedule.unreadable) == (None, True)
    await keyless.delete_schedule("sealed", tenant=user.tenant)


async def test_times_follow_the_users_zone_and_intervals_count_from_now(client):
    user = person(timezone="Asia/Tokyo")
    for zone, given in (("Asia/Tokyo", None), ("Europe/Berlin", "Europe/Berlin")):
        made = await client.create_schedule(
            zone, "a", "Go.", user=user, cron=" 0  9 1 1 *", timezone=given
        )
        assert (made.cron, made.timezone) == ("0 9 1 1 *", zone)
        assert made.next_at.astimezone(ZoneInfo(zone)).hour == 9
    made = await client.create_schedule("yearly", "a", "Go.", user=user, every=YEAR)
    assert made.every == YEAR.total_seconds()
    assert abs(made.next_at - datetime.now(UTC) - YEAR) < timedelta(minutes=1)
    policy = (await (await in_temporal(client, "yearly")).describe()).schedule.policy
    assert policy.catchup_window == timedelta(hours=1)


async def test_what_cannot_be_scheduled_is_refused_and_leaves_nothing(client):
    user = person()
    for options, message in [
        ({}, "either every or cron"),
        ({"every": 60, "cron": "@daily"}, "either every or cron"),
        *(({"every": bad}, "every: must") for bad in (0, 0.5, 1.5, True, "1h", float("nan"), 1e99)),
        ({"every": 60, "catch_up": 1}, "catch_up: must"),
        ({"every": 60, "timezone": "UTC"}, "goes with cron"),
        *(({"cron": bad}, "five fields") for bad in ("", "daily", "* * * * * * *", "@every 1s", 5)),
        ({"cron": "61 * * * *"}, "cron: .*Minute"),
        ({"cron": "0 0 30 2 *"}, "never comes"),
        ({"cron": "@daily", "timezone": "Mars"}, "^timezone: 'Mars'"),
        *(({"every": 60, "id": bad}, "id: must") for bad in ("", "a\n", "x" * 201)),
        ({"every": 60, "input": " "}, "input: must not be empty"),
    ]:
        with pytest.raises(ValueError, match=message):
            await client.create_schedule(
                **{"id": "bad", "agent": "a", "input": "Go.", "user": user} | options
            )
    assert (await client.schedules(tenant=user.tenant)).items == []


async def test_each_tenant_has_its_own_ids_and_other_schedules_are_left_alone(client):
    name, one, other = uuid.uuid4().hex, person(), person()
    action = temporal.ScheduleActionStartWorkflow("Backup", id=name, task_queue=name)
    foreign = [
        await client.temporal.create_schedule(
            each, temporal.Schedule(action, temporal.ScheduleSpec())
        )
        for each in (name, f"stepwell:{name}")
    ]
    for user in (one, other):
        await client.create_schedule(name, name, user.tenant, user=user, every=YEAR)
    with pytest.raises(ScheduleIdTaken):
        await client.create_schedule(name, name, "Again.", user=one, every=YEAR)
    both = await listed(client, 2, agent=name)
    assert {each.input for each in both} == {one.tenant, other.tenant}
    page = await client.schedules(agent=name, limit=1)
    rest = await client.schedules(agent=name, limit=1, cursor=page.cursor)
    assert (page.items + rest.items, rest.cursor) == (both, None)
    assert name not in [each.id for each in (await client.schedules(tenant="")).items]
    assert (await client.schedules(tenant=one.tenant, user="u2")).items == []
    with pytest.raises(ValueError, match="cursor"):
        await client.schedules(cursor="x")
    await client.delete_schedule(name, tenant=one.tenant)
    for tenant in (one.tenant, None):
        with pytest.raises(ScheduleNotFound):
            await client.delete_schedule(name, tenant=tenant)
    assert (await listed(client, 1, agent=name))[0].tenant == other.tenant
    for handle in foreign:
        await handle.delete()


def test_the_sync_client_has_schedules(temporal_server):
    user = person()
    with connect_sync(temporal_server.address) as client:
        assert client.create_schedule("sync", "a", "Go.", user=user, every=YEAR).id == "sync"
        client.delete_schedule("sync", tenant=user.tenant)
        assert client.schedules(tenant=user.tenant).items == []


async def test_the_commands(client, temporal_server, monkeypatch):
    async def schedule(*words):
        words = ["schedule", *words, "--tenant", tenant]
        return await asyncio.to_thread(CliRunner().invoke, app, words, catch_exceptions=False)

    monkeypatch.setenv("TEMPORAL_ADDRESS", temporal_server.address)
    monkeypatch.setenv("STEPWELL_TASK_QUEUE", client.task_queue)
    app, tenant, create = build(), person().tenant, ["create", "[red]x", "a", "Go."]
    made = await schedule(*create, "--every", "14d", "--user", "u\x1b[2J")
    assert "Created [red]x: every 2w. Next: " in made.stdout
    assert "No worker" in made.stderr
    for options, code, message in [
        (["--every", "1d"], 1, "already"),
        (["--every", "0s"], 1, "every: must"),
        (["--every", "soon"], 2, "such as 90m"),
        (["--cron", "0 9"], 1, "five fields"),
        ([], 2, "--every or --cron"),
    ]:
        refused = await schedule(*create, *options)
        assert (refused.exit_code, message in refused.stderr) == (code, True), refused.output
    await listed(client, 1, tenant=tenant)
    row = (await schedule("list")).stdout.splitlines()[1]
    assert row.split()[:6] == ["[red]x", "a", tenant, r"u\x1b[2J", "every", "2w"]
    assert json.loads((await schedule("list", "--json")).stdout)["items"][0]["input"] == "Go."
    assert [(await schedule("delete", "[red]x")).exit_code for _ in range(2)] == [0, 1]


async def test_in_memory_there_are_no_schedules(serve):
    async with serve(agent(), model=[]) as client:
        for attempt in (
            lambda: client.create_schedule("x", "a", "Go.", user=person(), every=60),
            client.schedules,
            lambda: client.delete_schedule("x"),
        ):
            with pytest.raises(NotImplementedError, match="With temporal=False there is no server"):
                await attempt()
