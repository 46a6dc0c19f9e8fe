"""A process that is stopped while it holds one of the run's locks holds nobody else up. The test stands in for it."""

import fcntl
import json
import os
from contextlib import ExitStack, contextmanager

import pytest

from tests.support.programs import run_cli
from tests.support.traces import assert_each_once, count_names, read_spans

WORKS_ON_REQUEST = """
    import json, os, sys
    from otelprof import ProfilingRegion, TracingSession

    def record(name):
        for _ in range(20_000):
            ProfilingRegion(name).start().end()

    session = TracingSession("run.otlp", enabled=True, buffer_size_mb=0.1)
    print(flush=True)
    input()
    for _ in range(2):
        if not os.fork():
            record("worker")
            sys.exit()
    record("parent")
    os.wait(), os.wait()
    print(json.dumps([session.flush(), session.stats().recorded]), flush=True)
    input()
    session.close()
    print(session.stats().dropped)
"""


@contextmanager
def holding(*paths):
    with ExitStack() as held:
        for path in paths:
            held.callback(os.close, descriptor := os.open(path, os.O_RDONLY))
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield


@pytest.mark.parametrize("locks", ["folder", "ledger", "file", "file ledger folder"])
def test_joining_writing_counting_and_closing_go_on(start, tmp_path, spool_root, locks):
    process = start(WORKS_ON_REQUEST)
    [folder] = spool_root.iterdir()
    paths = {"folder": folder, "ledger": folder / "ledger", "file": tmp_path / "run.otlp"}
    with holding(*map(paths.get, locks.split())):
        print(file=process.stdin, flush=True)
        assert json.loads(process.stdout.readline()) == [True, 60_000]
        dropped, messages = process.communicate("\n", timeout=15)
    assert dropped == "0\n" and messages.count("is it stopped?") == len(messages.splitlines()) == ("folder" in locks)
    for _ in ("as the run left it", "after recovery"):
        spans = read_spans(tmp_path / "run.otlp")
        assert count_names(spans) == {"worker": 40_000, "parent": 20_000}
        assert_each_once(spans)
        run_cli(tmp_path, "recover")
    assert not list(spool_root.iterdir())


def test_a_session_that_cannot_begin_its_run_writes_a_file_of_its_own(start, tmp_path, spool_root):
    dead = start(WORKS_ON_REQUEST)
    dead.kill()
    dead.wait()
    theirs = (tmp_path / "run.otlp").read_bytes()
    with holding(*spool_root.iterdir()):
        process = start(WORKS_ON_REQUEST)
        counts, message = process.communicate("\n\n", timeout=60)
    assert counts == "[true, 60000]\n0\n" and f"run.{process.pid}.otlp" in message
    assert len(read_spans(tmp_path / f"run.{process.pid}.otlp")) == 60_000
    assert (tmp_path / "run.otlp").read_bytes() == theirs


def test_one_writer_that_passes_the_lock_by_does_not_keep_the_others_waiting(start, tmp_path):
    source = """
        import os, time
        from otelprof import ProfilingRegion, TracingSession

        session = TracingSession("run.otlp", enabled=True, buffer_size_mb=0.1)
        print(flush=True)
        input()
        if not os.fork():
            while not os.path.exists("done"):
                ProfilingRegion("steady").start().end()
                TracingSession.flush()
                time.sleep(0.01)
            os._exit(0)
        while not session.stats().exported:
            time.sleep(0.01)
        for _ in range(20_000):
            ProfilingRegion("burst").start().end()
        open("done", "w").close()
        os.wait()
    """
    process = start(source)
    with holding(tmp_path / "run.otlp"):
        try:
            assert process.communicate("\n", timeout=60) == ("", "")
        finally:
            (tmp_path / "done").touch()
    assert count_names(read_spans(tmp_path / "run.otlp"))["burst"] == 20_000


LEAVE_TOGETHER = """
    import os, sys, time
    from otelprof import ProfilingRegion, TracingSession

    session = TracingSession()
    joined, has_joined = os.pipe()
    for _ in range(8):
        if not os.fork():
            ProfilingRegion("early").start().end()
            os.write(has_joined, b".")
            while not os.path.exists("go"):
                time.sleep(0.01)
            ProfilingRegion("late").start().end()
            sys.exit()
    for _ in range(8):
        os.read(joined, 1)
    session.close()
    print(flush=True)
"""


def test_workers_that_all_give_up_on_the_lock_still_deliver(start, tmp_path, destination, spool_root):
    process = start(LEAVE_TOGETHER, env=destination.env)
    with holding(*spool_root.iterdir()):
        (tmp_path / "go").touch()
        assert "is it stopped?" in process.communicate(timeout=60)[1]
    assert count_names(destination.spans()) == {"early": 8, "late": 8}
