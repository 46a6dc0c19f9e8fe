"""python-daemon closes every descriptor. The files that the daemon then opens stay its own.

It forks twice first, unless it is told not to detach, or finds that init has started it.
"""

import sqlite3
from contextlib import closing

import pytest

from tests.hosts.checks import DEADLINE, assert_no_complaints, work_in
from tests.support.programs import write_program

PROGRAM = """
    import os, signal, sqlite3, sys, time
    from daemon import DaemonContext
    from otelprof import ProfilingRegion, TracingSession

    place, mode, deadline = sys.argv[1:]
    if place == "module":
        session = TracingSession()
        with ProfilingRegion("start-up"):
            pass
        session.flush()  # a request that is on its way when this process ends would be sent again

    detach = mode == "detached"
    with DaemonContext(working_directory=".", detach_process=detach, stdout=sys.stdout, stderr=sys.stderr):
        signal.alarm(int(deadline))  # it has left the process group that the test ends
        if place == "daemon":
            session = TracingSession()
        database = sqlite3.connect("own.db")
        database.execute("pragma synchronous = off")
        database.execute("create table done (number)")
        files = [open(f"own-{index}.txt", "w", buffering=1) for index in range(16)]
        for number in range(50):
            with ProfilingRegion("work", attributes={"number": number}), database:
                database.execute("insert into done values (?)", [number])
                for file in files:
                    print(number, file=file)
                time.sleep(0.005)
        session.close()
        for file in files:
            print("closed", file=file)
        print(os.getpid())
"""


@pytest.mark.parametrize(("place", "mode"), [("module", "detached"), ("module", "attached"), ("daemon", "detached")])
def test_a_daemon_keeps_its_files_and_delivers_its_spans(tmp_path, launch, destination, place, mode):
    starter = launch(write_program(tmp_path, PROGRAM), place, mode, DEADLINE, env=destination.env)
    pid, _ = starter.communicate(timeout=2 * DEADLINE)  # the daemon holds the pipe until it ends
    written = "".join(f"{line}\n" for line in [*range(50), "closed"]).encode()
    assert [path.read_bytes() for path in tmp_path.glob("own-*.txt")] == [written] * 16
    with closing(sqlite3.connect(tmp_path / "own.db")) as database:
        assert database.execute("pragma integrity_check").fetchall() == [("ok",)]
        assert database.execute("select number from done").fetchall() == [(number,) for number in range(50)]
    spans = destination.spans()
    assert work_in(spans) == [(number, int(pid)) for number in range(50)]
    assert [span.name for span in spans if span.name != "work"] == (["start-up"] if place == "module" else [])
    assert_no_complaints(tmp_path)
