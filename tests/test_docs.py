"""The examples in the docs run, and their links lead somewhere."""

import ast
import inspect
import re
import sys
import types
import uuid
from pathlib import Path

import pytest

from stepwell.testing import ScriptedModel, call, harness

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted([*ROOT.glob("docs/*.md"), *ROOT.glob("docs/*/*.md")])]


def blocks(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def reply(request):
    asked = request.last.startswith("Refund A1001")
    return call("refund", order_id="A1001", amount="59.90") if asked else "Done."


@pytest.mark.parametrize("page", list(filter(blocks, PAGES)), ids=lambda page: page.name)
async def test_the_examples_run(page, temporal_server, monkeypatch, tmp_path):
    """A page's blocks run in order, as one module."""
    module = types.ModuleType("example")
    monkeypatch.setitem(sys.modules, "example", module)
    monkeypatch.setitem(sys.modules, "shop", module)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TEMPORAL_ADDRESS", temporal_server.address)
    monkeypatch.setenv("STEPWELL_TASK_QUEUE", uuid.uuid4().hex)
    monkeypatch.setenv("STEPWELL_MODEL", "scripted")
    shared = types.SimpleNamespace(address=temporal_server.address, start=list, stop=list)
    monkeypatch.setattr(harness, "LocalServer", lambda: shared)
    with ScriptedModel(reply) as model:
        monkeypatch.setenv("OPENAI_BASE_URL", model.url)
        for number, block in enumerate(blocks(page), 1):
            flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
            code = compile(block, f"{page.name}, block {number}", "exec", flags=flags)
            if inspect.iscoroutine(running := eval(code, vars(module))):
                await running
    if page.name == "README.md":
        assert module.result.actions[0].approved_by == ["r1"]


def anchors(page):
    """As GitHub makes them from headings."""
    text = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
    headings = re.findall(r"^#+ (.+)", text, re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def leads_somewhere(page, link):
    name, _, anchor = link.partition("#")
    target = page.parent / name if name else page
    return target.exists() and (not anchor or anchor in anchors(target))


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CONTRIBUTING.md"], ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    links = re.findall(r'(?:\]\(|<img src=")(?!https?:)([^)"]+)', prose)
    assert [link for link in links if not leads_somewhere(page, link)] == []


@pytest.mark.parametrize("name", ["CONTRIBUTING.md", "docs/internals/architecture.md"])
def test_the_files_that_a_contributor_is_sent_to_exist(name):
    paths = re.findall(r"`([a-z_]+/[a-z_/.0-9]*)`", (ROOT / name).read_text())
    folders = [ROOT, ROOT / "stepwell", ROOT / "stepwell/prompts", ROOT / "tests"]
    assert paths
    assert [path for path in paths if not any((each / path).exists() for each in folders)] == []


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page for page in PAGES[1:] if f"({page.relative_to(ROOT)})" not in readme] == []
