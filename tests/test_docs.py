"""The examples in the docs run, and their links lead somewhere."""

import ast
import inspect
import re
import shlex
import sys
import types
import uuid
from pathlib import Path

import pytest
from typer.main import get_command

from stepwell.cli import build
from stepwell.testing import ScriptedModel, call, harness

ROOT = Path(__file__).resolve().parent.parent
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted([*ROOT.glob("docs/*.md"), *ROOT.glob("docs/*/*.md")])]


def name_of(page):
    return str(page.relative_to(ROOT))


def blocks(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def reply(request):
    asked = request.last.startswith("Refund A1001")
    return call("refund", order_id="A1001", amount="59.90") if asked else "Done."


@pytest.mark.parametrize("page", list(filter(blocks, PAGES)), ids=name_of)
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
    in_site = target.is_file() and target.resolve().is_relative_to(DOCS)
    if page.is_relative_to(DOCS) and not in_site:
        return False
    return target.exists() and (not anchor or anchor in anchors(target))


@pytest.mark.parametrize(
    "page", [*PAGES, ROOT / "CONTRIBUTING.md", ROOT / "CHANGELOG.md"], ids=name_of
)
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


def test_the_manuals_index_lists_every_page():
    index = ROOT / "docs/index.md"
    names = [page.relative_to(index.parent) for page in PAGES[1:] if page != index]
    assert [name for name in names if f"({name})" not in index.read_text()] == []


def commands(page):
    """The words after `stepwell`, in each line of shell that runs it."""
    shell = re.findall(
        r"^ *```(?:sh|console)\n(.*?)^ *```", page.read_text(), re.DOTALL | re.MULTILINE
    )
    lines = "".join(shell).replace("\\\n", " ")
    found = re.findall(r"^ *(?:\$ )?(?:\w+=\S+ )*stepwell ([^|>\n]+)", lines, re.MULTILINE)
    return [shlex.split(line, comments=True) for line in found]


@pytest.mark.parametrize("page", list(filter(commands, PAGES)), ids=name_of)
def test_the_commands_and_their_options_exist(page):
    for words in commands(page):
        command = get_command(build())
        while words and hasattr(command, "commands") and words[0] in command.commands:
            command = command.commands[words.pop(0)]
        assert command.name != get_command(build()).name, words
        known = {name for each in command.params for name in (*each.opts, *each.secondary_opts)}
        assert {word.partition("=")[0] for word in words if re.match("--?[a-z]", word)} <= known
