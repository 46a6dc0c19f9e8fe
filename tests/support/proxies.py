"""Proxies on loopback, each of which leads only to one port of the test's."""

import select
import socket
import ssl
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from socketserver import BaseRequestHandler, ThreadingTCPServer


@contextmanager
def tunnel(port, tls=None):
    """A server that answers CONNECT, with its `url` and the `targets` that it was asked for."""

    class Handler(BaseHTTPRequestHandler):
        def do_CONNECT(self):
            server.targets.append(self.path)
            self.send_response(200)
            self.end_headers()
            with socket.create_connection(("127.0.0.1", port)) as onward, suppress(OSError):
                _join(self.connection, onward)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if tls:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(tls.certificate, tls.key)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        server.url, server.targets = f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}", []
        with _serving(server):
            yield server


def _call(function, *arguments):
    return function(*arguments)


@contextmanager
def relay(port, listening=_call, connecting=_call):
    """Gives a port that leads to `port`. Each end's sockets are made through its argument, as in another network."""

    class Handler(BaseRequestHandler):
        def handle(self):
            with suppress(OSError), connecting(socket.create_connection, ("127.0.0.1", port)) as onward:
                _join(self.request, onward)

    with listening(ThreadingTCPServer, ("127.0.0.1", 0), Handler) as server, _serving(server):
        yield server.server_address[1]


@contextmanager
def _serving(server):
    server.daemon_threads = True
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    try:
        yield
    finally:
        server.shutdown()


def _join(one, another):
    other = {one: another, another: one}
    while data := (ready := select.select(other, [], [])[0][0]).recv(1 << 16):
        other[ready].sendall(data)
