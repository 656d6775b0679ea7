"""What the commands show of waits, undo and handoffs, and the commands that steer them."""

import asyncio
from contextlib import asynccontextmanager, nullcontext

import pytest

from stepwell import Budget, ToolError
from stepwell.cli import callbacks, chat, follow_ups, progress, reports, runs
from stepwell.testing import call
from tests.helpers import CUSTOMER, SUPPORT, agent, eventually, review_of, start
from tests.long.kit import CHARGE, RESERVE, SHIP, Warehouse, no_carrier, wait_of


class Screen:
    def __init__(self, capsys):
        self._capsys, self._text = capsys, ""

    @property
    def text(self):
        self._text += "".join(self._capsys.readouterr())
        return " ".join(self._text.split())

    async def shows(self, words):
        await eventually(lambda: words in self.text, 20)


@pytest.fixture
def screen(capsys):
    return Screen(capsys)


@pytest.fixture
def in_memory(serve, monkeypatch):
    """`serve`, for commands that are awaited in the test's own event loop."""

    async def one(client):
        return 1

    @asynccontextmanager
    async def serving(*agents, **options):
        monkeypatch.setattr(progress, "LOOK_SECONDS", 0.02)
        monkeypatch.setattr(progress, "pollers", one)
        async with serve(*agents, **options) as client:
            for module in (callbacks, follow_ups, runs):
                monkeypatch.setattr(module, "connected", lambda *_: nullcontext(client))
            yield client

    return serving


async def test_run_says_what_a_sub_agent_waits_for_and_resolve_ends_it(in_memory, screen):
    clerk = Warehouse(pending=True).agent(name="clerk").as_tool("A clerk.")
    script = [call("clerk", task="Charge."), CHARGE, "Soon.", "Done.", "Done."]
    async with in_memory(agent(clerk, reply_while_waiting=True), model=script) as client:
        running = asyncio.create_task(runs.run("a", "Go.", user="u1", run_id="r"))
        await screen.shows("`stepwell resolve pay-1 --result JSON` ends the wait.")
        await client.run("r").message("Any news?")
        await screen.shows("reply Soon.")
        await runs.status("r")
        assert "replied Soon. waits for callback for c1 charge, ref pay-1, until" in screen.text
        assert "in the sub-agent's run r." in screen.text
        assert await callbacks.resolve("pay-2", result="null") == 4
        assert await callbacks.resolve("pay-1", result='{"id": "p1"}') == 0
        assert await running == 0
        assert await callbacks.resolve("pay-1", error="Declined.") == 3
        reports.trace(await client.run((await client.run("r").trace()).children[0]).trace())
    assert "after the end, with an error for ref pay-1" in screen.text
    assert screen.text.count("The run is waiting:") == 1


async def test_a_write_that_could_not_be_undone_has_its_own_words(in_memory, screen):
    shop = Warehouse(fails=no_carrier(release=ToolError("Locked.")))
    async with in_memory(shop.atomic(), model=[[RESERVE, CHARGE, SHIP], "Sorry."]) as client:
        assert await runs.run("a", "Go.", user="u1", run_id="r") == 5
        assert "could not be undone. Has it been reversed by hand?" in screen.text
        review = await review_of(run := client.run("r"))
        await run.respond(review.id, reviewer=SUPPORT, happened=False)
        await run.result()
        await runs.status("r")
    assert "Did this write happen" not in screen.text
    for words in ("undone charge(", "undo refund_charge(", "Not undone: reserve("):
        assert words in screen.text


async def test_chat_goes_on_with_the_agent_that_took_over(in_memory, screen):
    first = agent(handoffs=[agent(name="billing", handoffs=["human"])])
    script = [call("handoff_to_billing"), "Hello.", call("handoff_to_human")]
    async with in_memory(first, model=script) as client:
        talk = chat._Conversation(client, "a", CUSTOMER, None, None, {})
        await talk.turn("Hi.")
        await talk.turn("A person, please.")
        talk.print_exit_hint()
    for words in ("from a to billing", "billing>", "summary The user said: Hi.", "talk to billing"):
        assert words in screen.text


async def test_an_exhausted_run_is_resumed_and_its_writes_are_undone(cli, served):
    async with served(Warehouse().agent(), model=[[RESERVE, CHARGE], "Done."]) as client:
        await (run := await start(client, budget=Budget(steps=1))).result()
        assert f"stepwell resume {run.id}" in (await cli("status", run.id)).stdout
        resumed = await cli("resume", run.id, "--steps", "3")
        assert (resumed.exit_code, resumed.stdout) == (0, "Done.\n")
        wrong = await cli("undo", run.id, "c9")
        assert wrong.exit_code == 1 and "c1 (reserve), c2 (charge)" in wrong.output
        asked = await cli("undo", run.id, "c2", "--by", "op")
    assert asked.exit_code == 5 and "reserve(" not in asked.output
    assert all(each in asked.output for each in ("charge(", "op asks", "stepwell approve undo-"))


async def test_a_pending_write_is_listed_with_its_ref_and_cannot_be_freed(
    cli, serve, monkeypatch, tmp_path
):
    monkeypatch.setenv("STEPWELL_DATABASE_URL", f"sqlite:///{tmp_path}/store.db")
    shop = Warehouse(pending=True, key=lambda order_id: order_id)
    async with serve(shop.agent(), model=[CHARGE], database_url=None) as client:
        await wait_of(await start(client), "callback")
        shown = (await cli("writes", "charge", "A1")).stdout
        refused = await cli("writes", "charge", "A1", "--free", "--reason", "Stuck.")
    assert "charge: pending" in shown and "pay-1" in shown
    assert refused.exit_code == 1 and "stepwell resolve pay-1 --error" in refused.output


@pytest.mark.parametrize("given", [[], ["--result", "1", "--error", "No."], ["--result", "paid"]])
async def test_resolve_takes_one_readable_outcome(cli, given):
    assert (await cli("resolve", "pay-1", *given)).exit_code == 2
