"""An OTLP/HTTP receiver on loopback."""

import threading
from collections import Counter
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest


@dataclass
class Span:
    name: str
    trace: str
    id: str
    parent: str
    start: int
    end: int
    attributes: dict
    resource: dict


def _plain(attributes):
    return {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in attributes}


class Collector:
    def __init__(self):
        self.spans, self.bodies, self._points = [], [], {}
        self.answering = threading.Event()
        self.answering.set()
        collector = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers["Content-Length"]))
                {"/v1/traces": collector._traces, "/v1/metrics": collector._metrics}[self.path](
                    body
                )
                collector.bodies.append(body)
                collector.answering.wait()
                self.send_response(200)
                self.send_header("Content-Length", "0")
                self.end_headers()

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.answering.set()
        self._server.shutdown()
        self._server.server_close()

    def _traces(self, body):
        for group in ExportTraceServiceRequest.FromString(body).resource_spans:
            for span in (span for scope in group.scope_spans for span in scope.spans):
                ids = span.trace_id.hex(), span.span_id.hex(), span.parent_span_id.hex()
                times = span.start_time_unix_nano, span.end_time_unix_nano
                about = _plain(span.attributes), _plain(group.resource.attributes)
                self.spans.append(Span(span.name, *ids, *times, *about))

    def _metrics(self, body):
        for group in ExportMetricsServiceRequest.FromString(body).resource_metrics:
            worker = _plain(group.resource.attributes)["service.instance.id"]
            for metric in (metric for scope in group.scope_metrics for metric in scope.metrics):
                kind = metric.WhichOneof("data")
                for point in getattr(metric, kind).data_points:
                    field = "count" if kind == "histogram" else point.WhichOneof("value")
                    labels = frozenset(_plain(point.attributes).items())
                    self._points[metric.name, worker, labels] = getattr(point, field)

    def values(self, name, labels=None):
        """The latest of each series of each worker. For a histogram, its count."""
        wanted = set((labels or {}).items())
        points = self._points.copy().items()
        return [value for (metric, _, has), value in points if metric == name and wanted <= has]

    def total(self, name, labels=None):
        return sum(self.values(name, labels))

    def named(self, name):
        return [span for span in self.spans if span.name == name]

    def tree(self):
        """How often each name is under each other. A parent that never came shows as its id."""
        names = {span.id: span.name for span in self.spans}
        assert len(names) == len(self.spans), "A span came twice."
        return Counter((names.get(span.parent, span.parent), span.name) for span in self.spans)
