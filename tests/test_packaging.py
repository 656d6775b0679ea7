"""Stepwell as its users get it: installed outside the checkout, with its core dependencies only."""

import shutil
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest
from uv import find_uv_bin

ROOT = Path(__file__).parent.parent
LINKS = ("workflows", "activities", "worker", "client", "schemas")
EXAMPLES = {
    "fastapi_mount.py": "reviews it at /agents/review?",
    "flask_app.py": "16 refunds were made.",
    "own_worker.py": "Assigned to billing.",
}
IMPORT_ALL = """
import importlib, pkgutil, stepwell
for module in pkgutil.walk_packages(stepwell.__path__, "stepwell."):
    if module.ispkg:
        print(importlib.import_module(module.name).__name__)
"""

pytestmark = [pytest.mark.server, pytest.mark.timeout(600)]


def sh(*command, cwd):
    done = subprocess.run(
        command, cwd=cwd, stdin=subprocess.DEVNULL, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def source(tmp_path):
    """A copy of the working tree, links and all."""
    copy = tmp_path / "source"
    ignored = shutil.ignore_patterns(".*", "__pycache__", "dist", "node_modules")
    shutil.copytree(ROOT, copy, symlinks=True, ignore=ignored)
    shutil.copy(ROOT / ".gitignore", copy)
    assert all((copy / link).is_symlink() for link in LINKS)
    return copy


def contents(folder):
    files = (path for path in folder.glob("stepwell/**/*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def installed(requirement, source, folder):
    """Gives the command that installs more."""
    uv, python = find_uv_bin(), folder / "venv/bin/python"
    sh(uv, "venv", "--python", sys.executable, "venv", cwd=folder)
    install = [uv, "pip", "install", "-p", python, "-c", ROOT / "constraints.txt"]
    sh(*install, requirement, cwd=folder)
    files = contents(source)
    shutil.rmtree(source)

    [site] = folder.glob("venv/lib/*/site-packages")
    assert [name for name in (*LINKS, "tests", "pytest") if (site / name).exists()] == []
    assert contents(site) == files
    return install


def test_the_wheel_built_from_the_sdist_is_whole_and_runs_the_demo_and_the_examples(
    source, tmp_path, temporal_server, monkeypatch
):
    sh(sys.executable, "-m", "build", "--no-isolation", "--outdir=dist", source, cwd=tmp_path)
    [wheel] = tmp_path.glob("dist/*.whl")
    with zipfile.ZipFile(wheel) as archive:
        shipped = {name for name in archive.namelist() if ".dist-info/" not in name}
    assert shipped == contents(source).keys()
    install = installed(wheel, source, tmp_path)
    printed = sh(tmp_path / "venv/bin/stepwell", "demo", "--yes", cwd=tmp_path)
    assert printed.endswith("Now in the database\n  Refund of 299.00 for order A1001\n")

    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    sh(*install, *extras["console"], *extras["mcp"], "flask", cwd=tmp_path)
    inits = ROOT.glob("stepwell/*/**/__init__.py")
    packages = {".".join(path.parent.relative_to(ROOT).parts) for path in inits}
    imported = sh(tmp_path / "venv/bin/python", "-c", IMPORT_ALL, cwd=tmp_path)
    assert set(imported.split()) == packages

    monkeypatch.setenv("TEMPORAL_ADDRESS", temporal_server.address)
    monkeypatch.delenv("PYTHONPATH", raising=False)
    examples = sorted(ROOT.glob("docs/examples/*.py"))
    assert [each.name for each in examples] == sorted(EXAMPLES)
    for example in examples:
        printed = sh(tmp_path / "venv/bin/python", shutil.copy(example, tmp_path), cwd=tmp_path)
        assert EXAMPLES[example.name] in printed


def test_an_install_from_a_git_url_has_the_same_files_and_the_command(source, tmp_path):
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for words in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "--no-verify", "-m", "All"]):
        sh(*git, *words, cwd=source)
    installed(f"stepwell @ git+{source.as_uri()}", source, tmp_path)
    assert (tmp_path / "venv/bin/stepwell").is_file()
