import gc
import os

import pytest

pytest_plugins = ["stepwell.testing.fixtures", "tests.databases"]


def pytest_collection_finish():
    """Collecting garbage among all that the tests import would stall a workflow task for long."""
    gc.collect()
    gc.freeze()
    gc.set_threshold(20_000)
    # The suite is short of CPU. Temporal's servers use less with more memory and one thread each.
    os.environ.setdefault("GOGC", "400")
    os.environ.setdefault("GOMAXPROCS", "1")


@pytest.fixture(autouse=True)
def _own_settings(monkeypatch, tmp_path):
    """No test sees the developer's provider, server or database."""
    for name in list(os.environ):
        if (
            name.startswith(("OPENAI_", "STEPWELL_", "OTEL_", "TEMPORAL_"))
            and name != "TEMPORAL_BIN"
        ):
            monkeypatch.delenv(name)
    monkeypatch.setenv("STEPWELL_HOME", str(tmp_path / "home"))
