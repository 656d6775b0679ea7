"""`stepwell reviews`, `runs`, `sync`, `purge` and `db upgrade`."""

import asyncio
import json
import re
from datetime import UTC, datetime
from pathlib import Path

import pytest
import typer
from typer.testing import CliRunner

from stepwell.cli.store import register
from stepwell.schemas.reviews import Rule
from tests.helpers import agent, finish
from tests.store.stories import Story, sql, status, tell, until


async def stepwell(line):
    app = typer.Typer(rich_markup_mode=None)
    register(app)
    return await asyncio.to_thread(CliRunner().invoke, app, line, catch_exceptions=False)


@pytest.fixture
async def filled(spare, monkeypatch):
    monkeypatch.setenv("STEPWELL_DATABASE_URL", f"sqlite:///{spare.database.location}")
    waiting = Story("waits", user="\x1b[2J\x9bu2", started_at=datetime.now(UTC))
    waiting.review("v1", Rule(roles=["support"]), arguments={"amount": "30"})
    await tell(spare, Story("done").step("refund").end(), waiting)
    return spare


async def ids(options):
    return [run["run_id"] for run in json.loads((await stepwell(options)).stdout)["items"]]


async def test_runs_filters_and_pages(filled):
    assert await ids("runs --json") == ["waits", "done"]
    for option in ("--user u1", "--tool refund", "--status completed", "--until 2025-04-01"):
        assert await ids(f"runs --json {option}") == ["done"]
    assert await ids("runs --json --since 2h") == ["waits"]
    first = await stepwell("runs --limit 1")
    assert "waits" in first.stdout and "done" not in first.stdout
    assert await ids(f"runs --json {first.stderr.partition('Add: ')[2]}") == ["done"]


async def test_reviews_shows_what_to_decide(filled):
    shown = (await stepwell("reviews --role support --role lead")).stdout
    assert re.search(r'waits +v1 +action .* refund {"amount":"30"}', shown)
    assert (await stepwell("reviews --role lead")).output == "No open reviews.\n"
    [entry] = json.loads((await stepwell("reviews --json")).stdout)["items"]
    assert entry["review"]["arguments"] == {"amount": "30"}


@pytest.mark.parametrize("line", ["runs", "runs --json", "reviews", "reviews --json"])
async def test_control_characters_stay_off_the_terminal(filled, line):
    shown = (await stepwell(line)).stdout
    assert "[2J" in shown and not re.search("[\x1b\x9b]", shown)


@pytest.mark.parametrize(
    ("line", "code", "said"),
    [
        ("runs --status done", 1, "status: must be one of running"),
        ("runs --cursor x", 1, "cursor: "),
        ("runs --since yesterday", 2, "give a date"),
        ("purge --yes", 2, "Say which runs"),
        ("purge --yes --older-than 30", 2, "a number and a unit"),
        ("purge --user u1", 2, "Pass --yes"),
    ],
)
async def test_a_mistake_gets_one_message_and_changes_nothing(filled, line, code, said):
    result = await stepwell(line)
    assert (result.exit_code, said in result.stderr) == (code, True)
    assert await status(filled, "done") == "completed"


async def test_purge_says_what_it_left(filled):
    result = await stepwell("purge --older-than 0s --yes")
    assert result.stdout == "Purged 1 run. Left 1 run still live.\n"
    assert await ids("runs --json") == ["waits"]


async def test_db_upgrade_is_what_postgres_asks_for(postgres, monkeypatch):
    monkeypatch.setenv("STEPWELL_DATABASE_URL", postgres.new_database())
    before = await stepwell("runs")
    assert before.exit_code == 1 and "run `stepwell db upgrade`" in before.stderr
    upgraded = await stepwell("db upgrade")
    assert "up to date" in upgraded.stdout
    assert postgres.password not in before.output + upgraded.output
    assert await ids("runs --json") == []


async def test_sync_fills_an_empty_store(serve, temporal_server):
    async with serve(agent(), model=["Done."]) as client:
        _, trace = await finish(client)
    with pytest.MonkeyPatch.context() as settings:
        settings.setenv("TEMPORAL_ADDRESS", temporal_server.address)

        async def synced():
            return (await stepwell(f"sync --task-queue {client.task_queue}")).stdout

        await until(synced, "Checked 1 run and repaired 1.\n")
    assert await ids("runs --json --status completed") == [trace.run_id]


async def test_the_query_in_the_manual(store):
    manual = (Path(__file__).parents[2] / "docs/reference/store.md").read_text()
    [query] = re.findall("```sql\n(.*?)```", manual, re.DOTALL)
    await tell(store, Story().review().refund("ann", "bob"))
    assert [row[1:] for row in await sql(store, query)] == [("r1", "refund", "ann, bob", "k1", 0)]
