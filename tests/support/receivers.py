"""OTLP receivers for traces and metrics, in this process and on loopback, that answer as a test tells them to.

with receiver("grpc") as collector:
    collector.script(Reply(503, retry_after=0.1))  # the first answer; `collector.otherwise` gives the rest
    run_python(folder, source, env=collector.env)
    names = [span.name for span in collector.spans()]
"""

import gzip
import socket
import ssl
import threading
import time
import zlib
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from google.rpc.error_details_pb2 import RetryInfo
from google.rpc.status_pb2 import Status
from opentelemetry.proto.collector.metrics.v1 import metrics_service_pb2
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2

from tests.support.ports import free_ports

PROTOCOLS = ("http/protobuf", "grpc")
MIB = 1 << 20

_GRPC_SERVICES = {
    "traces": "opentelemetry.proto.collector.trace.v1.TraceService",
    "metrics": "opentelemetry.proto.collector.metrics.v1.MetricsService",
}
_GRPC_CODES = {
    400: "INVALID_ARGUMENT",
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "UNIMPLEMENTED",
    413: "RESOURCE_EXHAUSTED",
    429: "RESOURCE_EXHAUSTED",
    500: "INTERNAL",
    502: "UNAVAILABLE",
    503: "UNAVAILABLE",
    504: "DEADLINE_EXCEEDED",
}


@dataclass(frozen=True)
class Reply:
    status: int = 200  # HTTP's; a gRPC receiver gives the matching code
    retry_after: float | str | None = None  # Retry-After, or RetryInfo
    rejected: int = 0  # a partial success
    message: str = ""
    delay: float = 0  # cut short when the receiver stops
    headers: dict = field(default_factory=dict)  # HTTP only
    body: bytes | None = None  # in place of the proper one


SILENCE = Reply(503, delay=3600)


@dataclass(frozen=True)
class Request:
    signal: str | None
    path: str
    headers: dict  # with names in lower case
    body: bytes  # decompressed
    reply: Reply
    time: float  # monotonic


@dataclass(frozen=True)
class Tls:
    certificate: Path
    key: Path
    client_authority: Path | None = None  # given, clients must show a certificate that it signed


def plain(value):
    """An OTLP AnyValue as a Python value."""
    match kind := value.WhichOneof("value"):
        case "array_value":
            return [plain(item) for item in value.array_value.values]
        case "kvlist_value":
            return as_dict(value.kvlist_value.values)
    return getattr(value, kind) if kind else None


def as_dict(attributes):
    return {attribute.key: plain(attribute.value) for attribute in attributes}


@dataclass(slots=True)
class Received:
    """An OTLP Span or Metric, with all its fields; `resource` and `attributes` are dicts."""

    message: object
    resource: dict
    scope: object

    @property
    def attributes(self):
        return as_dict(self.message.attributes)

    def __getattr__(self, name):
        return getattr(self.message, name)


def spans_in(encoded):
    """The spans of an ExportTraceServiceRequest, or of a whole .otlp file."""
    return [
        Received(span, resource, scoped.scope)
        for group in trace_service_pb2.ExportTraceServiceRequest.FromString(encoded).resource_spans
        for resource in [as_dict(group.resource.attributes)]
        for scoped in group.scope_spans
        for span in scoped.spans
    ]


def metrics_in(encoded):
    return [
        Received(metric, as_dict(group.resource.attributes), scoped.scope)
        for group in metrics_service_pb2.ExportMetricsServiceRequest.FromString(encoded).resource_metrics
        for scoped in group.scope_metrics
        for metric in scoped.metrics
    ]


def receiver(protocol="http/protobuf", **options):
    return {"http/protobuf": HttpReceiver, "grpc": GrpcReceiver}[protocol](**options)


class _Receiver:
    """`stop()` closes the port and `start()` opens the same one again. A signal that is not in `signals` gets 404."""

    def __init__(self, *, signals=("traces", "metrics"), max_bytes=4 * MIB, tls=None, otherwise=None, port=0):
        self.signals, self.max_bytes, self.tls, self.port = signals, max_bytes, tls, port
        self.otherwise = otherwise or Reply()  # or a function from the signal and the body to a Reply
        self.requests = []
        self._script = deque()
        self._stopped = threading.Event()
        self._stopped.set()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()

    @property
    def url(self):
        return f"{'https' if self.tls else 'http'}://127.0.0.1:{self.port}"

    @property
    def env(self):
        """The variables that send a program's telemetry here."""
        return {"OTEL_EXPORTER_OTLP_ENDPOINT": self.url, "OTEL_EXPORTER_OTLP_PROTOCOL": self.protocol}

    def script(self, *replies):
        self._script.extend(replies)

    def accepted(self, signal):
        return [request for request in self.requests if request.signal == signal and request.reply.status == 200]

    def spans(self):
        return [span for request in self.accepted("traces") for span in spans_in(request.body)]

    def metrics(self):
        return [metric for request in self.accepted("metrics") for metric in metrics_in(request.body)]

    def start(self):
        self.port = self.port or free_ports(1)[0]
        self._stopped.clear()
        self._listen()

    def stop(self):
        if not self._stopped.is_set():
            self._stopped.set()
            self._hang_up()

    def _answer(self, signal, path, headers, body):
        if signal not in self.signals:
            reply = Reply(404)
        elif len(body) > self.max_bytes:
            reply = Reply(413)
        elif self._script:
            reply = self._script.popleft()
        else:
            reply = self.otherwise(signal, body) if callable(self.otherwise) else self.otherwise
        headers = {name.lower(): value for name, value in headers}
        self.requests.append(Request(signal, path, headers, body, reply, time.monotonic()))
        self._stopped.wait(reply.delay)
        return reply, _response(signal, reply) if reply.body is None else reply.body


