"""Today's code opens what version 1 stored. It may add to what it reads, and must lose nothing."""

import gzip
import hashlib
import json
from pathlib import Path

import jsonschema
from sqlalchemy import func, select

from stepwell.client import cases, connect
from stepwell.schemas.contract import schemas
from stepwell.store import tables
from stepwell.testing import check_case
from tests.helpers import Shop, agent, finish
from tests.released.reading import check_tables, within
from tests.released.record import TERMS, clerk

FOLDER = Path(__file__).with_name("version_1")
TABLES = (
    *("blob_refs", "blobs", "checks", "events", "late_commits", "notes", "review_roles"),
    *("reviews", "run_tools", "runs", "supersessions", "sweeps", "tokens", "tombstones"),
)


def unzipped(name):
    return gzip.decompress((FOLDER / f"{name}.gz").read_bytes())


def readers_of(codec):
    readers = {"events": codec.event, "reviews": codec.review, "notes": codec.note}
    return readers | {"late_commits": codec.late_commit, "tokens": codec.batch}


async def test_its_runs_reviews_and_notes_read_as_they_did(store, kind, url, temporal_server):
    old = json.loads(unzipped(f"{kind}.expected.json"))
    async with await connect(temporal_server.address, database_url=url) as client:
        new = {
            "traces": [await client.run(each["run_id"]).trace() for each in old["traces"]],
            "runs": (await client.runs()).items,
            "reviews": (await client.reviews(roles=["support"])).items,
            "notes": await client.notes("a", "u1").search(),
        }
    assert all(old.values())
    assert within(old, new) == old


async def test_every_row_of_every_table_can_be_read(store):
    rows = await check_tables(store, TABLES, readers_of(store.database.codec))
    assert {row.body.startswith("sealed:") for row in rows["events"]} == {True, False}
    for text in (TERMS, TERMS.upper()):
        assert await store.blob(hashlib.sha256(text.encode()).hexdigest()) == text


async def test_its_rows_have_no_tenant_and_are_no_tenants(store):
    runs, reviews = await store.runs(), await store.reviews()
    assert runs.items and reviews.items
    assert (await store.runs(tenant=""), await store.reviews(tenant="")) == (runs, reviews)
    assert (await store.runs(tenant="acme")).items == []
    assert await store.notes("a", "u1", tenant="acme").search() == []
    assert (await store.purge(user="u1", tenant="acme")).purged == 0
    assert await store.notes("a", "u1").search()


async def test_a_run_of_today_continues_one_of_its_runs(store, url, serve):
    def recalls(request):
        return "Tea." if "Prefers tea." in json.dumps(request.messages) else "I forget."

    async with serve(agent(memory=True), model=[recalls], database_url=url) as client:
        result, trace = await finish(client, after="v1-remembered")
    assert result.answer == "Tea."
    assert (await store.run(trace.run_id)).after == "v1-remembered"


async def test_its_ended_runs_can_be_purged(store):
    report = await store.purge(user="u1")
    async with store.database.reading() as connection:
        blobs = await connection.scalar(select(func.count()).select_from(tables.blobs))
    assert (report.purged, report.live, blobs) == (6, 2, 0)


async def test_its_case_loads_whole_and_passes(temporal_server):
    path, shop = FOLDER / "case.json", Shop()
    old = json.loads(path.read_bytes())
    jsonschema.validate(old, schemas()["case"])
    assert within(old, cases.load(path)) == old
    trace = await check_case(clerk(shop), path, server=temporal_server)
    assert (trace.result.answer, trace.state.facts[0].value) == ("Refunded.", "30")
    assert shop.refunds == []
