"""`doctor`, and a worker's health endpoints."""

import asyncio
import json
import threading

import httpx2

from stepwell.client import connect
from stepwell.testing import LocalServer, ScriptedModel, fail
from stepwell.worker.local_server import free_port
from tests.helpers import CUSTOMER, agent, eventually, finish


async def findings(cli):
    done = await cli("doctor", "--json")
    checks = json.loads(done.stdout)["checks"]
    return done.exit_code, {each["check"]: (each["result"], each["detail"]) for each in checks}


async def test_doctor_passes_when_all_is_there_and_names_each_thing_that_is_not(
    served, cli, monkeypatch
):
    monkeypatch.setenv("STEPWELL_MODEL", "m")
    with ScriptedModel(["ok", fail(401, "Wrong key")]) as model:
        monkeypatch.setenv("OPENAI_BASE_URL", model.url)
        async with served(agent(), model=["Hello."]) as client:
            await finish(client)
            monkeypatch.setenv("STEPWELL_DATABASE_URL", client.database_url)
            code, good = await findings(cli)
        assert (code, [result for result, _ in good.values()]) == (0, ["ok"] * 4)
        monkeypatch.setenv("STEPWELL_TASK_QUEUE", "nobody-polls-this")
        monkeypatch.setenv(
            "STEPWELL_DATABASE_URL", f"postgresql://u:hunter2@127.0.0.1:{free_port()}/d"
        )
        code, bad = await findings(cli)
    assert (code, [result for result, _ in bad.values()]) == (
        1,
        ["ok", "failed", "failed", "failed"],
    )
    assert "No worker serves" in bad["workers"][1] and "Wrong key" in bad["model"][1]
    assert "unavailable" in bad["database"][1] and "hunter2" not in bad["database"][1]


async def test_doctor_goes_on_without_temporal(cli, monkeypatch):
    monkeypatch.setenv("TEMPORAL_ADDRESS", f"127.0.0.1:{free_port()}")
    code, found = await findings(cli)
    assert (code, [result for result, _ in found.values()]) == (
        1,
        ["failed", "skipped", "failed", "skipped"],
    )


async def test_a_worker_is_not_ready_without_temporal_or_while_it_drains(
    spawn, tmp_path, monkeypatch
):
    (tmp_path / "shop.py").write_text(
        "from stepwell import Agent\na = Agent(name='a', instructions='', intake=False)"
    )
    port, release = free_port(), threading.Event()

    async def answers(path, status):
        async with httpx2.AsyncClient(trust_env=False, timeout=30) as http:
            return (await http.get(f"http://127.0.0.1:{port}{path}")).status_code == status

    with (
        LocalServer(database=tmp_path / "temporal.db") as server,
        ScriptedModel([lambda _: release.wait() and "Done."]) as model,
    ):
        settings = {"TEMPORAL_ADDRESS": server.address, "OPENAI_BASE_URL": model.url}
        for name, value in (settings | {"STEPWELL_MODEL": "m"}).items():
            monkeypatch.setenv(name, value)
        worker = spawn("worker", "shop:a", "--health-port", str(port))
        await worker.shows("Serving a")
        await eventually(lambda: answers("/readyz", 200))
        assert await answers("/other", 404)
        await asyncio.to_thread(server.stop)
        assert await answers("/readyz", 503) and await answers("/healthz", 200)
        await asyncio.to_thread(server.start)
        await eventually(lambda: answers("/readyz", 200))
        await (await connect()).start("a", "Go.", user=CUSTOMER)
        await eventually(lambda: model.requests, 120)
        worker.popen.terminate()
        await worker.shows("Draining")
        assert await answers("/readyz", 503) and await answers("/healthz", 200)
        release.set()
        assert await worker.exit_code() == 0
