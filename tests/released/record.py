"""Makes a version's databases and case by real runs: `python -m tests.released.record FOLDER`.

Run it once for each new version of a format. The files of a released version are never made again,
so the folder must be a new one.
"""

import asyncio
import base64
import gzip
import json
import os
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from unittest import mock

from stepwell import Context, File, Limit, Model, User, tool
from stepwell.client import cases
from stepwell.encryption import SETTING
from stepwell.history import store_sync
from stepwell.schemas.reservations import Release
from stepwell.store import Store, tables
from stepwell.testing import LocalServer, ScriptedModel, call, serve
from tests.helpers import SUPPORT, Shop, agent, events, eventually, recorded, review_of, start
from tests.long import kit as long
from tests.postgres import Postgres
from tests.reviews.kit import Held, outcome_review, refund_once, reset_to_before

KEY = base64.b64encode(b"The key of these fixtures alone.").decode()
LOOK, REFUND = call("get_order", order_id="A1"), call("refund", order_id="A1", amount=30)
TERMS = "Returns are free for 30 days. 退货免费。\n" * 900
TENANT_USER = User(id="u1", tenant="acme")
TENANT_SUPPORT = User(id="r1", roles=["support"], tenant="acme")
PHOTO = File(b"\xff\xd8\xff A cracked teapot.", "image/jpeg", name="teapot.jpg")


@tool(risk="read")
def terms(ctx: Context) -> str:
    """The terms of sale."""
    ctx.fact("return_days", 30)
    ctx.note("cache", hit=False)
    return TERMS


def clerk(shop):
    """The agent of the case."""
    return shop.agent(terms, intake=True, reflect=True, ask_user=True, model=Model("m"))


async def refunded(serve):
    script = [call("ask_user", question="Which order?"), [LOOK, call("terms")], REFUND, "Refunded."]
    intake = {"goal": "Refund an order.", "kind": "refund", "claims": ["It came broken."]}
    model = ScriptedModel(script, intake=intake, reflect={"sound": True, "problems": []})
    async with serve(clerk(Shop()), model=model) as client:
        run = await start(client, "It came broken. 请退款。", run_id="v2-refunded")
        await run.respond((await review_of(run)).id, reviewer=User(id="u1"), message="A1")
        review = await review_of(run)
        await run.approve(review.id, reviewer=User(id="u2"))
        await run.edit(review.id, reviewer=SUPPORT, arguments={"order_id": "A1", "amount": 20})
        await run.result()
        return [await run.trace()]


async def waiting(serve):
    parent = agent(Shop().agent(name="billing").as_tool("Handles money."))
    async with serve(parent, model=[call("billing", task="Refund A1."), REFUND]) as client:
        run = await start(client, run_id="v2-waiting")
        child = client.run((await review_of(run)).run_id)
        await recorded(run, "child_waiting")
        return [await run.trace(), await child.trace()]


async def was_reset(serve):
    async with serve(Shop(risk="write", idempotent=True).agent(), model=refund_once) as client:
        run = await start(client, run_id="v2-reset")
        await run.result()
        await store_sync.sync(client.temporal, client._open_store(), task_queue=client.task_queue)
        await reset_to_before(client, run, "tool:refund")
        await run.result()
        return [await run.trace()]


async def committed_late(serve):
    gateway = Held()
    shop = Shop(gateway=gateway, risk="write", timeout=0.3)
    async with serve(shop.agent(), model=[REFUND]) as client:
        run = await start(client, run_id="v2-late")
        await outcome_review(run)
        await run.cancel("Too slow.")
        await run.result()
        gateway.go.set()
        await eventually(lambda: client._open_store().late_commits(run.id))
        return [await run.trace()]


async def remembered(serve):
    script = [call("remember", text="Prefers tea."), "Noted, and streamed. " * 10, "Gone."]
    async with serve(agent(memory=True, stream=True), model=script) as client:
        run = await start(client, run_id="v2-remembered")
        await run.result()
        await (await start(client, user=User(id="leaver"), run_id="v2-purged")).result()
        failed = await client.start("nobody", "Go.", user=User(id="u1"), run_id="v2-failed")
        await eventually(partial(_has_failed, failed))
        return [await run.trace(), await failed.trace()]


async def _has_failed(run):
    return (await run.trace()).status == "failed"


def reserving():
    options = {"key": lambda order_id: order_id, "lock": lambda order_id: f"order:{order_id}"}
    return Shop(**options, limits=[Limit(70, of="amount")])


async def reserved(serve):
    """A tenant's runs: a write that is made, one that is then freed, and one that waits."""
    first, second = ([call("refund", order_id=order, amount=30), "Done."] for order in ("A1", "A2"))
    script = [*first, call("remember", text="Prefers coffee."), *second, second[0]]
    async with serve(reserving().agent(memory=True), model=script) as client:
        store, runs = client._open_store(), []
        await client.upload(PHOTO, user=TENANT_USER)
        for name, files in (("reserved", [PHOTO]), ("freed", [])):
            options = {"user": TENANT_USER, "run_id": f"v2-{name}", "attachments": files}
            runs.append(run := await start(client, "The teapot is cracked.", **options))
            await run.approve((await review_of(run)).id, reviewer=TENANT_SUPPORT)
            await run.result()
        write_id = events(await run.trace(), "write_started")[-1].reservation.id
        await store.reservations.release(
            write_id, Release(by="o1", reason="Bounced."), datetime.now(UTC)
        )
        runs.append(run := await start(client, user=TENANT_USER, run_id="v2-watching"))
        await recorded(run, "reservations_synced")
        return [await run.trace() for run in runs]


