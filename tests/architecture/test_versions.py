"""Readers and workers that meet what a newer Stepwell wrote, and older ones that meet ours."""

import asyncio
import json

import pytest
from temporalio import activity

from benchmarks.simulation.worker import prepared
from stepwell import Model, User
from stepwell.activities.start import for_first_release
from stepwell.cli import reports
from stepwell.client import diagnose
from stepwell.loop import moves
from stepwell.loop.rules import sub_agents
from stepwell.schemas import events as ev
from stepwell.schemas import jobs
from stepwell.schemas.continue_as_new import is_handover
from stepwell.schemas.payloads import raw, read_payload, unpack
from stepwell.schemas.request import Budget, Message, Request, Simulation
from stepwell.schemas.reviews import Decision
from stepwell.store import Store
from stepwell.testing import call
from tests.console.kit import AUDITOR, OWNER, console
from tests.helpers import (
    CUSTOMER,
    SUPPORT,
    Shop,
    agent,
    events,
    eventually,
    finish,
    review_of,
    start,
)

NEWER = {"type": "lock_taken", "seq": 0, "at": "2030-01-01T00:00:00Z", "step": 0}
NEWER |= {"lock": "<b>order:A1</b>", "holder": None, "fields": [1]}
REFUND = call("refund", order_id="A1", amount=30)


def test_an_unknown_event_is_written_out_as_it_came():
    event = ev.EVENT.validate_json(json.dumps(NEWER), extra="ignore")
    assert (type(event), event.type) == (ev.UnknownEvent, "lock_taken")
    assert json.loads(event.to_bytes()) == event.model_dump(mode="json") == NEWER


@pytest.mark.parametrize("damaged", [{"type": "said"}, {"seq": 1}, {"type": 7}, [], "said"])
def test_a_damaged_event_does_not_pass_for_an_unknown_one(damaged):
    with pytest.raises(ValueError):
        ev.EVENT.validate_python(damaged)


def test_a_reader_skips_a_newer_field_of_a_user_and_a_worker_does_not():
    edited = {"type": "edited", "call": "c1", "before": {}, "arguments": {}}
    job = {"agent": "a", "events": [edited | {"by": {"id": "r1", "realm": "x"}}, NEWER]}
    payload = raw(json.dumps(job).encode())
    assert read_payload(jobs.Job, payload).events[0].by == User(id="r1")
    with pytest.raises(ValueError, match="realm"):
        unpack(jobs.Job, payload)


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ('{"new": 1, "run" : {"run_id": "r", "origin": "o"}}', True),
        ('{"run":"this", "agent": "a"}', False),
        ("\xff", False),
    ],
)
def test_a_handover_is_told_by_its_shape(body, expected):
    assert is_handover(body.encode("latin-1")) is expected


@pytest.fixture
def newer_workflow(monkeypatch):
    """It records an event of a type that nothing else knows, just before its end."""

    def next_move(run, usual=moves.next_move):
        move = usual(run)
        if isinstance(move, moves.Finish) and not run.unknown_event_types:
            return moves.RecordEvent(ev.EVENT.validate_python(NEWER))
        return move

    monkeypatch.setattr(moves, "next_move", next_move)


async def test_the_client_the_store_and_the_console_show_it(serve, newer_workflow, capsys):
    async with serve(Shop().agent(), model=["Hello."]) as client, console(client) as http:
        run = await start(client)
        assert (await run.result()).answer == "Hello."
        trace = await run.trace()
        assert events(trace, "lock_taken")[0].fields["lock"] == NEWER["lock"]
        assert [event async for event in run.events()] == trace.events
        assert diagnose(trace).run_id == run.id
        reports.trace(trace)
        assert "lock_taken, from a newer Stepwell" in capsys.readouterr().out

        async with Store(client.database_url) as store:

            async def stored():
                return await store.events(run.id) == trace.events

            await eventually(stored)
            assert (await store.run(run.id)).status == "completed"

        for who, shown in ((AUDITOR, NEWER["lock"]), (OWNER, None)):
            given = (await http.read(who, "trace", run=run.id))["events"][-2]
            assert (given["type"], given.get("lock")) == ("lock_taken", shown)
        auditor = await http.session(User(id="a1", roles=["auditor"]))
        page = (await http.get("/run", params={"id": run.id}, headers=auditor)).text
        assert "An event from a newer Stepwell: lock_taken" in page
        assert "order:A1" in page and "<b>order" not in page


async def test_a_worker_fails_the_task_of_a_run_that_it_cannot_take_over(serve, monkeypatch):
    def next_move(run, usual=moves.next_move):
        if run.usage.steps and "lock_taken" not in run.event_types:
            run.event_types.append("lock_taken")
        return usual(run)

    monkeypatch.setattr(moves, "next_move", next_move)
    with pytest.raises(RuntimeError, match=r"too old for the run: it does not know lock_taken"):
        async with serve(Shop().agent(), model=lambda _: REFUND, history_events=1) as client:
            await (await start(client)).wait()


NOVELTIES = {
    "event": lambda job: job.setdefault("events", []).append(NEWER),
    "field": lambda job: job.setdefault("events", []).append(
        {"type": "edited", "call": "", "before": {}, "arguments": {}, "by": {"id": "1", "new": 1}}
    ),
}


