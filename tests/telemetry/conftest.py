import pytest

from tests.telemetry.collector import Collector


@pytest.fixture
def collector(monkeypatch, _own_settings):
    with Collector() as collector:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url)
        # The wait at shutdown is cut short only where a test is about that.
        monkeypatch.setattr("stepwell.telemetry.providers.SHUTDOWN_SECONDS", 60)
        yield collector
