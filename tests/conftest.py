import os

import pytest

pytest_plugins = ["stepwell.testing.fixtures", "tests.databases"]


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
