"""What outside programs are written against."""

import importlib
import json
import re
import subprocess
import sys
from pathlib import Path
from typing import Literal

import jsonschema
import pytest
from pydantic import Field, create_model

from stepwell.schemas.contract import schemas
from stepwell.testing import call
from tests.helpers import Shop, handle_of, review_of, start
from tests.released import surface

ROOT = Path(__file__).parent.parent


@pytest.fixture(scope="module")
def promises():
    return surface.promises()


def test_every_promise_still_holds(promises):
    assert sorted(surface.pinned() - promises) == [], "These changes would break callers."


def test_every_addition_has_been_accepted(promises):
    assert sorted(promises - surface.pinned()) == [], "python -m tests.released.surface"


@pytest.mark.parametrize(
    ("changed", "breaks"),
    [
        (lambda a, b=1, *, c=2, more=3: None, False),
        (lambda a, b=1, more=3, *, c=2: None, False),
        (lambda a, b=1, *, c=2, more: None, True),
        (lambda a, more=3, b=1, *, c=2: None, True),
        (lambda a, *, b=1, c=2: None, True),
        (lambda a, b=0, *, c=2: None, True),
        (lambda a, b=1, *, renamed=2: None, True),
    ],
)
def test_a_break_in_a_signature_is_told_from_an_addition(changed, breaks):
    before = set(surface.function("f", lambda a, b=1, *, c=2: None))
    assert bool(before - set(surface.function("f", changed))) == breaks


@pytest.mark.parametrize(
    ("way", "fields", "breaks"),
    [
        ("takes", {"more": (int, 0)}, False),
        ("takes", {"kind": Literal["a", "b", "c"]}, False),
        ("gives", {"more": int}, False),
        ("takes", {"more": int}, True),
        ("takes", {"kind": Literal["a"]}, True),
        ("takes", {"text": (str, Field(max_length=9))}, True),
        ("gives", {"text": str | None}, True),
        ("gives", {"text": (str, "")}, True),
    ],
)
def test_a_break_in_a_schema_is_told_from_an_addition(way, fields, breaks):
    def lines(**changes):
        kind = create_model("Body", **{"text": str, "kind": Literal["a", "b"]} | changes)
        return set(surface.shape(way, "Body", kind.model_json_schema(), {}, set()))

    assert bool(lines() - lines(**fields)) == breaks


def test_the_manual_imports_only_public_names():
    manual = "".join(page.read_text() for page in [ROOT / "README.md", *ROOT.glob("docs/*/*.md")])
    imports = re.findall(r"^from (stepwell\S*) import (.+)", manual, re.MULTILINE)
    assert imports
    for module, names in imports:
        assert module in surface.MODULES
        assert set(names.split(", ")) <= set(importlib.import_module(module).__all__)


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
