"""The TypeScript example, built outside the checkout and run against a real server and worker."""

import asyncio
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from stepwell.examples import SCENARIOS, scripted_model
from tests.helpers import agent

DOCS = Path(__file__).parent.parent / "docs"
EXAMPLE = Path("examples/typescript")

TYPE_CHECKS = """
import type { Decision } from "./generated/decision.js";
import type { Request } from "./generated/request.js";
import type { Evidence, Result } from "./generated/result.js";

export const outputs: Result["output"][] = ["text", 1, [1], { a: 1 }];
export const evidence: Evidence = { id: "1", tool: "get_order", arguments: {}, excerpt: "" };
export const withContext: Request = { agent: "a", input: "", user: { id: "u" }, context: { a: 1 } };
// @ts-expect-error
export const noUser: Request = { agent: "a", input: "" };
// @ts-expect-error
export const misspeltField: Request = { agent: "a", input: "", user: { id: "u", role: [] } };
// @ts-expect-error
export const misspeltDecision: Decision["decision"] = "approved";
// @ts-expect-error
export type MisspeltResult = Result["anwser"];
"""


def run(*command, cwd, **settings):
    options = {"stdin": subprocess.DEVNULL, "capture_output": True, "text": True, "timeout": 150}
    return subprocess.run(command, cwd=cwd, env=os.environ | settings, **options)


def build(folder):
    ignored = shutil.ignore_patterns("node_modules", "generated", "dist")
    example = shutil.copytree(DOCS / EXAMPLE, folder / EXAMPLE, ignore=ignored)
    shutil.copytree(DOCS / "schemas", folder / "schemas")
    (example / "type-checks.ts").write_text(TYPE_CHECKS)
    for words in (["ci", "--prefer-offline", "--no-audit"], ["run", "build"]):
        done = run("npm", *words, cwd=example)
        assert done.returncode == 0, done.stdout + done.stderr
    return example


@pytest.mark.server
@pytest.mark.timeout(400)
async def test_it_starts_a_run_once_approves_its_review_and_reads_the_result(serve, tmp_path):
    if not shutil.which("npm"):
        assert not os.environ.get("CI"), "CI must have Node.js and npm."
        pytest.skip("The TypeScript example needs Node.js and npm on PATH.")
    example = await asyncio.to_thread(build, tmp_path)

    async def start(client, run_id):
        address = client.temporal.service_client.config.target_host
        settings = {"TEMPORAL_ADDRESS": address, "STEPWELL_TASK_QUEUE": client.task_queue}
        command = ["node", "dist/refund.js", f"{client.task_queue}-{run_id}"]
        return await asyncio.to_thread(run, *command, cwd=example, **settings)

    refund = SCENARIOS["refund"]
    with refund.open() as shop:
        async with serve(refund.agent, model=scripted_model(), deps=shop) as client:
            first, again = await start(client, 1), await start(client, 1)
        refunds = [tuple(row) for row in shop.execute("select order_id, amount from refunds")]
    assert (first.returncode, again.returncode) == (0, 0), first.stderr + again.stderr
    assert f"```text\n{first.stdout}```" in (DOCS / "reference/temporal.md").read_text(), (
        first.stdout
    )
    assert again.stdout.splitlines() == first.stdout.splitlines()[1:]
    assert refunds == [("A1001", "299.00")]

    async with serve(agent(), model=[]) as client:
        unserved = await start(client, 2)
    assert unserved.returncode == 1
    assert "WorkflowFailedError" in unserved.stderr


def test_its_packages_are_pinned_with_no_address():
    package = json.loads((DOCS / EXAMPLE / "package.json").read_text())
    wanted = package["dependencies"] | package["devDependencies"]
    assert all(re.fullmatch(r"\d+\.\d+\.\d+", version) for version in wanted.values())
    locked = json.loads((DOCS / EXAMPLE / "package-lock.json").read_text())["packages"]
    assert {name: locked[f"node_modules/{name}"]["version"] for name in wanted} == wanted
    assert [name for name, each in locked.items() if "resolved" in each] == []
