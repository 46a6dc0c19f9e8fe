"""A run's folder: the plan, a spool for each process, the archive, and the locks that say who is alive.

Everything is reached through the folder's descriptor, because a later run with the same key renames the folder.
"""

import os
import shutil
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from otelprof import _notices
from otelprof._run.archive import Archive, totals_of
from otelprof._run.locks import FileLock
from otelprof._run.plan import Plan
from otelprof._run.totals import MAX_NAMES, Totals
from otelprof._spool.spool import DamagedSpool, NewerSpool, Spool

PLAN, ARCHIVE, LEDGER, SPOOL_SUFFIX = "plan.json", "archive.json", "ledger", ".spool"
SESSIONS, LEADER, CONVERSION = "sessions.lock", "leader.lock", "conversion.lock"

_LOCK_SECONDS = 20


class Run:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._fd = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        self._thread_lock = threading.RLock()  # a signal handler may come in while its own thread holds it
        self._depth = 0
        self._last_archive = b""
        self._is_archive_stale = False

    def __enter__(self) -> "Run":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        fd, self._fd = self._fd, -1
        if fd >= 0:
            os.close(fd)

    @contextmanager
    def locked(self, wait: float = _LOCK_SECONDS) -> Iterator[None]:
        """Guards joining, leaving, the archive, and probing a lock, since a probe holds that lock for a moment."""
        if not self._thread_lock.acquire(timeout=wait):
            raise TimeoutError(f"another thread has held the lock on {self.path} for {wait} s")
        try:
            with self.lock(".") as lock:
                if not self._depth and not lock.take(wait=wait):
                    raise TimeoutError(f"another process has held the lock on {self.path} for {wait} s; is it stopped?")
                self._depth += 1
                try:
                    yield
                finally:
                    self._depth -= 1
        finally:
            self._thread_lock.release()

    def lock(self, name: str) -> FileLock:
        return FileLock(name, dir_fd=self._fd, create=name in (SESSIONS, LEADER, CONVERSION))

    def is_held(self, name: str) -> bool:
        with suppress(FileNotFoundError), self.lock(name) as lock:
            return not lock.take()
        return False

    def is_at(self, path: Path) -> bool:
        with suppress(FileNotFoundError):
            return os.path.samestat(os.fstat(self._fd), path.lstat())
        return False

    def open(self, name: str, flags: int = os.O_RDWR) -> int:
        return os.open(name, flags, 0o600, dir_fd=self._fd)

    def read(self, name: str) -> bytes | None:
        with suppress(FileNotFoundError), open(name, "rb", opener=self.open) as file:
            return file.read()
        return None

    def write(self, name: str, content: bytes) -> None:
        with open(f"{name}.new", "wb", opener=self.open) as file:
            file.write(content)
        self.rename(f"{name}.new", name)

    def rename(self, name: str, new_name: str) -> None:
        os.replace(name, new_name, src_dir_fd=self._fd, dst_dir_fd=self._fd)

    def unlink(self, name: str) -> None:
        with suppress(FileNotFoundError):
            os.unlink(name, dir_fd=self._fd)

    def files(self) -> list[str]:
        with suppress(FileNotFoundError), self.lock(".") as listing:  # our own descriptor's position is shared by forks
            return sorted(os.listdir(listing.fd))  # noqa: PTH208
        return []

    def spools(self) -> list[str]:
        return [name for name in self.files() if name.endswith(SPOOL_SUFFIX)]

    def live_spools(self) -> list[str]:
        return list(filter(self.is_held, self.spools()))

    def read_spool(self, name: str) -> Spool | None:
        with suppress(FileNotFoundError, DamagedSpool, NewerSpool):
            return Spool.open(self.open(name))
        return None

    def read_plan(self) -> Plan | None:
        """Raises ValueError if it is damaged."""
        return None if (text := self.read(PLAN)) is None else Plan.from_json(text)

    def write_plan(self, plan: Plan) -> None:
        self.write(PLAN, plan.to_json().encode())

    def read_archive(self) -> Archive:
        text = None if self._is_archive_stale else self.read(ARCHIVE)
        for attempt in filter(lambda stored: stored is not None, (text, self._last_archive or None)):
            try:
                archive = Archive.from_json(attempt or b"")
            except ValueError:
                _notices.report(f"{self.path / ARCHIVE} is damaged, so totals may lack processes that have ended")
                continue
            self._last_archive = attempt or b""
            return archive
        return Archive()

    def write_archive(self, archive: Archive) -> None:
        present = set(self.spools())
        archive.folded = [name for name in archive.folded if name in present]
        self._last_archive = archive.to_json()
        try:
            self.write(ARCHIVE, self._last_archive)
            self._is_archive_stale = False
        except OSError:  # the folder is full or gone: this process, at least, keeps the sums
            self._is_archive_stale = True

    def totals(self, *, with_metrics: bool = True) -> Totals:
        """Under the lock, each process is in the archive or in a spool, never both or neither."""
        with self.locked():
            archive = self.read_archive()
            names = [name for name in self.spools() if name not in archive.folded]
            for spool in filter(None, map(self.read_spool, names)):
                archive.totals.add(totals_of(spool, with_metrics=with_metrics))
        archive.totals.keep_at_most(MAX_NAMES)
        return archive.totals

    def set_aside(self, suffix: str) -> None:
        self.path = self.path.rename(self.path.with_name(f"{self.path.name}.{suffix}"))

    def remove(self) -> None:
        self.unlink(PLAN)
        for path in filter(self.is_at, [self.path, *self.path.parent.glob(f"{self.path.name}.*")]):
            shutil.rmtree(path, ignore_errors=True)