def _response(signal, reply):
    if reply.status != 200:
        return Status(message=reply.message).SerializeToString()
    if not reply.rejected and not reply.message:
        return b""
    if signal == "traces":
        kind, count = trace_service_pb2.ExportTraceServiceResponse, "rejected_spans"
    else:
        kind, count = metrics_service_pb2.ExportMetricsServiceResponse, "rejected_data_points"
    return kind(partial_success={count: reply.rejected, "error_message": reply.message}).SerializeToString()


class HttpReceiver(_Receiver):
    protocol = "http/protobuf"

    def _listen(self):
        self._server = _HttpServer(self)
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def _hang_up(self):
        self._server.shutdown()
        self._server.server_close()
        for connection in list(self._server.connections):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)


class _HttpServer(ThreadingHTTPServer):
    request_queue_size = 512

    def __init__(self, owner):
        super().__init__(("127.0.0.1", owner.port), _HttpHandler)
        self.owner, self.connections = owner, set()
        if tls := owner.tls:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(tls.certificate, tls.key)
            if tls.client_authority:
                context.load_verify_locations(tls.client_authority)
                context.verify_mode = ssl.CERT_REQUIRED
            self.socket = context.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)

    def finish_request(self, request, client_address):
        self.connections.add(request)
        with suppress(OSError):  # clients get killed, and fail handshakes
            super().finish_request(request, client_address)
        self.connections.discard(request)


class _HttpHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        body = self.rfile.read(length := int(self.headers["Content-Length"]))
        if len(body) < length:
            raise ConnectionResetError
        decompress = {"gzip": gzip.decompress, "deflate": zlib.decompress}.get(self.headers["Content-Encoding"], bytes)
        signal = next((name for name in _GRPC_SERVICES if self.path.partition("?")[0].endswith(f"/v1/{name}")), None)
        reply, response = self.server.owner._answer(signal, self.path, self.headers.items(), decompress(body))
        headers = {"Content-Type": "application/x-protobuf", "Content-Length": len(response)}
        if reply.retry_after is not None:
            headers["Retry-After"] = reply.retry_after
        self.send_response(reply.status)
        for name, value in (headers | reply.headers).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(response)

    def log_message(self, *_):
        pass


class GrpcReceiver(_Receiver):
    """gRPC itself refuses a message over `max_bytes`, as in a real collector, so that one is not in `requests`."""

    protocol = "grpc"

    def _listen(self):
        import grpc  # not at the top: loading it puts fork handlers in every test's process

        options = [("grpc.max_receive_message_length", self.max_bytes)]
        self._server = grpc.server(ThreadPoolExecutor(32), options=options)
        for signal, service in _GRPC_SERVICES.items():
            export = grpc.unary_unary_rpc_method_handler(partial(self._export, signal))
            self._server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(service, {"Export": export})])
        address = f"127.0.0.1:{self.port}"
        if tls := self.tls:
            authority = tls.client_authority and tls.client_authority.read_bytes()
            pair = tls.key.read_bytes(), tls.certificate.read_bytes()
            credentials = grpc.ssl_server_credentials([pair], authority, require_client_auth=bool(authority))
            self._server.add_secure_port(address, credentials)
        else:
            self._server.add_insecure_port(address)
        self._server.start()

    def _hang_up(self):
        self._server.stop(None).wait()

    def _export(self, signal, body, context):
        import grpc

        reply, response = self._answer(signal, f"/{_GRPC_SERVICES[signal]}/Export", context.invocation_metadata(), body)
        if reply.status == 200:
            return response
        code = grpc.StatusCode[_GRPC_CODES[reply.status]]
        if reply.retry_after is not None:
            wait = RetryInfo()
            wait.retry_delay.FromNanoseconds(int(reply.retry_after * 1e9))
            status = Status(code=code.value[0], message=reply.message)
            status.details.add().Pack(wait)
            context.set_trailing_metadata([("grpc-status-details-bin", status.SerializeToString())])
        return context.abort(code, reply.message)
