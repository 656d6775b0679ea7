"""Today's code opens what version 2 stored. It may add to what it reads, and must lose nothing."""

import gzip
import json
import socket
from functools import partial
from pathlib import Path

import jsonschema

from stepwell.client import cases, connect
from stepwell.schemas.callbacks import PendingCall
from stepwell.schemas.contract import schemas
from stepwell.store import callbacks
from stepwell.store.write_outcomes import Attempted
from stepwell.testing import call, check_case
from tests.helpers import Shop, agent, finish, review_of, seen, start
from tests.released import test_version_1
from tests.released.reading import check_tables, within
from tests.released.record import PHOTO, REFUND, TENANT_USER, clerk, reserving

FOLDER = Path(__file__).with_name("version_2")
TABLES = (
    *test_version_1.TABLES,
    *("callbacks", "decisions", "group_checks", "identity", "limit_uses", "pending_calls"),
    *("search_terms", "tallies", "tenant_notes", "uploads", "write_frees", "write_log"),
    *("write_watchers", "writes"),
)


async def test_its_runs_lists_and_files_read_as_they_did(store, kind, url, temporal_server):
    old = json.loads(gzip.decompress((FOLDER / f"{kind}.expected.json.gz").read_bytes()))
    async with await connect(temporal_server.address, database_url=url) as client:
        new = {
            "traces": [await client.run(each["run_id"]).trace() for each in old["traces"]],
            "runs": (await client.runs()).items,
            "reviews": (await client.reviews()).items,
            "writes": (await client.writes()).items,
            "notes": await client.notes("a", "u1").search(),
            "tenant_notes": await client.notes("a", "u1", tenant="acme").search(),
        }
        assert (await client.run("v2-reserved").file(PHOTO.id)).data == PHOTO.data
        assert (await client.resolve("pay-1", result={"id": "another"})).applied is False
    assert all(old.values())
    assert within(old, new) == old


async def test_every_row_of_every_table_can_be_read(store):
    codec = store.database.codec
    readers = test_version_1.readers_of(codec) | {"uploads": codec.file}
    readers |= {"tenant_notes": codec.note, "writes": codec.write, "write_frees": codec.release}
    kinds = {"write_log": Attempted, "pending_calls": PendingCall, "callbacks": callbacks._Body}
    readers |= {name: partial(codec.read, kind) for name, kind in kinds.items()}
    rows = await check_tables(store, TABLES, readers)
    for name in ("events", "write_log"):
        assert {row.body.startswith("sealed:") for row in rows[name]} == {True, False}


async def test_search_finds_its_runs_and_keeps_tenants_apart(store):
    async def found(words, **filters):
        return {each.run.run_id for each in (await store.search(words, **filters)).items}

    assert await found("teapots", tenant="acme") == {"v2-reserved", "v2-freed"}
    assert await found("teapots", tenant="") == set()
    assert await found("samovar") == {"v2-encrypted"}


async def test_its_keys_and_limits_bind_a_run_of_today(store, url, serve):
    shop, other = reserving(), call("refund", order_id="A2", amount=5)
    async with serve(shop.agent(), model=[REFUND, "Done.", other], database_url=url) as client:
        _, trace = await finish(client, user=TENANT_USER)
        review = await review_of(await start(client, user=TENANT_USER))
    assert (seen(trace)[0].by_key, shop.refunds) == (True, [])
    assert [limit.used for limit in review.limits] == [30]


async def test_a_run_of_today_continues_its_long_conversation(store, url, serve):
    def recalls(request):
        return "Mint." if "I like mint." in json.dumps(request.messages) else "I forget."

    async with serve(agent(), model=[recalls], database_url=url) as client:
        result, _ = await finish(client, after="v2-longer")
    assert result.answer == "Mint."


async def test_its_tenant_can_be_purged(store):
    report = await store.purge(tenant="acme")
    assert (report.purged, report.live) == (2, 1)
    assert await store.notes("a", "u1", tenant="acme").search() == []
    assert await store.notes("a", "u1").search()


async def test_its_case_loads_whole_and_passes(temporal_server):
    path, shop = FOLDER / "case.json", Shop()
    old = json.loads(path.read_bytes())
    jsonschema.validate(old, schemas()["case"])
    assert within(old, cases.load(path)) == old
    trace = await check_case(clerk(shop), path, server=temporal_server)
    assert (trace.result.answer, trace.state.facts[0].value) == ("Refunded.", "30")
    assert shop.refunds == []


def test_no_file_names_a_machine():
    marks = [f"@{socket.gethostname()}", str(Path(__file__).parents[2]), "127.0.0.1", "/tmp/"]
    for path in FOLDER.iterdir():
        data = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        assert [mark for mark in marks if mark.encode() in data] == [], path.name
