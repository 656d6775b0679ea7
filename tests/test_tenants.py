"""A person is a tenant and an id: in notes, conversations, forks, notices and run ids."""

import base64
import uuid

import pytest
from temporalio import client as temporal_client

from stepwell import User
from stepwell.client import Client, RunFailed, RunIdTaken, StepwellError, cases
from stepwell.encryption import SETTING
from stepwell.history import reader
from stepwell.schemas.errors import RunNotFound
from stepwell.testing import call
from tests.helpers import Shop, agent, eventually, finish, review_of, seen, start

ACME, GLOBEX = User(id="u1", tenant="acme"), User(id="u1", tenant="globex")
STRANGERS = [GLOBEX, User(id="u1"), User(id="u2", tenant="acme")]
REFUND = call("refund", order_id="A1", amount=30)
KEY = base64.b64encode(bytes(range(32))).decode()
BOTH_DRIVERS = pytest.mark.parametrize(
    "driver", ["memory", pytest.param("server", marks=pytest.mark.server)]
)


async def only_acme_rejoins(client, run_id):
    for stranger in STRANGERS:
        with pytest.raises(RunIdTaken, match="not by a run of this user"):
            await start(client, user=stranger, run_id=run_id)
    promoted = ACME.model_copy(update={"roles": ["gold"]})
    return (await start(client, user=promoted, run_id=run_id)).id == run_id


async def test_notes_are_recalled_only_in_their_tenant(serve):
    script = [call("remember", text="Prefers tea."), "Noted.", *[call("recall"), "Well."] * 4]
    async with serve(agent(memory=True), model=script) as client:
        await finish(client, user=ACME)
        traces = [(await finish(client, user=user))[1] for user in [*STRANGERS, ACME]]
        assert ["tea" in seen(trace)[0].text for trace in traces] == [False, False, False, True]
        assert len(await client.notes("a", "u1", tenant="acme").search()) == 1
        assert await client.notes("a", "u1").search() == []


async def test_only_the_same_person_continues_or_forks_a_run(serve):
    async with serve(agent(), model=["One.", "Two.", "Forked."]) as client:
        _, first = await finish(client, user=ACME)
        for stranger in STRANGERS:
            refused = await start(client, user=stranger, after=first.run_id)
            with pytest.raises(RunFailed, match="this user has no run"):
                await refused.result()
            assert (await refused.trace()).tenant == stranger.tenant
            request = {"agent": "a", "input": "Go.", "user": stranger}
            request["simulation"] = {"source": first.run_id}
            with pytest.raises(RunFailed, match="that can be forked"):
                await (await client._start(request, uuid.uuid4().hex)).result()
        assert (await finish(client, user=ACME, after=first.run_id))[0].answer == "Two."
        fork = await client.fork(first.run_id)
        assert ((await fork.result()).answer, (await fork.trace()).tenant) == ("Forked.", "acme")


async def test_traces_lists_notices_and_cases_name_the_tenant(serve, monkeypatch):
    notices, user = [], User(id="u1", tenant="billing@acme.example")

    async def notify(notice):
        notices.append(notice)

    async def dropped(_, run_id, execution=None):
        raise RunNotFound(run_id)

    async with serve(Shop().agent(notifiers=[notify]), model=[REFUND]) as client:
        run = await start(client, user=user)
        await review_of(run)

        async def listed():
            return (await client.reviews(tenant=user.tenant)).items

        (review,) = await eventually(listed)
        (summary,) = (await client.runs(tenant=user.tenant)).items
        assert (await client.runs(tenant="")).items == (await client.reviews(tenant="")).items == []
        await run.cancel()
        await run.result()
        await eventually(lambda: len(notices) == 3)
        case = cases.case_of(await run.trace())
        monkeypatch.setattr(reader, "read", dropped)
        named = [review, summary, case.user, await run.trace(), *notices]
        assert {each.tenant for each in named} == {user.tenant}


@BOTH_DRIVERS
@pytest.mark.parametrize("history_events", [4000, 1], ids=["once", "continued-as-new"])
async def test_a_run_id_is_refused_to_anyone_else(serve, driver, history_events):
    async with serve(Shop().agent(), model=[REFUND], history_events=history_events) as client:
        run = await start(client, user=ACME, run_id=uuid.uuid4().hex)
        await review_of(run)
        assert bool((await reader.read_one(client.temporal, run.id, None)).previous) == (
            history_events == 1
        )
        assert await only_acme_rejoins(client, run.id)
        await run.cancel()
        await run.result()
        assert await only_acme_rejoins(client, run.id)


async def test_a_sub_agents_run_has_the_tenant_and_its_id_is_refused_too(serve):
    helper = agent(name="helper")
    parent = agent(helper.as_tool(description="Helps."))
    async with serve(parent, model=[call("helper", task="Look."), "Seen.", "Done."]) as client:
        _, trace = await finish(client, user=ACME)
        assert (await client.run(trace.children[0]).trace()).tenant == "acme"
        assert await only_acme_rejoins(client, trace.children[0])


async def test_a_new_id_costs_no_look_at_a_history(serve, monkeypatch):
    async with serve(agent(), model=["Hello."]) as client:
        with monkeypatch.context() as patch:
            patch.delattr(temporal_client.WorkflowHandle, "fetch_history_events")
            run = await start(client, run_id="new")
        assert (await run.result()).answer == "Hello."


async def test_the_id_of_another_workflow_or_a_malformed_request_is_refused(temporal_server):
    temporal = await temporal_client.Client.connect(temporal_server.address)
    theirs = {"user": ACME.model_dump()}
    for kind, args in (("Billing", [theirs]), ("AgentRun", []), ("AgentRun", [{"user": "u1"}])):
        run_id = uuid.uuid4().hex
        await temporal.start_workflow(kind, args=args, id=run_id, task_queue="idle")
        with pytest.raises(RunIdTaken):
            await start(Client(temporal, task_queue="idle"), user=ACME, run_id=run_id)


async def test_an_encrypted_runs_user_is_checked_with_the_key(temporal_server, monkeypatch):
    temporal = await temporal_client.Client.connect(temporal_server.address)
    keyless = Client(temporal, task_queue="idle")
    monkeypatch.setenv(SETTING, KEY)
    client = Client(temporal, task_queue="idle")
    run = await start(client, user=ACME)
    assert await only_acme_rejoins(client, run.id)
    with pytest.raises(StepwellError, match=SETTING):
        await start(keyless, user=ACME, run_id=run.id)
