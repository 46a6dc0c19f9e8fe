"""`otelprof top`, and `report` on a file that is still being written."""

import fcntl
import os
import pty
import re
import select
import signal
import struct
import subprocess
import sys
import termios
import time
from contextlib import contextmanager
from pathlib import Path

import pytest
from rich.cells import cell_len

from otelprof.cli._top.screen import draw
from otelprof.cli._top.snapshots import Activity, OpenRegion, Process, Sampler, Snapshot
from otelprof.offline import load
from tests.native.support import compile_to
from tests.support import tools
from tests.support.programs import run_cli, until, write_program
from tests.support.receivers import Reply, receiver
from tests.support.top import open_names, top

NASTY = "[bold red]x[/] \x1b[2J\n日本"
AS_SHOWN = r"[bold red]x[/] \x1b[2J\n日本"
WAITING = f"""
    import sys
    from otelprof import *
    with TracingSession("run.otlp", enabled=True) as session, ProfilingRegion("main"):
        for step in range(3):
            with ProfilingRegion("step"):
                trace_counter("residual", 0.5**step)
        trace_counter("diverged", float("nan"))
        with ProfilingRegion({NASTY!r}):
            session.flush()
            print("ready", flush=True)
            sys.stdin.read()
"""


def by_name(source):
    return {activity["name"]: activity for activity in source["regions"]}


def new_sampler():
    return Sampler(os.environ["OTELPROF_SPOOL_DIR"], (), ())


def test_a_job_that_hangs_with_the_gil_shows_where_and_for_how_long(tmp_path, start):
    began = time.monotonic()
    job = start("""
        import ctypes, threading
        from opentelemetry import trace
        from otelprof import *
        libc = ctypes.PyDLL(None)
        def fetch():
            with trace.get_tracer("client").start_as_current_span("GET /slow"):
                is_fetching.set()
                threading.Event().wait()
        with TracingSession("run.otlp", enabled=True), ProfilingRegion("main"):
            is_fetching = threading.Event()
            threading.Thread(target=fetch).start()
            is_fetching.wait()
            with ProfilingRegion("stuck"):
                libc.write(1, b"ready\\n", 6)
                libc.sleep(600)
    """)
    [process] = top(tmp_path)["processes"]
    main, fetch, stuck = process["open"]
    assert (process["pid"], process["rank"], open_names(process)) == (job.pid, None, ["main", "GET /slow", "stuck"])
    assert (stuck["thread"], stuck["thread_name"], stuck["parent"], main["parent"]) == (job.pid, "MainThread", 0, None)
    assert fetch["scope"] == "client" and Path(f"/proc/{job.pid}/task/{fetch['thread']}").exists()
    assert fetch["thread"] != job.pid
    assert 0.3 < stuck["age_s"] < main["age_s"] < time.monotonic() - began
    assert by_name(process)["stuck"]["busy"] == pytest.approx(1)


def test_other_libraries_spans_have_totals_with_span_metrics(tmp_path, start):
    start("""
        import sys
        from opentelemetry import trace
        from otelprof import *
        tracer = trace.get_tracer("web")
        with TracingSession("run.otlp", enabled=True, span_metrics=True, labels=["code"]):
            for code in (200, 200, 500):
                with tracer.start_as_current_span("GET /books", attributes={"code": code}) as span:
                    span.set_status(trace.StatusCode.ERROR if code == 500 else trace.StatusCode.OK)
            with tracer.start_as_current_span("GET /slow"):
                print("ready", flush=True)
                sys.stdin.read()
    """)
    [run] = top(tmp_path)["runs"]
    slow, books = run["regions"]
    assert (books["name"], books["calls"], books["errors"]) == ("GET /books", 3, 1)
    assert (slow["name"], slow["calls"], slow["busy"]) == ("GET /slow", 0, pytest.approx(1))


def test_regions_that_sampling_leaves_out_are_shown_too(tmp_path, start):
    start(WAITING, env={"OTEL_TRACES_SAMPLER": "always_off"})
    [process] = top(tmp_path)["processes"]
    assert [(each["name"], each["parent"]) for each in process["open"]] == [("main", None), (NASTY, 0)]