async def called_back(serve):
    """One callback has come, and one is awaited. A third run is terminated within its group."""
    script = [long.CHARGE, "Done.", long.CHARGE, long.RESERVE, call("wait", seconds=600)]
    shop = long.Warehouse(pending=True)
    async with serve(shop.agent(), model=script[:3]) as client:
        await long.wait_of(paid := await start(client, run_id="v2-paid"), "callback")
        await client.resolve("pay-1", result={"id": "p1"})
        await paid.result()
        await long.wait_of(pending := await start(client, run_id="v2-pending"), "callback")
        traces = [await paid.trace(), await pending.trace()]
    atomic = shop.atomic(name="atomic", wait=3600)
    async with serve(atomic, model=script[3:], sweep_interval=0.2) as client:
        await long.wait_of(run := await start(client, agent="atomic", run_id="v2-part"), "timer")
        await client.temporal.get_workflow_handle(run.id).terminate()
        await eventually(partial(_asks_about_a_part, client))
        return [*traces, await run.trace()]


async def _asks_about_a_part(client):
    async with client._open_store().database.reading() as connection:
        checked = (await connection.execute(tables.group_checks.select())).all()
    return checked and (await client.reviews(agent="atomic")).items


async def long_conversation(serve):
    """Its second turn carries the first through the store."""
    async with serve(agent(), model=["Noted.", "Yes."]) as client:
        await (first := await start(client, "I like mint. " * 2000, run_id="v2-long")).result()
        await (second := await start(client, after=first.id, run_id="v2-longer")).result()
        return [await second.trace()]


async def encrypted(serve):
    @tool(risk="read")
    def secret_terms() -> str:
        return TERMS.upper()

    os.environ[SETTING] = KEY
    script = [call("secret_terms"), REFUND, "Read."]
    async with serve(reserving().agent(secret_terms), model=script) as client:
        run = await start(client, "The samovar leaks.", run_id="v2-encrypted")
        await run.approve((await review_of(run)).id, reviewer=SUPPORT)
        await run.result()
        return [await run.trace()]


STORIES = [refunded, waiting, was_reset, committed_late, remembered]
STORIES += [reserved, called_back, long_conversation]


async def fill(url):
    """The traces as Temporal told them, and the lists as the store gave them."""
    with LocalServer() as server, mock.patch.dict(os.environ):
        async with Store(url) as store:
            await store.upgrade()
        served, traces = partial(serve, server=server, database_url=url), []
        for story in STORIES:
            async with asyncio.timeout(60):
                traces += await story(served)
        async with served(agent(), model=[]) as client:
            await store_sync.sync(client.temporal, client._open_store())
            await client._open_store().purge(user="leaver")
        traces += await encrypted(served)
        async with Store(url) as store:
            lists = {"runs": (await store.runs()).items, "reviews": (await store.reviews()).items}
            lists["writes"] = (await store.writes()).items
            lists["tenant_notes"] = await store.notes("a", "u1", tenant="acme").search()
            return lists | {"traces": traces, "notes": await store.notes("a", "u1").search()}


def write(path, data):
    path.write_bytes(gzip.compress(data, mtime=0))


def expect(path, found):
    plain = {name: [each.model_dump(mode="json") for each in found[name]] for name in found}
    write(path, json.dumps(plain, ensure_ascii=False).encode())


def portable(dump):
    """Without comments, psql's own commands and settings that only some servers have."""
    dropped = (b"--", b"\\restrict", b"\\unrestrict", b"SET transaction_timeout")
    return b"".join(line for line in dump.splitlines(True) if not line.startswith(dropped))


async def main(folder):
    folder.mkdir()
    with tempfile.TemporaryDirectory() as scratch:
        found = await fill(f"sqlite:///{scratch}/store.db")
        with closing(sqlite3.connect(f"{scratch}/store.db")) as connection:
            connection.execute("VACUUM")
        write(folder / "sqlite.db.gz", Path(scratch, "store.db").read_bytes())
    expect(folder / "sqlite.expected.json.gz", found)
    case = cases.case_of(found["traces"][0], "refunded")
    (folder / "case.json").write_text(cases.dumped(case), encoding="utf-8")
    with Postgres() as postgres:
        url = postgres.new_database()
        expect(folder / "postgresql.expected.json.gz", await fill(url))
        dump = [postgres._bin / "pg_dump", "--inserts", "--no-owner", "--no-privileges", url]
        write(folder / "postgresql.sql.gz", portable(subprocess.check_output(dump)))


if __name__ == "__main__":
    asyncio.run(main(Path(sys.argv[1])))
