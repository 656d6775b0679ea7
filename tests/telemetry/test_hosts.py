"""Inside a host's own process, and with `stepwell worker` as the host."""

import json
import logging
import os
import subprocess
import sys
import uuid

from opentelemetry import metrics, trace
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from stepwell import tool
from stepwell.client import connect
from stepwell.telemetry import JsonFormatter
from stepwell.testing import ScriptedModel, call
from tests.helpers import agent, eventually, finish, start
from tests.processes import ROOT


@tool(risk="read")
def look() -> str:
    """Look."""
    with trace.get_tracer("shop").start_as_current_span("query"):
        logging.getLogger("shop").warning("Two\nlines \x1b[2J", extra={"order": "A1"})
    return "Seen."


LOOKER = agent(look)


async def test_the_hosts_providers_are_used_and_left_open(serve, collector, monkeypatch):
    spans, reader = InMemorySpanExporter(), InMemoryMetricReader()
    hosts, meters = TracerProvider(shutdown_on_exit=False), MeterProvider([reader])
    hosts.add_span_processor(SimpleSpanProcessor(spans))
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: hosts)
    monkeypatch.setattr(metrics, "get_meter_provider", lambda: meters)
    with hosts.get_tracer("shop").start_as_current_span("request"):
        async with serve(LOOKER, model=[call("look"), "Done."]) as client:
            await finish(client)
    found = {span.name: span for span in spans.get_finished_spans()}
    chain = [found[name] for name in ("request", "invoke_agent a", "execute_tool look", "query")]
    assert [span.parent.span_id for span in chain[1:]] == [s.context.span_id for s in chain[:-1]]
    [scope] = reader.get_metrics_data().resource_metrics[0].scope_metrics
    assert "stepwell.runs" in [metric.name for metric in scope.metrics]
    assert collector.bodies == []


async def test_the_worker_command_logs_json_and_exports_a_tools_spans(
    temporal_server, collector, tmp_path
):
    queue, log = f"test-{uuid.uuid4().hex}", tmp_path / "log"
    with ScriptedModel([call("look"), "Done."]) as model, log.open("w") as file:
        settings = {
            "TEMPORAL_ADDRESS": temporal_server.address,
            "STEPWELL_TASK_QUEUE": queue,
            "OPENAI_BASE_URL": model.url,
            "OPENAI_API_KEY": "none",
            "STEPWELL_MODEL": "scripted",
            "OTEL_SERVICE_NAME": "shop",
        }
        command = [sys.executable, "-m", "stepwell", "worker", f"{__name__}:LOOKER", "--log-json"]
        with subprocess.Popen(command, cwd=ROOT, env=os.environ | settings, stderr=file) as worker:
            try:
                run = await start(await connect(temporal_server.address, task_queue=queue))
                await eventually(lambda: collector.named("invoke_agent a"), 120)
                worker.terminate()
                await eventually(lambda: worker.poll() is not None)
            finally:
                worker.kill()
    assert collector.tree()["execute_tool look", "query"] == 1
    [query] = collector.named("query")
    assert query.resource["service.name"] == "shop"
    lines = [json.loads(line) for line in log.read_text().splitlines()]
    [line] = [line for line in lines if line["logger"] == "shop"]
    assert (line["run_id"], line["trace_id"], line["span_id"]) == (run.id, query.trace, query.id)
    assert (line["message"], line["order"]) == ("Two\nlines \x1b[2J", "A1")


def test_a_log_line_is_json_whatever_its_fields_hold():
    circle = []
    circle.append(circle)
    fields = {"msg": "Hi \x9b", "circle": circle, "nan": float("nan"), "level": "forged"}
    line = JsonFormatter().format(logging.makeLogRecord(fields | {"levelname": "INFO"}))
    assert line.isascii() and line.isprintable()
    found = json.loads(line)
    assert (found["circle"], found["nan"], found["level"]) == ("[[...]]", "nan", "INFO")
    assert "run_id" not in found
