"""The commands that serve or ask, as real processes."""

import signal
import sys
from decimal import Decimal

import pytest

from stepwell.cli import agent_loader
from stepwell.client import StepwellError, connect
from stepwell.examples import SCENARIOS
from stepwell.testing import ScriptedModel, call, serve
from stepwell.worker.local_server import LocalServer, free_port
from tests.cli.conftest import gone
from tests.helpers import Shop, events, eventually, start

AGENTS = '''
import asyncio, pathlib
from stepwell import Agent, tool

@tool(risk="write")
async def slow() -> str:
    """Wait to be let go."""
    pathlib.Path("began").touch()
    while not pathlib.Path("go").exists():
        await asyncio.sleep(0.02)
    return "finished"

support = Agent(name="a", instructions="Help.", tools=[slow], intake=False)
'''


async def test_sigterm_lets_a_write_in_flight_finish(spawn, temporal_server, tmp_path, monkeypatch):
    (tmp_path / "mine.py").write_text(AGENTS)
    with ScriptedModel(lambda request: "Done." if request.results else call("slow")) as model:
        monkeypatch.setenv("TEMPORAL_ADDRESS", temporal_server.address)
        monkeypatch.setenv("STEPWELL_MODEL", "scripted")
        monkeypatch.setenv("OPENAI_BASE_URL", model.url)
        worker = spawn("worker", "mine:support", "--task-queue", "drained")
        await worker.shows("Serving a on the task queue drained")
        client = await connect(task_queue="drained")
        run = await start(client)
        await eventually((tmp_path / "began").exists)
        worker.popen.terminate()
        await worker.shows("Draining")
        (tmp_path / "go").touch()
        assert await worker.exit_code() == 0
    history = await client.temporal.get_workflow_handle(run.id).fetch_history()
    results = [e.activity_task_completed_event_attributes.result for e in history.events]
    assert any(b"finished" in payload.data for result in results for payload in result.payloads)


async def test_a_missing_key_is_named(spawn, temporal_server, tmp_path, monkeypatch):
    (tmp_path / "mine.py").write_text(AGENTS)
    monkeypatch.setenv("TEMPORAL_ADDRESS", temporal_server.address)
    monkeypatch.setenv("STEPWELL_MODEL", "some-model")
    worker = spawn("worker", "mine.py")
    assert await worker.exit_code() == 1
    assert worker.output.startswith("Error: The model some-model has no key. Set OPENAI_API_KEY")


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("absent.agents:support", "There is no module absent.agents"),
        ("mine:suport", "mine:suport does not exist. The agents there are: support"),
        ("mine:slow", "mine:slow is not an Agent"),
        ("broken:a", r"broken.py:2. ModuleNotFoundError: No module named 'absent'"),
        ("json", "has no Agent"),
        (":support", "MODULE:VARIABLE"),
    ],
)
def test_a_wrong_module_path_says_what_is_wrong(path, message, tmp_path, monkeypatch):
    (tmp_path / "mine.py").write_text(AGENTS)
    (tmp_path / "broken.py").write_text("\nimport absent")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    with pytest.raises(StepwellError, match=message):
        agent_loader.agents_at([path])
    sys.modules.pop("mine", None)


async def test_dev_keeps_runs_across_restarts_and_never_leaves_its_server(spawn, cli, monkeypatch):
    port, refund = free_port(), SCENARIOS["refund"]
    command = ("dev", f"--port={port}", f"--ui-port={free_port()}")
    monkeypatch.setenv("TEMPORAL_ADDRESS", f"127.0.0.1:{port}")
    for ending, code in ((signal.SIGINT, 0), (signal.SIGKILL, -signal.SIGKILL)):
        dev = spawn(*command)
        await dev.shows("a scripted model")
        await dev.shows("Serving refund, weather, sales, payment")
        if ending == signal.SIGINT:
            ran = await cli(
                "run", "refund", refund.turns()[0], "-u", refund.user.id, "--run-id=kept"
            )
            assert ran.exit_code == 0, ran.output
        else:
            assert "Run kept: completed" in (await cli("status", "kept")).stdout
        children = dev.children()
        assert any("start-dev" in child.cmdline() for child in children)
        dev.popen.send_signal(ending)
        assert await dev.exit_code() == code
        await eventually(lambda children=children: all(map(gone, children)))


async def test_a_server_that_goes_away_ends_the_command_with_one_message(spawn, monkeypatch):
    with LocalServer() as server:
        monkeypatch.setenv("TEMPORAL_ADDRESS", server.address)
        script = [call("refund", order_id="A1", amount="10")]
        async with serve(Shop().agent(), model=script, server=server) as client:
            run = spawn("run", "a", "Go.", "-u", "u1", "--wait", "--task-queue", client.task_queue)
            await run.shows("stepwell approve")
    assert await run.exit_code() == 1
    assert run.output.count("Error: The Temporal server has stopped answering.") == 1
    assert "gRPC" not in run.output


async def test_the_demo_takes_no_answer_typed_ahead_and_pays_once_through_a_kill(spawn):
    demo = spawn("demo", terminal=True)
    demo.type("y\n")
    await demo.shows("approve? [y]es")
    demo.type("\n")
    await demo.shows("approve? [y]es")
    demo.type('e\n{"amount": "10.00"}\n')
    await demo.shows("kill -9")
    await demo.shows("outcome unknown; trying again with the same key")
    await demo.shows("A second ticket")
    await demo.shows("does not run: refund-2 has used its key")
    assert await demo.exit_code() == 0
    assert demo.output.endswith("Now in the database\n  Refund of 10.00 for order A1001\n")


async def test_without_a_terminal_the_demo_neither_hangs_nor_approves(spawn):
    demo = spawn("demo", "--path=approved")
    demo.type("y\n")
    assert await demo.exit_code() == 5
    await demo.shows("Now in the database\n  Nothing new.")
    await demo.shows("stepwell demo --yes")


async def test_the_demo_writes_each_time_and_shows_a_change_during_a_review(spawn):
    for _ in range(2):
        demo = spawn("demo", "payment", "--path=changed", "--yes")
        await demo.shows('order_status = "EXPIRED" (was "UNPAID")')
        await demo.shows("Now in the database\n  Order A1234 is paid by P7002\n")
        assert await demo.exit_code() == 0


async def test_chat_joins_runs_and_asks_questions_and_reviews_inline(served, spawn):
    shop = Shop()
    script = ["Hello.", call("ask_user", question="Which order?")]
    script += [call("refund", order_id="A1", amount="10"), "Refunded."]
    async with served(shop.agent(ask_user=True), model=(model := ScriptedModel(script))) as client:
        chat = spawn("chat", "a", "--user", "u1", terminal=True)
        for prompt, keys in [
            ("you> ", "My name is on the box.\n"),
            ("a> Hello.", "Refund it.\n"),
            ("Your answer: ", "A1\n"),
            ("Reviewer's id", "r1\nintern\n"),
            ("r1 does not count", "r1\nsupport\n"),
            ("approve? ", "y\n"),
            ("a> Refunded.", "\x04"),
        ]:
            await chat.shows(prompt)
            chat.type(keys)
        assert await chat.exit_code() == 0
        last = await client.run(chat.output.split()[-1]).trace()
    assert events(last, "started")[0].after is not None
    assert "My name is on the box." in str(model.requests[-1].messages)
    assert shop.refunds == [("A1", Decimal(10))]