def test_totals_rates_counters_and_losses_include_what_ended_processes_did(tmp_path, start):
    source = """
        import os, sys, time
        from otelprof import *
        with TracingSession(enabled=True, buffer_size_mb=1):
            if not os.fork():
                for _ in range(7):
                    with ProfilingRegion("in the child"):
                        pass
                sys.exit()
            os.wait()
            trace_counter("queue", 12)
            print("ready", flush=True)
            while True:
                with ProfilingRegion("poll"):
                    time.sleep(0.01)
    """
    with receiver(otherwise=lambda _, body: Reply(400 if b"in the child" in body else 200)) as collector:
        start(source, env=collector.env)
        until(lambda: top(tmp_path)["runs"][0]["lost"])
        reading = top(tmp_path, "--interval", "1")
        assert "7 spans lost (rejected, otlp sink)" in run_cli(tmp_path, "top", "--once", "--interval", "0.2").stdout
    [process], [run] = reading["processes"], reading["runs"]
    assert (process["counters"], process["buffer_size_bytes"], process["lost"]) == ({"queue": 12}, 2**20, {})
    assert list(by_name(process)) == ["poll"]
    assert by_name(process)["poll"]["calls_per_s"] > 0
    assert (run["output"], run["pids"], run["lost"]) == (None, [process["pid"]], {"otlp": {"rejected": 7}})
    assert (by_name(run)["in the child"]["calls"], by_name(run)["in the child"]["busy"]) == (7, 0)


def test_it_takes_no_lock_and_writes_nothing_and_shows_a_stopped_process(tmp_path, start, spool_root):
    shim = write_program(tmp_path, "#include <stdlib.h>\nvoid flock(void) { abort(); }\n", "no_locks.c")
    job = start(WAITING)
    job.send_signal(signal.SIGSTOP)
    os.waitpid(job.pid, os.WUNTRACED)

    def files():
        return {path: (path.stat().st_ctime_ns, path.is_file() and path.read_bytes()) for path in spool_root.rglob("*")}

    before = files()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LD_PRELOAD", str(compile_to(tmp_path / "no_locks.so", "-shared", "-fPIC", shim)))
        [process] = top(tmp_path)["processes"]
    assert (open_names(process), process["stopped"]) == (["main", NASTY], True)
    assert process["counters"] == {"residual": 0.25, "diverged": None}
    assert files() == before


def test_a_killed_process_goes_and_none_of_its_memory_is_kept(tmp_path, start, spool_root):
    job, sampler = start(WAITING), new_sampler()
    assert [process.pid for process in sampler.take().processes] == [job.pid]
    held = Path("/proc/self/maps").read_text(), *map(os.path.realpath, Path("/proc/self/fd").iterdir())
    assert str(spool_root) not in "".join(held)
    job.kill()  # and it stays a zombie
    until(lambda: not sampler.take().processes)
    assert top(tmp_path)["processes"] == []
    assert "No process of yours" in run_cli(tmp_path, "top", "--once", "--interval", "0.2").stdout
    report = run_cli(tmp_path, "report", "run.otlp").stdout
    assert "its program died" in report and "being written" not in report


def test_a_process_that_proc_does_not_show_is_known_by_its_heartbeat(tmp_path, start, spool_root):
    start(WAITING)
    [spool] = spool_root.glob("*/*.spool")
    spool.rename(spool.with_name("99999999-0.spool"))  # as if it had another namespace's pid
    sampler = new_sampler()
    assert [process.pid for process in until(lambda: sampler.take().processes)] == [99999999]


def test_rubbish_in_the_folder_is_passed_over_and_a_live_spool_that_is_too_new_is_named(tmp_path, start, spool_root):
    start(WAITING)
    [spool] = spool_root.glob("*/*.spool")
    (spool_root / "note").write_text("no run")
    spool.with_name("1-0.spool").write_bytes(spool.read_bytes()[:5000])
    spool.with_name("archive.json").write_text("{")
    reading = top(tmp_path)
    assert (len(reading["processes"]), reading["warnings"]) == (1, [])
    with spool.open("r+b") as file:
        os.pwrite(file.fileno(), struct.pack("I", 99), 8)
    assert "upgrade otelprof" in top(tmp_path)["warnings"][0]


def test_ranks_under_mpirun_show_which_one_the_others_wait_for(tmp_path):
    source = """
        import os, time
        from mpi4py import MPI
        from otelprof import *
        with TracingSession("run.otlp", enabled=True), ProfilingRegion("solve"):
            with ProfilingRegion("read" if MPI.COMM_WORLD.rank == 1 else "barrier"):
                open(f"{MPI.COMM_WORLD.rank}.ready", "w").close()
                while not os.path.exists("go"):
                    time.sleep(0.05)
                MPI.COMM_WORLD.Barrier()
    """
    command = [*tools.mpirun(3), sys.executable, write_program(tmp_path, source)]
    with subprocess.Popen(command, cwd=tmp_path) as job:
        try:
            until(lambda: len(list(tmp_path.glob("*.ready"))) == 3, 120)
            places = {process["rank"]: open_names(process) for process in top(tmp_path)["processes"]}
            assert places == {0: ["solve", "barrier"], 1: ["solve", "read"], 2: ["solve", "barrier"]}
            assert [process["rank"] for process in top(tmp_path, "--rank", 1)["processes"]] == [1]
        finally:
            (tmp_path / "go").touch()
    assert job.returncode == 0


