"""Private tracefs instances, which are removed however their process ends."""

import contextlib
import errno
import os
import re
import secrets
import subprocess
from collections.abc import Collection
from pathlib import Path

from otelprof._guest.descriptors import Descriptor
from otelprof.linux.errors import FtraceError, why_not_linux

MOUNT_POINT = Path("/sys/kernel/tracing")

_INSTANCE_NAME = re.compile(r"otelprof-(\d+)-[0-9a-f]{8}")
_FIRST_PID_NAMESPACE = 0xEFFFFFFC
_NEEDS_ROOT = 'Run as root (in a container: --privileged --pid=host), or use kernel="switches", which needs neither'

# The keeper holds the private mount, if there is one, and removes the instance once its input ends: that is, once the
# owner has closed, died or replaced itself. It is nobody's child, so that the application's os.wait() never sees it.
_KEEPER = """
trap '' HUP INT QUIT TERM
[ "$3" = mounted ] || mount -t tracefs tracefs "$1" || exit
exec 3<&0
{
    read -r _ <&3
    echo 0 > "$2/tracing_on"
    tries=0
    while [ -d "$2" ] && ! rmdir "$2" && [ $((tries += 1)) -lt 600 ]; do sleep 1; done
} > /dev/null 2>&1 &
echo $!
"""


class Tracefs:
    """Access to tracefs, and a name for one instance. Where tracefs is not mounted, only the keeper's mounts change."""

    def __init__(self) -> None:
        _check_system()
        self.name = f"otelprof-{os.getpid()}-{secrets.token_hex(4)}"
        self._held: list[Descriptor] = []
        mounted = os.path.ismount(MOUNT_POINT)
        keepers_end, lifeline = os.pipe()
        try:
            self._held.append(Descriptor(lifeline))
            keeper = _start_keeper(keepers_end, MOUNT_POINT / "instances" / self.name, mounted)
            root = MOUNT_POINT if mounted else f"/proc/{keeper}/root{MOUNT_POINT}"
            self._instances = self.hold(Path(root, "instances"))
        except BaseException as error:
            self.abandon()
            if isinstance(error, OSError):
                raise explain(error) from None
            raise
        finally:
            os.close(keepers_end)

    @property
    def instance(self) -> Path:
        """The instance's folder, for use at once. The path leads through our descriptor, and so outlasts the keeper."""
        return Path(f"/proc/{os.getpid()}/fd/{self._instances.fileno()}", self.name)

    def hold(self, path: Path, flags: int = os.O_RDONLY) -> Descriptor:
        """Opens a file for as long as the instance lasts."""
        self._held.append(Descriptor.open(path, flags))
        return self._held[-1]

    def check(self) -> None:
        """Raises FtraceError if the program has closed any of the descriptors."""
        if not all(descriptor.is_open for descriptor in self._held):
            raise FtraceError("the program closed ftrace's descriptors. Close descriptors before the session starts")

    def remove_stale(self, among: Collection[str] | None) -> list[str]:
        """Removes the instances whose process has ended, of those named or (None) of all, and names them."""
        removed = []
        for name in self._instances.names() if among is None else among:
            if (found := _INSTANCE_NAME.fullmatch(name)) and not Path("/proc", found[1]).exists():
                with contextlib.suppress(OSError):  # its keeper was quicker, or someone is reading it
                    os.rmdir(name, dir_fd=self._instances.fileno())
                    removed.append(name)
        return removed

    def close(self) -> None:
        """Removes the instance, and closes the descriptors."""
        while len(self._held) > 2:  # the kernel does not remove an instance that has open files
            self._held.pop().close()
        with contextlib.suppress(OSError):  # it was never made, or is left to the keeper
            self.instance.rmdir()
        self.abandon()

    def abandon(self) -> None:
        """Closes the descriptors, and so leaves the instance to the keeper."""
        while self._held:
            self._held.pop().close()


def explain(error: OSError) -> FtraceError:
    """Returns the error to raise for a failure in tracefs, with its remedy."""
    if error.errno in (errno.EACCES, errno.EPERM, errno.EROFS):
        return FtraceError(f"this user may not use tracefs ({error.strerror}). {_NEEDS_ROOT}")
    what = Path(error.filename).name if error.filename else "tracefs"
    return FtraceError(f'{what}: {error.strerror}. Use kernel="switches", which does not need ftrace')


def _check_system() -> None:
    if cause := why_not_linux():
        raise FtraceError(cause)
    namespace = Path("/proc/self/ns/pid")
    if namespace.exists() and namespace.stat().st_ino != _FIRST_PID_NAMESPACE:
        # ftrace takes the host's pids, so ours would name other people's processes.
        raise FtraceError(f"this process is in a pid namespace, whose ids ftrace does not know. {_NEEDS_ROOT}")


def _start_keeper(lifeline: int, instance: Path, mounted: bool) -> int:
    command = ["sh", "-c", _KEEPER, "otelprof-keeper", str(MOUNT_POINT), str(instance)]
    started = subprocess.run(
        [*command, "mounted"] if mounted else ["unshare", "-m", *command],
        stdin=lifeline,
        capture_output=True,
        text=True,
        errors="replace",
        cwd="/",
        env={"PATH": f"{os.defpath}:{os.environ.get('PATH', os.defpath)}"},
        start_new_session=True,
    )
    if not started.stdout.strip().isdigit():
        reason = started.stderr.strip().partition("\n")[0]
        raise FtraceError(f"tracefs is not mounted, and mounting it failed ({reason}). {_NEEDS_ROOT}")
    return int(started.stdout)
