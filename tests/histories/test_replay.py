"""The committed histories replay, and mean what they meant."""

import base64
import json
import socket
from dataclasses import replace
from pathlib import Path

import pytest
from temporalio import workflow
from temporalio.api.common.v1 import Payload
from temporalio.client import Client as TemporalClient
from temporalio.common import RawValue
from temporalio.converter import DataConverter, PayloadCodec
from temporalio.worker import UnsandboxedWorkflowRunner
from temporalio.worker import Worker as TemporalWorker

from stepwell.cli import history_files
from stepwell.client import connect
from stepwell.loop import ids
from stepwell.loop.reducer import apply
from stepwell.loop.rules import tool_calls
from stepwell.schemas.continue_as_new import Handover
from stepwell.schemas.payloads import pack, raw
from stepwell.testing import ScriptedModel, call
from stepwell.testing.harness import pointed_at
from stepwell.worker import Worker
from stepwell.worker.replay import replay, replay_run
from tests.helpers import SUPPORT, Shop, agent, eventually, finish, review_of, start
from tests.histories.record import FAILING, FOLDER, REFUND, read, summary, write
from tests.long.kit import Warehouse, made

NAMES = sorted(path.name.removesuffix(".json.gz") for path in FOLDER.iterdir())


def load(name):
    return history_files.load(FOLDER / f"{name}.json.gz")


@pytest.mark.parametrize("name", NAMES)
async def test_a_committed_history_replays_and_reads_as_it_did(name):
    result = await replay(load(name))
    assert (result.verdict, result.detail) == ("ok", None)
    if expected := read(name).get("expected"):
        assert summary((await history_files.read(load(name)))[0]) == expected


def test_the_recorder_replaces_no_history(tmp_path):
    write(path := tmp_path / "released.json.gz", {"events": [1]})
    released = path.read_bytes()
    with pytest.raises(FileExistsError, match="raise PREFIX"):
        write(path, {"events": [2]})
    assert path.read_bytes() == released


def texts(value):
    if isinstance(value, dict):
        if "metadata" in value and "data" in value:
            yield base64.b64decode(value["data"]).decode(errors="replace")
        value = list(value.values())
    if isinstance(value, list):
        for each in value:
            yield from texts(each)
    elif isinstance(value, str):
        yield value


def test_no_history_names_a_machine():
    marks = [
        f"@{socket.gethostname()}",
        str(Path(__file__).parents[2]),
        "127.0.0.1",
        "/tmp/",
        ".py",
    ]
    for name in NAMES:
        text = "\n".join(texts(read(name)))
        assert [mark for mark in marks if mark in text] == [], name


async def test_the_command_fails_on_histories_that_other_code_wrote(cli, tmp_path):
    (tmp_path / "notes.json").write_text("{}")
    sources = [str(FAILING), str(FOLDER / "waiting.json.gz"), str(tmp_path)]
    done = await cli("replay", *sources, "--json")
    found = json.loads(done.stdout)["histories"]
    assert [each["verdict"] for each in found] == ["diverged", "retold", "ok", "unreadable"]
    assert "stepwell.something_else" in found[0]["detail"]
    assert 'review.id was "rv-of-older-code"' in found[1]["detail"]
    assert done.exit_code == 1


