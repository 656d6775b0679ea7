"""What outside programs are written against."""

import importlib
import json
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest

from stepwell.schemas.contract import schemas
from stepwell.testing import call
from tests.helpers import Shop, handle_of, review_of, start

ROOT = Path(__file__).parent.parent

PUBLIC = {
    "stepwell": "Agent Allow Budget Check Context Denied Model Notice Review Rewrite Sensitive "
    "ToolError User Webhook guardrail requires tool",
    "stepwell.client": "Client Event PendingReview Receipt Result Run RunFailed RunNotFound "
    "Status StepwellError Token Trace connect diagnose",
    "stepwell.worker": "Worker replay_open",
    "stepwell.testing": "LocalServer ModelRequest ScriptedModel call check_case "
    "commit_then_time_out fail serve",
}


@pytest.mark.parametrize("module", PUBLIC)
def test_the_public_names(module):
    assert sorted(importlib.import_module(module).__all__) == sorted(PUBLIC[module].split())


def published(name):
    return json.loads((ROOT / "docs" / "schemas" / f"{name}.json").read_text())


@pytest.mark.parametrize("name", schemas())
def test_the_published_schemas_are_those_of_the_code(name):
    assert published(name) == schemas()[name], "python -m stepwell.schemas.contract docs/schemas"


async def test_what_crosses_the_wire_fits_the_published_schemas(serve):
    script = [call("refund", order_id="A1", amount=1), "Done."]
    async with serve(Shop().agent(), model=script) as client:
        run = await start(client)
        review, handle = await review_of(run), handle_of(client, run)
        signal = {"review_id": review.id, "reviewer": {"id": "r1", "roles": ["support"]}}
        bodies = {"status": await handle.query("status"), "decision-signal": signal}
        bodies["decision"] = signal | {"decision": "approve"}
        bodies["receipt"] = await handle.execute_update("decide", bodies["decision"])
        bodies["result"] = await handle.result()
        bodies["trace"] = json.loads((await run.trace()).model_dump_json())
    for name, body in bodies.items():
        jsonschema.validate(body, published(name))
    assert {"status", "pending_reviews", "state", "usage"} <= set(bodies["status"])
    pending = bodies["status"]["pending_reviews"][0]
    assert {"id", "run_id", "kind", "tool", "arguments", "reason"} <= set(pending)
    promised = {"status", "answer", "output", "evidence", "actions", "unread_messages", "usage"}
    assert promised <= set(bodies["result"])
    assert {"reason", "done", "blocker", "next"} <= set(bodies["result"]["stop"])


def test_the_client_loads_neither_the_model_sdk_nor_the_database():
    code = "import sys, stepwell.client; print({'openai', 'sqlalchemy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


@pytest.mark.parametrize("name", ["workflows", "activities", "worker", "client", "schemas"])
def test_the_top_level_folders_are_links_into_the_package(name):
    assert (ROOT / name).resolve() == (ROOT / "stepwell" / name).resolve()
