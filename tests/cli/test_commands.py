import asyncio
import json
import shlex
import subprocess
import sys
from decimal import Decimal
from functools import partial

import pytest

from stepwell import tool
from stepwell.cli import progress
from stepwell.client import RunNotFound, connect
from stepwell.schemas.trace import Trace
from stepwell.testing import call
from stepwell.worker.local_server import free_port
from tests.cli.conftest import until_stderr_shows
from tests.helpers import SUPPORT, Shop, agent, at_rest, eventually, finish, review_of, start

REFUND = call("refund", order_id="A1", amount="10")
AS_SUPPORT = ("--reviewer", "r1", "--role", "support")


async def test_run_prints_the_answer_to_stdout_and_progress_to_stderr(served, cli):
    async with served(Shop().agent(), model=[call("get_order", order_id="A1"), "Paid."]) as client:
        ran = await cli("run", "a", "-", "--user", "u1", "--run-id", client.task_queue, input="Hi?")
        again = await cli("run", "a", "Hi?", "-u", "u1", "--run-id", client.task_queue, "--json")
    assert (ran.exit_code, ran.stdout) == (0, "Paid.\n")
    assert ran.stderr.count('c1 get_order(order_id="A1")') == 1
    assert json.loads(again.stdout)["answer"] == "Paid."


@pytest.mark.parametrize("prefix", ["-x ", "$(echo) 'a' "])
async def test_the_command_that_run_suggests_approves_the_review(served, cli, prefix):
    shop = Shop()
    async with served(shop.agent(), model=[REFUND, "Done."]) as client:
        run_id = prefix + client.task_queue
        ran = await cli("run", "a", "Refund.", "--user", "u1", f"--run-id={run_id}")
        assert (ran.exit_code, shop.refunds) == (5, [])
        hint = next(line for line in ran.stderr.splitlines() if "stepwell approve" in line)
        assert hint in (await cli("status", "--", run_id)).stdout
        unfilled = await cli(*shlex.split(hint)[1:])
        assert unfilled.exit_code == 3 and "in place of YOUR_ID" in unfilled.stdout
        approved = await cli(*shlex.split(hint.replace("YOUR_ID", "r1"))[1:])
        assert (approved.exit_code, approved.stdout) == (0, "Applied: approved\n")
        await client.run(run_id).result()
    assert shop.refunds == [("A1", Decimal(10))]
    traced = await cli("trace", "--", run_id)
    assert "approve by r1 (support): approved" in traced.stdout
    trace = Trace.model_validate_json((await cli("trace", "--json", "--", run_id)).stdout)
    assert trace.result.actions[0].approved_by == ["r1"]


async def test_run_can_stay_until_someone_else_has_decided(served, cli):
    async with served(Shop().agent(), model=[REFUND, "Done."]) as client:
        run = await start(client)
        review = await review_of(run)
        ran = asyncio.create_task(cli("run", "a", "Go.", "-u", "u1", "--run-id", run.id, "--wait"))
        await until_stderr_shows("stepwell approve")
        await run.approve(review.id, reviewer=SUPPORT)
        assert ((await ran).exit_code, (await ran).stdout) == (0, "Done.\n")


async def test_a_decision_says_why_it_did_not_apply_and_an_edit_runs_as_edited(served, cli):
    shop = Shop()
    async with served(shop.agent(), model=[REFUND, "Done."]) as client:
        run = await start(client)
        ids = (run.id, (await review_of(run)).id)
        roleless = await cli("approve", *ids, "--reviewer", "r1")
        assert roleless.exit_code == 3
        assert roleless.stdout == "Not applied: this review needs the role support\n"
        edit = ("edit", *ids, *AS_SUPPORT, "--arguments")
        assert [(await cli(*edit, bad)).exit_code for bad in ("{", "[]")] == [2, 2]
        foreign = await cli(*edit, '{"order_id": "B2", "amount": "4"}')
        assert (foreign.exit_code, "another customer" in foreign.stdout) == (3, True)
        assert (await cli(*edit, '{"order_id": "A1", "amount": "4"}')).exit_code == 0
        await run.result()
        late = await cli("approve", *ids, *AS_SUPPORT, "--json")
    assert (late.exit_code, json.loads(late.stdout)["applied"]) == (3, False)
    assert shop.refunds == [("A1", Decimal(4))]


