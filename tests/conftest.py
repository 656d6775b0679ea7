import gc
import os
from functools import partial

import pytest

from stepwell.testing import LocalServer, harness

pytest_plugins = ["stepwell.testing.fixtures", "tests.databases"]

PROVIDERS = ("OPENAI_", "ANTHROPIC_", "AWS_", "AZURE_", "GEMINI_", "GOOGLE_")
SETTINGS = ("STEPWELL_", "OTEL_", "TEMPORAL_", *PROVIDERS)


SERVERS = {"temporal_server", "postgres_server", "postgres", "spawn"}
"""Fixtures that start a server or a worker's process."""
FIRST = ("test_packaging.py", "test_chaos.py")
"""Begun late, these would leave a core idle. Chaos is second, by when CI's lint is mostly done."""


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        kind = getattr(item, "callspec", None) and item.callspec.params.get("kind")
        if SERVERS & set(item.fixturenames) or kind == "postgresql":
            item.add_marker("server")
    items.sort(key=lambda item: (*FIRST, item.path.name).index(item.path.name))


@pytest.fixture
def serve(request):
    """In memory, unless the test has the mark `server` or uses one."""
    if request.node.get_closest_marker("server"):
        return partial(harness.serve, server=request.getfixturevalue("temporal_server"))
    return partial(harness.serve, temporal=False)


@pytest.fixture(autouse=True)
def _no_server_unless_marked(request, monkeypatch):
    if not request.node.get_closest_marker("server"):
        monkeypatch.setattr(LocalServer, "start", lambda _: pytest.fail("Mark the test `server`."))


def pytest_collection_finish():
    """Garbage is collected between tests.

    Within one, that could stall a workflow task, or run finalisers on a stack filled on purpose.
    """
    gc.collect()
    gc.freeze()
    if not os.environ.get("FUZZ"):  # A long search would run out of memory.
        gc.disable()
    # The suite is short of CPU. Temporal's servers use less with more memory and one thread each.
    os.environ.setdefault("GOGC", "400")
    os.environ.setdefault("GOMAXPROCS", "1")


def pytest_runtest_logfinish():
    """What has outlived one collection is mostly caches, so only every tenth goes through it."""
    new, _, since_a_full_one = gc.get_count()
    if new > 50_000:
        gc.collect(2 if since_a_full_one >= 9 else 1)


@pytest.fixture(autouse=True)
def _own_settings(monkeypatch, tmp_path):
    """No test sees the developer's provider, server or database."""
    for name in list(os.environ):
        if name.startswith(SETTINGS) and name != "TEMPORAL_BIN":
            monkeypatch.delenv(name)
    # Without a key, the clouds' SDKs would ask the machine's metadata service for one.
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("NO_GCE_CHECK", "true")
    monkeypatch.setenv("STEPWELL_HOME", str(tmp_path / "home"))
