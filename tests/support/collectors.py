"""The real OpenTelemetry Collector and Jaeger, on loopback."""

import json
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlencode
from urllib.request import urlopen

from tests.support import tools
from tests.support.compose import Server, Stack
from tests.support.ports import reserved_port
from tests.support.programs import until


@dataclass(frozen=True)
class Collector:
    urls: dict  # by protocol
    server: Server

    def env(self, protocol="http/protobuf"):
        return {"OTEL_EXPORTER_OTLP_ENDPOINT": self.urls[protocol], "OTEL_EXPORTER_OTLP_PROTOCOL": protocol}


@dataclass(frozen=True)
class Jaeger:
    url: str  # of the query API
    server: Server | None = None

    def get(self, path, **query):
        with urlopen(f"{self.url}{path}?{urlencode(query)}", timeout=60) as response:
            return json.load(response)

    def trace(self, trace_id, spans=1, seconds=60):
        """The trace with this id (in hex), once it has that many spans."""

        def whole():
            [found] = self.get(f"/api/traces/{trace_id}")["data"]
            return found if len(found["spans"]) >= spans else None

        return until(whole, seconds)


def start_collector(stack):
    urls = {"http/protobuf": stack.url("collector", 4318), "grpc": stack.url("collector", 4317)}
    return Collector(urls, stack.start("collector"))


def start_jaeger(stack):
    return Jaeger(stack.url("jaeger", 16686), stack.start("jaeger"))


@contextmanager
def collector_and_jaeger():
    """The two as docker-compose.yml runs them."""
    with tempfile.TemporaryDirectory() as folder, Stack(Path(folder)) as stack:
        jaeger = start_jaeger(stack)
        yield start_collector(stack), jaeger


@contextmanager
def otelcol(exporters, *flags, signals=("traces", "metrics")):
    """A Collector that takes OTLP over HTTP and gRPC, and gives it to `exporters`, which are as in its YAML."""
    with tempfile.TemporaryDirectory() as folder, reserved_port() as http, reserved_port() as grpc:
        protocols = {"http": {"endpoint": f"127.0.0.1:{http}"}, "grpc": {"endpoint": f"127.0.0.1:{grpc}"}}
        pipelines = {signal: {"receivers": ["otlp"], "exporters": list(exporters)} for signal in signals}
        config = {
            "receivers": {"otlp": {"protocols": protocols}},
            "exporters": exporters,
            "service": {"pipelines": pipelines, "telemetry": {"metrics": {"level": "none"}}},
        }
        command = [tools.program("otelcol"), f"--config=yaml:{json.dumps(config)}", *flags]
        with Server(command, [http, grpc], Path(folder, "log")) as server:
            yield Collector({"http/protobuf": f"http://127.0.0.1:{http}", "grpc": f"http://127.0.0.1:{grpc}"}, server)


def forwarding_collector(url):
    """A Collector that passes everything on to `url` over HTTP."""
    return otelcol({"otlp_http": {"endpoint": url}})