async def test_a_rule_that_would_change_a_key_or_the_state_fails(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(apply.conversation, "on_consulted", lambda run, event: None)
        assert "usage" in (await replay(load("refund-1"))).detail
    monkeypatch.setattr(ids, "digest", lambda *parts, **options: "0" * 12)
    assert (await replay(load("written"))).verdict == "retold"


async def test_other_wording_passes_with_a_note(monkeypatch):
    monkeypatch.setattr(tool_calls, "refusal_text", lambda *_: "No.")
    result = await replay(load("rejected"))
    assert result.verdict == "ok"
    assert "is reworded" in result.detail


@workflow.defn(sandboxed=False)
class Resume:
    """A history cannot be put into a server, but its run can be handed over."""

    @workflow.run
    async def run(self, handover: RawValue, task_queue: str) -> None:
        workflow.continue_as_new(handover, workflow="AgentRun", task_queue=task_queue)


async def taken_over(client, name):
    saved = load(name)
    given = saved.events[0].workflow_execution_started_event_attributes.input.payloads[0]
    record = (await history_files.read(saved))[1]
    handover = raw(given.data) if record.base else pack(Handover(run=apply.rebuild(record.events)))
    run_id = saved.workflow_id
    queue, runner = f"{client.task_queue}-resume", UnsandboxedWorkflowRunner()
    async with TemporalWorker(
        client.temporal, task_queue=queue, workflows=[Resume], workflow_runner=runner
    ):
        await client.temporal.start_workflow(
            Resume.run, args=[handover, client.task_queue], id=run_id, task_queue=queue
        )
        handle = client.temporal.get_workflow_handle(run_id)

        async def is_a_run():
            return (await handle.describe()).workflow_type == "AgentRun"

        await eventually(is_a_run)
    return client.run(run_id)


@pytest.mark.server
@pytest.mark.parametrize("name", ["waiting", "continued-waiting", "v2-continued-waiting"])
async def test_a_run_that_waited_under_older_code_finishes_under_this(serve, name):
    shop, (review_id,) = Shop(), read(name)["expected"]["reviews"]
    async with serve(shop.agent(), model=["Done."]) as client:
        run = await taken_over(client, name)
        assert (await review_of(run)).id == review_id
        assert (await run.approve(review_id, reviewer=SUPPORT)).applied
        result = await run.result()
    assert (result.answer, shop.refunds) == ("Done.", [("A1", 5)])


@pytest.mark.server
async def test_a_run_that_slept_under_older_code_wakes_under_this(serve):
    async with serve(Warehouse().agent(wait=3600), model=["Done."]) as client:
        result = await (await taken_over(client, "timer-waiting")).result()
    assert (result.answer, made(result)) == ("Done.", ["charge"])


async def test_open_replays_the_queues_runs_sub_agents_and_notices_and_calls_nothing(served, cli):
    def never_delivered(notice):
        raise ConnectionError

    shop = Shop()
    child = shop.agent(name="billing", notifiers=[never_delivered])
    script = ["Hello.", call("billing", task="Refund A1."), REFUND]
    async with served(agent(child.as_tool("Handles money.")), model=script) as client:
        _, ended = await finish(client)
        run = await start(client)
        review = await review_of(run)

        async def all_listed():
            done = await cli("replay", "--open", "--json")
            found = json.loads(done.stdout)["histories"]
            names = {each["name"] for each in found}
            return len(names) == 3 and ended.run_id not in names and (done.exit_code, found)

        code, found = await eventually(all_listed)
        one = await cli("replay", ended.run_id)
    assert (code, [each["verdict"] for each in found]) == (0, ["ok"] * 3)
    assert {run.id, review.run_id} < {each["name"] for each in found}
    assert (one.exit_code, shop.refunds) == (0, [])


class Reversing(PayloadCodec):
    async def encode(self, payloads):
        mark = {"encoding": b"binary/reversed"}
        return [Payload(metadata=mark, data=each.SerializeToString()[::-1]) for each in payloads]

    async def decode(self, payloads):
        return [Payload.FromString(each.data[::-1]) for each in payloads]


async def test_a_replay_uses_the_clients_codec(temporal_server):
    converter = replace(DataConverter.default, payload_codec=Reversing())
    temporal = await TemporalClient.connect(temporal_server.address, data_converter=converter)
    async with await connect(temporal, task_queue="reversed") as client:
        with ScriptedModel([REFUND]) as model:
            async with Worker(client, agents=[pointed_at(Shop().agent(), model.url)], drain=1):
                run = await start(client)
                await review_of(run)
        assert (await replay_run(client, run.id)).verdict == "ok"
        saved = await temporal.get_workflow_handle(run.id).fetch_history()
        queued = await start(client)
        assert (await replay_run(client, queued.id)).detail == "No worker has begun it."
    assert (await replay(saved)).verdict == "unreadable"
    with pytest.raises(ValueError, match="A codec has encoded"):
        await history_files.read(saved)
