"""An adapter for `requests` whose connections run on our own sockets.

Those are checked before each use, are closed in a forked child, and work on a real thread whatever has been patched.
"""

import ssl
from functools import cache
from typing import Any

from requests.adapters import HTTPAdapter
from urllib3.connection import HTTPConnection, HTTPSConnection
from urllib3.util.ssltransport import SSLTransport

from otelprof._guest.descriptors import Descriptor
from otelprof._guest.sockets import Socket


class Adapter(HTTPAdapter):
    def cert_verify(self, conn: Any, url: str, verify: Any, cert: Any) -> None:
        """The one hook that is given the pool, whether that is direct or behind a proxy."""
        super().cert_verify(conn, url, verify, cert)  # type: ignore[no-untyped-call]
        conn.ConnectionCls = _on_our_sockets(type(conn).ConnectionCls)


@cache
def _on_our_sockets(theirs: type) -> type:
    return type(
        theirs.__name__, (_SecureConnection if issubclass(theirs, HTTPSConnection) else _Connection, theirs), {}
    )


class _Connection(HTTPConnection):
    _socket: Socket  # under `sock`, which may be one or two layers of TLS

    def _new_conn(self) -> Any:
        timeout = self.timeout if isinstance(self.timeout, int | float) else None
        if hasattr(self, "_socks_options"):  # PySocks makes the connection, and we keep it
            self._socket = Socket(Descriptor(super()._new_conn().detach()), timeout)
        else:
            self._socket = Socket.connect(self._dns_host.strip("[]"), self.port, timeout)
        return self._socket

    @property
    def is_connected(self) -> bool:
        return self.sock is not None and self._socket.is_idle()


class _SecureConnection(_Connection):
    """TLS in memory. An SSLSocket would take the number over, and use it unchecked."""

    def connect(self: Any) -> None:
        self.sock = self._new_conn()
        if self._tunnel_host:
            if self.proxy.scheme == "https":
                self.sock = _Tls(self.sock, self._make_context(), self.host)
            self._tunnel()
        context = self._make_context()
        if self.cert_file:
            context.load_cert_chain(self.cert_file, self.key_file, password="")  # never a prompt on the terminal
        self.sock = _Tls(self.sock, context, (self._tunnel_host or self.host).strip("[]").rstrip("."))
        self.is_verified = context.check_hostname

    def _make_context(self: Any) -> ssl.SSLContext:
        """urllib3's would be of the class that it imported, whose setters recurse once gevent has patched `ssl`."""
        context = ssl.create_default_context(cafile=self.ca_certs, capath=self.ca_cert_dir)
        context.set_alpn_protocols(["http/1.1"])
        context.hostname_checks_common_name, context.post_handshake_auth = False, True
        if self.cert_reqs == "CERT_NONE":  # requests asks for this between an http:// URL and an https:// proxy
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        return context


class _Tls(SSLTransport):
    """An SSLTransport that can lie under another, which counts its open files here."""

    @property
    def _io_refs(self: Any) -> Any:
        return self.socket._io_refs

    @_io_refs.setter
    def _io_refs(self: Any, count: int) -> None:
        self.socket._io_refs = count
