"""Hosts made of Linux namespaces. Each has only its own loopback, and the test relays connections to it and from it."""

import ctypes
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from shutil import which

import pytest

from tests.support.proxies import relay

_KINDS = ("--net", "--uts", "--mount")
# It keeps the namespaces until its input is closed.
_HOLDER = """
import fcntl, socket, struct, subprocess, sys
SIOCSIFFLAGS, IFF_UP = 0x8914, 1
fcntl.ioctl(socket.socket(), SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
socket.sethostname(sys.argv[1])
subprocess.run(["mount", "-t", "tmpfs", "tmpfs", "/dev/shm"], check=True)
print("ready", flush=True)
sys.stdin.read()
"""


class Host(ExitStack):
    """The namespaces of the process `pid`. A command line that starts with `prefix` runs there, in `folder`."""

    def __init__(self, pid, folder):
        super().__init__()
        self.prefix = ["nsenter", f"--target={pid}", *_KINDS, f"--wd={folder}"]
        self._inside = self.enter_context(ThreadPoolExecutor(1, initializer=_enter_network, initargs=(pid,)))

    def publish(self, port):
        """Returns a port of the test's that leads to the host's `port`."""
        return self.enter_context(relay(port, connecting=self._call))

    def reach(self, port):
        """Returns a port of the host's that leads to the test's `port`."""
        return self.enter_context(relay(port, listening=self._call))

    def _call(self, function, *arguments):
        """A socket stays in the network where it was made."""
        return self._inside.submit(function, *arguments).result()


@contextmanager
def host(name, folder):
    """A host with its own name, network and shared memory. Skips where the machine permits none, even in CI."""
    if not (which("unshare") and which("nsenter")):
        pytest.skip("a host of namespaces needs Linux's unshare and nsenter")
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(["unshare", *_KINDS, sys.executable, "-c", _HOLDER, name], text=True, **pipes) as holder:
        if not holder.stdout.readline():
            pytest.skip(f"this machine refuses a host of namespaces: {holder.stderr.read().strip()}")
        with Host(holder.pid, folder) as made:
            yield made


def _enter_network(pid):
    with Path(f"/proc/{pid}/ns/net").open("rb") as network:
        assert ctypes.CDLL(None, use_errno=True).setns(network.fileno(), 0) == 0, os.strerror(ctypes.get_errno())
