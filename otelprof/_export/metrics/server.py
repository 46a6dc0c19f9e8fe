"""The /metrics port."""

import errno
import math
import socket
import threading
import time
from contextlib import suppress
from socketserver import TCPServer, ThreadingMixIn
from typing import Any
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer

from prometheus_client import CollectorRegistry, make_wsgi_app

from otelprof import _notices

_RETRY_SECONDS = 0.25
# The last leader may still be letting go of the port.
_HANDOVER_SECONDS = 5.0


class _Handler(WSGIRequestHandler):
    timeout = 30
    wbufsize = 1 << 16  # a status line alone, from a process that then died, would read as an empty scrape

    def log_message(self, format: str, *args: Any) -> None:
        pass


class _Server(ThreadingMixIn, WSGIServer):
    daemon_threads = True
    request_queue_size = 64

    def __init__(self, host: str, port: int) -> None:
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        super().__init__((host, port), _Handler)

    def server_bind(self) -> None:
        # HTTPServer's would look the host's name up, which takes seconds where DNS is down.
        TCPServer.server_bind(self)
        self.server_name, self.server_port = self.socket.getsockname()[:2]
        self.setup_environ()

    def handle_error(self, request: Any, client_address: Any) -> None:
        """A client that hangs up or stalls is no news."""

    def serve_until_closed(self) -> None:
        # serve_forever() can be stopped only by waiting for its next poll.
        while self.fileno() >= 0:
            try:
                self.process_request(*self.get_request())
            except (OSError, RuntimeError):  # closed; or out of descriptors or threads, for now
                time.sleep(0.05)


class MetricsPort:
    def __init__(self, host: str, port: int, registry: CollectorRegistry) -> None:
        self._host, self._wanted = host.strip("[]"), port
        self._app = make_wsgi_app(registry)
        self._server: _Server | None = None
        self._try_at = self._complain_at = 0.0

    @property
    def port(self) -> int | None:
        return server.server_port if (server := self._server) else None

    def stand_by(self) -> None:
        self._complain_at = time.monotonic() + _HANDOVER_SECONDS

    def serve(self) -> None:
        if self._server or time.monotonic() < self._try_at:
            return
        try:
            server = _Server(self._host, self._wanted)
        except (OSError, TypeError) as error:  # TypeError: a host name that IDNA cannot encode
            self._explain(error)
            return
        server.set_app(self._app)
        self._server = server
        threading.Thread(target=server.serve_until_closed, name="otelprof-metrics-port", daemon=True).start()
        if not self._wanted:
            _notices.report(f"metrics are at http://{self._address(server.server_port)}/metrics")

    def close(self) -> None:
        if server := self._server:
            with suppress(OSError):
                server.socket.shutdown(socket.SHUT_RDWR)  # wakes accept(), which would keep the port
        self.drop_listener()

    def drop_listener(self) -> None:
        """Closes this process's descriptor only: after a fork, the parent goes on serving."""
        server, self._server = self._server, None
        if server:
            server.socket.close()

    def _explain(self, error: Exception) -> None:
        now = time.monotonic()
        start = f"cannot serve metrics on {self._address(self._wanted)}"
        if getattr(error, "errno", None) != errno.EADDRINUSE:
            self._try_at = math.inf
            _notices.report(f"{start}: {error}. Check OTELPROF_PROMETHEUS_HOST and OTELPROF_PROMETHEUS_PORT")
            return
        self._try_at = now + _RETRY_SECONDS
        if now >= self._complain_at:
            _notices.report(
                f"{start}: the port is in use. The program goes on, and takes the port if it comes free; "
                "to choose another, set OTELPROF_PROMETHEUS_PORT (0 picks a free one)"
            )

    def _address(self, port: int) -> str:
        return f"[{self._host}]:{port}" if ":" in self._host else f"{self._host}:{port}"
