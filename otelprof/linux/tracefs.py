"""Private tracefs instances, which are removed however their process ends."""

import contextlib
import errno
import os
import re
import secrets
import subprocess
from pathlib import Path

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
        name = f"otelprof-{os.getpid()}-{secrets.token_hex(4)}"
        mounted = os.path.ismount(MOUNT_POINT)
        keepers_end, lifeline = os.pipe()
        self._descriptors = [lifeline]
        try:
            keeper = _start_keeper(keepers_end, MOUNT_POINT / "instances" / name, mounted)
            root = MOUNT_POINT if mounted else f"/proc/{keeper}/root{MOUNT_POINT}"
            # Through a descriptor of our own, the path outlasts the keeper.
            self.instances = Path(f"/proc/{os.getpid()}/fd/{self.hold(Path(root, 'instances'))}")
            self.instance = self.instances / name
        except BaseException as error:
            self.abandon()
            if isinstance(error, OSError):
                raise explain(error) from None
            raise
        finally:
            os.close(keepers_end)

    def hold(self, path: Path, flags: int = os.O_RDONLY) -> int:
        """Opens a file for as long as the instance lasts."""
        self._descriptors.append(os.open(path, flags))
        return self._descriptors[-1]

    def remove_stale(self) -> list[str]:
        removed = []
        for path in self.instances.iterdir():
            if (found := _INSTANCE_NAME.fullmatch(path.name)) and not Path("/proc", found[1]).exists():
                with contextlib.suppress(OSError):  # its keeper was quicker, or someone is reading it
                    path.rmdir()
                    removed.append(path.name)
        return removed

    def close(self) -> None:
        while len(self._descriptors) > 2:  # the kernel does not remove an instance that has open files
            os.close(self._descriptors.pop())
        with contextlib.suppress(OSError):  # it was never made, or is busy and left to the keeper
            self.instance.rmdir()
        self.abandon()

    def abandon(self) -> None:
        """Lets go without removing anything, as a forked child must."""
        while self._descriptors:
            os.close(self._descriptors.pop())


def explain(error: OSError) -> FtraceError:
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
