"""Search, the write log and the tallies follow the events, however those arrive."""

import asyncio
import base64
from datetime import timedelta

import pytest
from typer.testing import CliRunner

from stepwell import User
from stepwell.cli import build
from stepwell.schemas import events as ev
from stepwell.schemas.calls import Action, Unsettled
from stepwell.schemas.reviews import Rule
from stepwell.store import Store, reindex, search, tallies
from tests.store.stories import DAWN, Story, deliver, dump, sql, tell

KEYS = [base64.b64encode(bytes([n]) * 32).decode() for n in (1, 2)]


def asking(run_id, words, minutes=0, **more):
    return Story(run_id, started_at=DAWN + timedelta(minutes=minutes), **more).add(
        ev.Said(text=words)
    )


def refunded(run_id="r1", order="A1001", **more):
    story = asking(run_id, "The kettle came broken. 请帮我退款", **more)
    story.review(call="c9", arguments={"order_id": order, "amount": "1259.90"})
    return story.approve("Maria").refund("Maria").end()


async def found(store, words, **options):
    return [hit.run.run_id for hit in (await store.search(words, **options)).items]


async def test_a_run_is_found_as_people_would_type_it(store):
    await tell(
        store, refunded(), asking("r2", "Where is A1002?", 1, user="ann@x.example", tenant="t")
    )
    for words in (
        "a1001",
        "Ａ１００１",
        "1001",
        "MARIA",
        "1259.9",
        "$1,259.90",
        "1.259,90",
        "退款",
        "Kettles broken",
    ):
        assert await found(store, words) == ["r1"], words
    for words in ("A1003", "1259.8", "kettle A1002", "款退", "%", "", "' OR 1=1 --"):
        assert await found(store, words) == [], words
    assert (
        await found(store, "Ann@X.example") == await found(store, "support", tenant="t") == ["r2"]
    )
    assert await found(store, "support", tenant="") == ["r1"]
    page = await store.search("support", limit=1)
    (hit,) = (await store.search("support", cursor=page.cursor)).items
    assert (hit.request[:10], hit.reviews[0].closed_by, hit.writes[0].outcome) == (
        "The kettle",
        "Maria",
        "made",
    )
    with pytest.raises(ValueError, match="200 characters"):
        await store.search("x" * 201)


@pytest.mark.parametrize("few", [1, 500])
async def test_someone_finds_only_what_they_may_see(store, few, monkeypatch):
    monkeypatch.setattr(search, "FEW", few)
    waiting = asking("r2", "kettle", 1, user="u2").review("v1", Rule(roles=["support"]))
    waiting.events[0].context = {"ticket": "T77"}
    await tell(store, refunded(), waiting)

    async def seen(words, **user):
        page = await search.runs(store.database, words, search.Scope(None, User(**user)), 9, None)
        return [run.run_id for run in page.items]

    assert await seen("kettle", id="u1") == await seen("kettle", id="Maria") == ["r1"]
    assert (
        await seen("kettle", id="x", roles=["support"])
        == await seen("T77", id="x", roles=["support"])
        == ["r2"]
    )
    assert await seen("kettle", id="x") == await seen("T77", id="u2") == []


async def test_it_is_searched_under_any_key_and_holds_no_word(tmp_path, monkeypatch):
    url = f"sqlite:///{tmp_path}/store.db"
    for n, keys in enumerate(["", KEYS[0], f"{KEYS[1]},{KEYS[0]}"]):
        monkeypatch.setenv("STEPWELL_ENCRYPTION_KEYS", keys)
        async with Store(url) as store:
            await tell(store, refunded(f"r{n}", f"B200{n}", minutes=n))
            assert await found(store, "kettle Maria") == [f"r{each}" for each in range(n, -1, -1)]
            rows = await dump(store)
    terms = [
        {row["term"] for row in rows["search_terms"] if row["run_id"] == f"r{n}"} for n in range(3)
    ]
    assert not (terms[0] & terms[1] or terms[1] & terms[2] or "B2001" in str(rows))


@pytest.mark.parametrize(
    ("later", "outcome"), [(None, "in_doubt"), ("made", "made"), ("cleared", "failed")]
)
async def test_a_write_shows_what_a_later_run_has_learned(store, later, outcome):
    write = {"run_id": "r1", "call": "c1", "tool": "refund", "arguments": {"n": 1}, "key": "k"}
    first = Story().add(ev.WriteStarted(call="c1", tool="refund", key="k", attempt=1))
    first.add(ev.WriteDoubted(write=Unsettled(**write, reason="A timeout.", fingerprint="f")))
    learned = {
        "made": ev.Acted(action=Action(**write, result="", confirmed_by="reviewer")),
        "cleared": ev.WriteCleared(call="c1", key="k", reason="No."),
    }
    await tell(store, first, Story("r2").add(*[learned[later]] if later else []))
    (logged,) = (await store.writes()).items
    assert (logged.run_id, logged.outcome, logged.arguments) == ("r1", outcome, {"n": 1})
    assert len((await store.writes(outcome="in_doubt", tool="Refund")).items) == (later is None)


async def test_what_an_older_worker_stored_is_indexed_later_and_a_purge_takes_it_back(store):
    stories = [refunded(), asking("r2", "kettle").review()]
    for story in stories:
        for event in story.events:
            await deliver(store, story.run_id, [event])

    async def everything():
        return await dump(store), await tallies.overview(store.database, [DAWN.date()], None)

    rows, totals = await everything()
    assert (totals.days[DAWN.date()], totals.waits) == (
        {"completed": 1, "waiting": 1},
        {"review": 1},
    )
    assert (totals.closures, totals.decided_within[60]) == ({"refund": {"approved": 1}}, 1)
    for table in ("search_terms", "write_log", "decisions", "tallies"):
        await sql(store, f"DELETE FROM {table}")
    await sql(store, "UPDATE runs SET indexed_seq = 0, index_state = NULL, waits_for = NULL")
    await sql(store, "UPDATE reviews SET audience = NULL")
    assert (await reindex.catch_up(store.database), await reindex.catch_up(store.database)) == (
        2,
        0,
    )
    assert await everything() == (rows, totals)
    await store.purge(older_than=0)
    assert (await everything())[1].days[DAWN.date()] == {"waiting": 1}
    assert await found(store, "kettle") == ["r2"]


async def test_the_command_shows_who_approved(tmp_path, monkeypatch):
    monkeypatch.setenv("STEPWELL_DATABASE_URL", f"sqlite:///{tmp_path}/store.db")
    async with Store() as store:
        await tell(store, refunded())
    shown, missing = [
        await asyncio.to_thread(CliRunner().invoke, build(), ["search", *words])
        for words in (["a1001", "KETTLE"], ["A2"])
    ]
    assert all(each in shown.output for each in ("r1 completed", "approved by Maria", ": made"))
    assert (missing.exit_code, missing.output.strip()) == (0, "No runs match.")