@contextmanager
def top_in_a_terminal():
    keyboard, device = pty.openpty()
    fcntl.ioctl(device, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
    command, env = [sys.executable, "-m", "otelprof", "top"], {**os.environ, "TERM": "xterm"}
    with subprocess.Popen(command, env=env, stdin=device, stdout=device, stderr=device) as watcher:
        shown = bytearray()

        def screen():
            while select.select([keyboard], [], [], 0)[0]:
                shown.extend(os.read(keyboard, 1 << 16))
            return shown.decode(errors="replace")

        try:
            yield watcher, keyboard, screen
        finally:
            watcher.kill()
            os.close(keyboard)
            os.close(device)


@pytest.mark.parametrize("ending", ["q", signal.SIGINT, signal.SIGTERM])
def test_in_a_terminal_names_stay_text_and_the_terminal_is_given_back(start, ending):
    job = start(WAITING)
    with top_in_a_terminal() as (watcher, keyboard, screen):
        until(lambda: "residual" in screen())
        assert not termios.tcgetattr(keyboard)[3] & termios.ECHO
        os.write(keyboard, b"q") if ending == "q" else watcher.send_signal(ending)
        until(lambda: screen() and watcher.poll() is not None)
        assert watcher.returncode == 0 and termios.tcgetattr(keyboard)[3] & termios.ECHO
        assert AS_SHOWN in screen() and "\x1b[2J" not in screen()
        assert screen().count("\x1b[?1049h") == screen().count("\x1b[?1049l") == 1
    assert job.communicate() == ("", "")


def rank_in(rank, *names, threads=1):
    regions = [
        OpenRegion(name, thread, None, 200.0 - depth, thread * len(names) + depth - 1 if depth else None, "otelprof")
        for thread in range(threads)
        for depth, name in enumerate(names)
    ]
    activities = [Activity(f"region {number}", 10, 1.0, 0, 5.0, 0.1) for number in range(30)]
    counters = {f"counter {number}": rank for number in range(30)}
    return Process(1000 + rank, rank, "solver", False, regions, activities, counters, 0, 1 << 20, {})


def drawn(processes, width=80, height=24):
    lines = [line.plain for line in draw(Snapshot(0, processes), width, height)]
    assert width is None or (len(lines) <= height and max(map(cell_len, lines)) <= width)
    return re.sub(" +", " ", "\n".join(lines))


def test_64_processes_fit_80_columns_with_the_odd_one_out_in_sight():
    ranks = [rank_in(rank, "main", "read" if rank == 17 else "allreduce") for rank in range(64)]
    screen = drawn(ranks)
    assert "0-16,18-63 63 procs 3m 19s main (3m 20s) > allreduce\n17 1017 3m 19s main (3m 20s) > read\n" in screen
    assert "region 0 640% 320 640 100 ms" in screen and "counter 0 0 63" in screen
    assert drawn(ranks, None, None).count("> allreduce") == 63


@pytest.mark.parametrize(("width", "height"), [(80, 24), (200, 100), (40, 10), (5, 2)])
def test_what_does_not_fit_is_cut_and_counted(width, height):
    ranks = [rank_in(rank, *["日本語" * 9] * 40, f"innermost {rank}", threads=2) for rank in range(64)]
    screen = drawn(ranks, width, height)
    if width >= 80:
        assert re.search(r"\n0 1000 2 threads 2m 40s \.\.\. > (.* > )?innermost 0\n", screen)
        hidden = re.search(r"and (\d+) more; --once lists them all\n", screen)
        assert screen.count("innermost") + (int(hidden[1]) if hidden else 0) == 64


def test_a_bad_interval_is_refused(tmp_path):
    assert "give 0.2 to 3600 seconds" in run_cli(tmp_path, "top", "--interval", "nan", status=2).stderr


def test_report_on_a_live_file_says_so_and_has_the_open_regions_in_its_tree(tmp_path, start):
    job = start(WAITING)
    report = run_cli(tmp_path, "report", "run.otlp").stdout
    assert f"run.otlp is still being written; open now, and counted up to now: main, {AS_SHOWN}." in report
    assert re.search(r"^main +1 ", report, re.MULTILINE) and re.search(r"^  step +3 ", report, re.MULTILINE)
    assert "orphan" not in report
    assert (len(load(tmp_path / "run.otlp")), len(load(tmp_path / "run.otlp", open_regions=True))) == (3, 5)
    job.communicate()
    assert "being written" not in run_cli(tmp_path, "report", "run.otlp").stdout
