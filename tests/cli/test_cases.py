"""`fork`, `export` and `eval`."""

import json
import sys

import pytest

from stepwell.client.cases import case_of
from stepwell.schemas.cases import Case
from stepwell.testing import ScriptedModel, call
from tests.helpers import Shop, eventually, finish

REFUND = call("refund", order_id="A1", amount=30)
AGENTS = """
from stepwell import Model
from tests.helpers import Shop

shop = Shop(risk="write").agent(model=Model("m", prices={"input": 1000, "output": 1000}))
other = Shop().agent(name="b")
"""


@pytest.fixture
async def case(served, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.delitem(sys.modules, "evaluated", raising=False)
    (tmp_path / "evaluated.py").write_text(AGENTS)
    async with served(Shop(risk="write").agent(), model=[REFUND, "Done."]) as client:
        _, trace = await finish(client)
        assert (await cli("export", trace.run_id, "-o", "cases/paid.json")).exit_code == 0
        again = await cli("export", trace.run_id, "-o", "cases/paid.json")
    assert (again.exit_code, "--force" in again.output) == (1, True)
    return tmp_path / "cases" / "paid.json"


async def test_fork_says_that_its_writes_are_simulated(served, cli, monkeypatch):
    shop = Shop(risk="write")
    async with served(shop.agent(), model=[REFUND, "Done."] * 2) as client:
        _, trace = await finish(client)
        forked = await cli("fork", trace.run_id, "--from-step", "1", "--json")
        beyond = await cli("fork", trace.run_id, "--from-step", "9")
        fork_id = json.loads(forked.stdout)["run_id"]
        assert json.loads((await cli("status", fork_id, "--json")).stdout)["simulated"]
        monkeypatch.setenv("STEPWELL_DATABASE_URL", client.database_url)

        async def listed():
            runs = (await client.runs(status="completed")).items
            return len(runs) == 2 and {run.run_id: run.simulated for run in runs}

        assert await eventually(listed) == {trace.run_id: False, fork_id: True}
        assert (await cli("runs")).stdout.count("SIMULATED") == 1
    assert (forked.exit_code, json.loads(forked.stdout)["simulated"]) == (0, True)
    assert "simulated" in forked.stderr
    assert (beyond.exit_code, "no step 9" in beyond.output) == (1, True)
    assert len(shop.refunds) == 1


async def test_eval_reports_the_pass_rate_pass_k_and_cost(case, cli, monkeypatch):
    recorded = await cli("eval", "cases", "--agent", "evaluated:shop")
    assert (recorded.exit_code, "Pass rate 100%, pass^1 100%" in recorded.output) == (0, True)
    with ScriptedModel([REFUND, "Done.", "I would rather not."]) as model:
        monkeypatch.setenv("OPENAI_BASE_URL", model.url)
        live = await cli(
            "eval", str(case), "--agent", "evaluated:shop", "--live", "-k", "2", "--json"
        )
    report = json.loads(live.stdout)
    assert (live.exit_code, report["pass_rate"], report["pass_k"]) == (1, 0.5, 0)
    assert report["cost"] > 0.1
    assert "[1/2] paid: passed" in live.stderr and "[2/2] paid: FAILED" in live.stderr


async def test_eval_refuses_what_it_cannot_run_before_it_starts(case, cli):
    for arguments, message in [
        (["cases", "--agent", "evaluated:other"], "is for agent a; --agent gives b"),
        (["nowhere.json", "--agent", "evaluated:shop"], "nowhere.json cannot be used"),
        (["evaluated.py", "--agent", "evaluated:shop"], "evaluated.py is not a case"),
    ]:
        refused = await cli("eval", *arguments)
        assert (refused.exit_code, message in " ".join(refused.output.split())) == (1, True)


async def test_a_case_reaches_the_terminal_without_control_characters(served, cli):
    async with served(Shop().agent(), model=["Done."]) as client:
        _, trace = await finish(client, "Go \x9b2J")
        printed = (await cli("export", trace.run_id)).stdout
    assert "\x9b" not in printed
    assert Case.model_validate_json(printed) == case_of(trace)