async def test_reject_with_stop_ends_the_run(served, cli):
    async with served(Shop().agent(), model=[REFUND]) as client:
        run = await start(client)
        review = await review_of(run)
        rejected = await cli(
            "reject", run.id, review.id, *AS_SUPPORT, "--stop", "--comment", "Fraud"
        )
        assert (rejected.exit_code, (await run.result()).stop.reason) == (0, "rejected")
        again = await cli("run", "a", "Go.", "-u", "u1", "--run-id", run.id)
    assert (again.exit_code, again.stdout, "Fraud" in again.stderr) == (6, "", True)


@pytest.mark.parametrize(("flag", "actions"), [("--happened", 1), ("--not-happened", 0)])
async def test_respond_settles_an_unknown_outcome(served, cli, flag, actions):
    async def gateway(ctx, commit):
        raise ConnectionError

    async with served(
        Shop(gateway=gateway, risk="write", review=None).agent(), model=[REFUND, "Ok."]
    ) as c:
        run = await start(c)
        respond = ("respond", run.id, (await review_of(run)).id, *AS_SUPPORT)
        assert flag in (await cli("status", run.id)).stdout
        assert (await cli(*respond)).exit_code == 2
        assert (await cli(*respond, flag)).exit_code == 0
        assert len((await run.result()).actions) == actions


async def test_with_no_worker_a_decision_is_queued_and_applies_later(served, cli, monkeypatch):
    shop = Shop()
    async with served(shop.agent(), model=[REFUND]) as client:
        run = await start(client)
        review = await review_of(run)
    monkeypatch.setattr("stepwell.client.delivery.WORKER_SECONDS", 0.5)
    queued = await cli("approve", run.id, review.id, *AS_SUPPORT)
    assert (queued.exit_code, queued.stdout[:7]) == (4, "Queued:")
    async with served(shop.agent(), model=["Done."], task_queue=client.task_queue):
        await run.result()
    assert len(shop.refunds) == 1


async def test_a_message_reaches_a_live_run_and_cancel_ends_it(served, cli):
    async with served(Shop().agent(), model=[REFUND]) as client:
        run = await start(client)
        await review_of(run)
        assert (await cli("message", run.id, "Hurry.", "--id", "m1")).exit_code == 0
        cancelled = await cli("cancel", run.id, "--reason", "A mistake")
        assert (cancelled.exit_code, "A mistake" in cancelled.stdout) == (0, True)
        assert "Hurry.: the run ended first" in cancelled.stdout
        assert (await cli("cancel", run.id)).exit_code == 3
        assert (await cli("message", run.id, "Hello?")).exit_code == 3


async def test_traced_text_cannot_steer_the_terminal(served, cli):
    hostile = "\x1b]0;x\x07\x1b[2J\x9b1m\r\u202e[bold red]loud[/oops] :smile:"

    @tool(risk="write_review")
    def post(text: str) -> str:
        """Post."""
        return text

    async with served(agent(post), model=[call("post", text=hostile), hostile]) as client:
        run = await start(client, hostile)
        review = await review_of(run)
        shown = [await cli("status", run.id)]
        await cli("approve", run.id, review.id, *AS_SUPPORT, "--comment", hostile)
        shown.append(await cli("run", "a", "Go.", "-u", "u1", "--run-id", run.id))
        shown += [await cli("trace", run.id, flag) for flag in ("--follow", "--full", "--json")]
    for result in shown:
        assert "[bold red]loud[/oops] :smile:" in result.output
        assert not set(result.output) & set("\x1b\x07\x9b\r\u202e")
    assert json.loads(shown[-1].stdout)["result"]["answer"] == hostile


async def test_with_no_worker_nothing_is_started_unless_detached(served, cli, monkeypatch):
    monkeypatch.setattr(progress, "STARTING_SECONDS", 0)
    run = ("run", "a", "Go.", "--task-queue", "nobody", "--run-id", "unserved")
    refused = await cli(*run)
    assert (refused.exit_code, "No worker serves the task queue nobody" in refused.stderr) == (
        1,
        True,
    )
    assert "There is no run" in (await cli("trace", "unserved")).stderr
    detached = await cli(*run, "--detach")
    assert (detached.exit_code, detached.stdout) == (4, "unserved\n")


async def test_a_dead_worker_that_temporal_still_lists_is_noticed(served, cli, monkeypatch):
    async def listed(client):
        return 1

    monkeypatch.setattr(progress, "pollers", listed)
    monkeypatch.setattr(progress, "STALL_SECONDS", 0.2)
    ran = await cli("run", "a", "Go.", "--task-queue", "dead")
    assert (ran.exit_code, "begins when one is up" in ran.stderr) == (1, True)


