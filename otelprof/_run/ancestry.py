"""What started this process: a parent that keeps a pool of workers, or multiprocessing."""

import os
import sys
from pathlib import Path

_FORKED_WITHOUT_EXEC = 0x40


def find_supervisor() -> str | None:
    """The process whose worker this one is, if any. Workers of one supervisor continue each other's run."""
    processes = sys.modules.get("multiprocessing.process")
    if processes and (parent := processes.parent_process()):
        return identify(parent.pid)
    try:
        is_fork = int(_status_of(os.getpid())[6]) & _FORKED_WITHOUT_EXEC
        if is_fork and Path("/proc/self/exe").readlink() == Path(f"/proc/{os.getppid()}/exe").readlink():
            return identify(os.getppid())
    except OSError:
        pass
    return None


def identify(pid: int) -> str | None:
    """A pid and its start time, which no later process shares. None if it is gone."""
    try:
        status = _status_of(pid)
    except OSError:
        return None
    return None if status[0] == "Z" else f"{pid}:{status[19]}"


def is_alive(identity: str | None) -> bool:
    """Returns whether the process that `identify` named is still running."""
    return identity is not None and identify(int(identity.partition(":")[0])) == identity


def is_stopped(pid: int) -> bool:
    """Whether a signal or a debugger has stopped it."""
    try:
        return _status_of(pid)[0] in ("T", "t")
    except OSError:
        return False


def is_reimporting_main() -> bool:
    """Whether multiprocessing is running the parent's script again, in a child that it spawned."""
    processes = sys.modules.get("multiprocessing.process")
    return bool(processes and getattr(processes.current_process(), "_inheriting", False))


def _status_of(pid: int) -> list[str]:
    return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].decode().split()
