"""Loopback ports that the system gives to nobody else, even while their server is starting or down."""

import socket
from contextlib import ExitStack, contextmanager

reservations = ExitStack()  # closed after each test


@contextmanager
def reserved_port():
    """A port that refuses connections until a server takes it by number, with `SO_REUSEADDR` as servers do."""
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]


def free_ports(count):
    """Ports that stay reserved until the test ends."""
    return [reservations.enter_context(reserved_port()) for _ in range(count)]
