"""Records numbered regions while it forks, signals and stops workers and closes descriptors, all at random.

    python stress.py SEED TROUBLE...

The seed fixes each process's choices, though not how the processes interleave. It leaves `run.otlp`; `progress`, with a
byte for each number; and files named `own-*` that hold their names. It fails if a descriptor of its own was touched.
"""

import atexit
import ctypes
import itertools
import mmap
import os
import random
import signal
import sys
import time
import warnings
from pathlib import Path

from otelprof import ProfilingRegion, TracingSession

TROUBLES = ("signals", "stops", "closed_descriptors", "forks_without_hooks")
BEGUN, ENDED = 1, 2
SUPERVISOR_STEPS, WORKER_STEPS, MOST_IN_A_STEP, MOST_WORKERS = 120, 30, 100, 4
NUMBERS_EACH = SUPERVISOR_STEPS * MOST_IN_A_STEP


class Process:
    """The steps that any process takes. A worker begins with a copy of the supervisor's."""

    def __init__(self, seed, troubles):
        self.seed, self.troubles = seed, troubles
        self.progress = mmap.mmap(-1, (SUPERVISOR_STEPS + 1) * NUMBERS_EACH)  # shared, and needs no descriptor
        self.files = {}
        self.become(0)

    def become(self, index):
        self.random = random.Random(f"{self.seed}/{index}")
        self.numbers = itertools.count(index * NUMBERS_EACH)
        self.file_names = (f"own-{index}-{count}" for count in itertools.count())

    def step(self):
        if "closed_descriptors" in self.troubles and self.random.random() < 0.08:
            self.reuse_descriptors()
        for number in itertools.islice(self.numbers, self.random.randrange(MOST_IN_A_STEP)):
            self.progress[number] = BEGUN
            with ProfilingRegion("work", attributes={"number": number}):
                pass
            self.progress[number] = ENDED
        time.sleep(self.random.choice([0, 0.001, 0.03]))
        self.check_files()

    def reuse_descriptors(self):
        self.files = {}
        os.closerange(3, 1024)
        for name in itertools.islice(self.file_names, 16):
            fd = os.open(name, os.O_RDWR | os.O_CREAT)
            os.write(fd, name.encode())
            self.files[fd] = name

    def check_files(self):
        for fd, name in self.files.items():
            assert os.pread(fd, 100, 0) == name.encode(), f"{name} was written to, or closed"
            assert os.lseek(fd, 0, os.SEEK_CUR) == len(name), f"{name} was moved in"
            assert "lock:" not in Path(f"/proc/self/fdinfo/{fd}").read_text(), f"{name} was locked"


class Supervisor:
    """Starts workers and troubles them."""

    def __init__(self, process):
        self.process, self.random, self.troubles = process, process.random, process.troubles
        self.endings = {}  # the exit statuses that each live worker may have

    def step(self, index):
        self.reap(os.WNOHANG)
        if self.random.random() < 0.3 and len(self.endings) < MOST_WORKERS:
            self.start_worker(index)
        if self.endings:
            pid = self.random.choice(list(self.endings))
            if "signals" in self.troubles and self.random.random() < 0.2:
                ending = self.random.choice([signal.SIGTERM, signal.SIGINT, signal.SIGKILL])
                self.endings[pid].add(-ending)
                os.kill(pid, ending)
            if "stops" in self.troubles:
                os.kill(pid, self.random.choice([signal.SIGSTOP, signal.SIGCONT, signal.SIGCONT]))
        self.process.step()

    def start_worker(self, index):
        skips_hooks = "forks_without_hooks" in self.troubles and self.random.random() < 0.5
        fork = ctypes.PyDLL(None).fork if skips_hooks else os.fork  # PyDLL keeps the GIL, as a C extension would
        if pid := fork():
            self.endings[pid] = {0}
            return
        self.process.become(index)
        for _ in range(self.process.random.randrange(WORKER_STEPS)):
            self.process.step()
        self.process.random.choice([sys.exit, os._exit])(0)

    def reap(self, options):
        for pid in list(self.endings):
            ended, status = os.waitpid(pid, options)
            if ended:
                code = os.waitstatus_to_exitcode(status)
                assert code in self.endings.pop(pid), f"a worker ended with {code}"

    def finish(self):
        for pid in self.endings:
            os.kill(pid, signal.SIGCONT)
        self.reap(0)


def main(seed, *troubles):
    warnings.filterwarnings("ignore", ".* was never entered")  # Ctrl-C can come between making a region and `with`
    process = Process(seed, troubles)
    atexit.register(process.check_files)  # before the session's, so that it runs after
    supervisor = Supervisor(process)
    with TracingSession("run.otlp", enabled=True, buffer_size_mb=process.random.choice([0.05, 20])):
        for index in range(1, SUPERVISOR_STEPS + 1):
            supervisor.step(index)
        supervisor.finish()
    Path("progress").write_bytes(process.progress)


if __name__ == "__main__":
    main(*sys.argv[1:])