def older_at_first(client, name, novelty, times):
    """To this worker, the first jobs of that activity look as a newer workflow's would."""
    service, refused = client.temporal.service_client, []

    async def perform(args, real=service.perform):
        if activity.info().activity_type == name and len(refused) < times:
            refused.append(job := json.loads(args[0].payload.data))
            NOVELTIES[novelty](job)
            job["fresh"] = 10**6
            args = [raw(json.dumps(job).encode())]
        return await real(args)

    service.perform = perform
    return refused


@pytest.mark.parametrize("novelty", NOVELTIES)
@pytest.mark.parametrize("name", [jobs.MODEL, jobs.GATE, "tool:refund"])
async def test_a_job_waits_for_a_worker_that_can_do_it_and_loses_no_attempt(serve, name, novelty):
    shop = Shop(attempts=1)
    async with serve(shop.agent(), model=[REFUND, "Done."]) as client:
        refused = older_at_first(client, name, novelty, times=12)
        review = await review_of(run := await start(client))
        await run.approve(review.id, reviewer=SUPPORT)
        result, trace = await run.result(), await run.trace()
    assert (len(refused), result.status, len(shop.refunds)) == (12, "completed", 1)
    assert events(trace, "write_doubted") == []


async def test_a_write_that_no_worker_can_do_is_given_up_and_is_not_in_doubt(serve):
    shop = Shop(risk="write")
    async with serve(shop.agent(), model=[REFUND, "It failed."]) as client:
        older_at_first(client, "tool:refund", "event", times=10**6)
        result = await (await start(client)).result()
    assert shop.refunds == result.actions == result.unsettled == []
    assert "too old for the run" in result.limits[0]


async def test_a_worker_keeps_refusing_a_run_with_an_event_that_it_lacks(serve, monkeypatch):
    def next_move(run, usual=moves.next_move):
        move = usual(run)
        if isinstance(move, moves.AttemptWrite) and not run.unknown_event_types:
            return moves.RecordEvent(ev.EVENT.validate_python(NEWER))
        return move

    monkeypatch.setattr(moves, "next_move", next_move)
    shop = Shop(risk="write")
    async with serve(shop.agent(), model=[REFUND]) as client:
        result = await (await start(client)).result()
    assert (result.status, shop.refunds) == ("blocked", [])
    assert "does not know the event lock_taken" in result.stop.blocker


@pytest.mark.parametrize(("name", "script"), [(jobs.MODEL, []), ("tool:refund", [REFUND])])
async def test_a_job_is_not_offered_again_once_the_run_is_cancelled(serve, name, script):
    shop = Shop(risk="write")
    async with serve(shop.agent(), model=script) as client:
        service, run = client.temporal.service_client, client.run("r")
        service.may_skip = lambda execution: False
        refused = older_at_first(client, name, "event", times=1)
        older = service.perform

        async def cancel_in_the_pause(args):
            if activity.info().activity_type == name and not refused:
                asyncio.get_running_loop().call_later(0.01, service.cancel, run.id, "")
            return await older(args)

        service.perform = cancel_in_the_pause
        result = await (await start(client, run_id=run.id)).result()
    assert (result.status, shop.refunds, result.unsettled) == ("cancelled", [], [])


@pytest.mark.parametrize(("features", "pinned"), [({}, (1, None)), ({"wait": 60}, (2, 2))])
async def test_a_sub_agent_of_the_first_release_keeps_its_version_unless_it_needs_ours(
    serve, monkeypatch, features, pinned
):
    def of_first_release(*args, usual=sub_agents.parentage):
        return usual(*args).model_copy(update={"rules_version": None})

    monkeypatch.setattr(sub_agents, "parentage", of_first_release)
    parent = agent(agent(name="child", **features).as_tool("Helps."))
    async with serve(parent, model=[call("child", task="Help."), "Helped.", "Done."]) as client:
        _, trace = await finish(client)
        spec = (await client.run(events(trace, "delegated")[0].run_id).trace()).events[0].spec
    assert (spec.prompt_version, spec.rules_version) == pinned


FORMAT_1_FIELDS = [
    (CUSTOMER, "id roles attributes"),
    (Budget(), "steps tokens seconds cost"),
    (Simulation(source="r"), "source from_step live_reads model recording"),
    (Request(agent="a", input="Go.", user=CUSTOMER), "agent input user budget after simulation"),
    (Message(text="Hi."), "text id"),
    (
        Decision(decision="approve", review_id="rv", reviewer=SUPPORT),
        "decision review_id reviewer comment decision_id arguments message happened stop",
    ),
]


@pytest.mark.parametrize(("value", "fields"), FORMAT_1_FIELDS)
def test_a_field_that_the_first_release_would_refuse_is_not_sent_while_unset(value, fields):
    """Declare a new one as `Field(default=None, exclude_if=lambda value: value is None)`."""
    assert set(value.model_dump()) == set(fields.split())


@pytest.mark.parametrize(
    ("tool_options", "options", "pinned"),
    [
        ({}, {}, True),
        ({"key": lambda order_id: order_id}, {}, False),
        ({"offered": lambda ctx: True}, {}, False),
        ({"claims": True}, {}, False),
        ({}, {"instructions": lambda ctx: "Help."}, False),
        ({}, {"wait": 60}, False),
    ],
)
def test_only_an_agent_that_the_first_release_can_serve_is_pinned_to_it(
    tool_options, options, pinned
):
    model = Model("m", base_url="http://127.0.0.1:1/v1")
    served = prepared(Shop(**tool_options).agent(model=model, **options))["a"]
    spec = for_first_release(served, served.spec)
    assert (spec.prompt_version == 1 and spec.rules_version is None) == pinned