async def test_following_a_run_watches_its_own_task_queue(served, cli, monkeypatch):
    asked, pollers = [], progress.pollers

    async def counted(client):
        asked.append(client.task_queue)
        return await pollers(client)

    monkeypatch.setattr(progress, "pollers", counted)
    monkeypatch.setattr(progress, "STALL_SECONDS", 0.05)
    async with served(Shop().agent(), model=[REFUND, "Done."]) as client:
        run = await start(client)
        review = await review_of(run)
        await at_rest(client, run.id)  # A task that waits for 50 ms would end the watch.
        monkeypatch.setenv("STEPWELL_TASK_QUEUE", "another")
        traced = asyncio.create_task(cli("trace", run.id, "--follow"))
        await eventually(lambda: asked)
        await run.approve(review.id, reviewer=SUPPORT)
        assert (await traced).exit_code == 0
    assert set(asked) == {client.task_queue}


async def test_in_the_wrong_namespace_the_store_does_not_pass_for_temporal(
    served, cli, monkeypatch
):
    async with served(Shop().agent(), model=["Done.", REFUND]) as client:
        _, ended = await finish(client)
        review = await review_of(await start(client))

        async def stored():
            return {run.status for run in (await client.runs()).items} == {"completed", "waiting"}

        await eventually(stored)
        monkeypatch.setenv("STEPWELL_DATABASE_URL", client.database_url)
        assert (await cli("status", ended.run_id)).stderr == ""
        monkeypatch.setenv("TEMPORAL_NAMESPACE", "misspelt")
        for words in (("status", ended.run_id), ("trace", ended.run_id), ("trace", review.run_id)):
            shown = await cli(*words)
            assert shown.exit_code == 0
            assert "namespace misspelt" in shown.stderr and "from the store" in shown.stderr
        for words in (
            ("status", review.run_id),
            ("approve", review.run_id, review.id, *AS_SUPPORT),
            ("message", review.run_id, "Hurry."),
        ):
            refused = await cli(*words)
            assert (refused.exit_code, "has not ended" in refused.stderr) == (1, True)
        async with await connect() as elsewhere:
            with pytest.raises(RunNotFound, match="namespace misspelt"):
                await elsewhere.run(review.run_id).wait()


async def test_a_workflow_of_another_kind_is_no_run_and_is_left_alone(temporal_server):
    client = await connect(temporal_server.address)
    theirs = await client.temporal.start_workflow("Order", id="an-order", task_queue="orders")
    run = client.run(theirs.id)
    sends = partial(run.approve, "rv", reviewer=SUPPORT), partial(run.message, "Hello.")
    for method in (run.cancel, run.status, run.wait, *sends):
        with pytest.raises(RunNotFound):
            await asyncio.wait_for(method(), 10)
    assert len((await theirs.fetch_history()).events) == 2
    await theirs.terminate()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("status nope", "There is no run 'nope'"),
        ("status ''", "There is no run ''"),
        ("trace \udcff", "There is no run"),
        ("trace nope.json --step 1", "There is no file nope.json"),
        ("cancel nope", "There is no run 'nope'"),
        ("approve nope rv --reviewer r1", "There is no run 'nope'"),
        ("approve nope rv --reviewer ''", "The reviewer is malformed: id"),
        ("run a ' '", "input: must not be empty"),
        ("run a Go --steps 0", "steps: Input should be greater than 0"),
        ("run a Go --attributes {", "not valid JSON"),
    ],
)
async def test_a_mistake_gets_one_line(served, cli, arguments, message):
    async with served(agent(), model=[]):
        failed = await cli(*shlex.split(arguments))
    assert (failed.exit_code, failed.stdout, failed.stderr.count("\n")) == (1, "", 1)
    assert message in failed.stderr


async def test_no_server_says_how_to_start_one(cli, monkeypatch):
    monkeypatch.setenv("TEMPORAL_ADDRESS", f"127.0.0.1:{free_port()}")
    failed = await cli("status", "any")
    assert (failed.exit_code, "stepwell dev" in failed.stderr) == (1, True)


async def test_a_temporal_profile_that_does_not_exist_is_named(cli, monkeypatch, tmp_path):
    (tmp_path / "temporal.toml").touch()
    monkeypatch.setenv("TEMPORAL_CONFIG_FILE", str(tmp_path / "temporal.toml"))
    monkeypatch.setenv("TEMPORAL_PROFILE", "staging")
    failed = await cli("status", "any")
    assert (failed.exit_code, "'staging' not found" in failed.stderr) == (1, True)


def test_the_command_starts_without_the_slow_libraries():
    code = "import sys, stepwell.cli; stepwell.cli.build(); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert {"openai", "sqlalchemy"} & set(loaded) == set()
