"""Perf counters, kernel events and the trace marker, in a program that closes or reuses their descriptors."""

import textwrap
from itertools import pairwise

import pytest

from tests.linux.conftest import namespace  # noqa: F401
from tests.linux.support import about, fields_in, needs_perf, regions_in
from tests.linux.support import run as run_program
from tests.support.programs import until

ON = {"OTELPROF_ENABLE": "1"}
each_way = pytest.mark.parametrize("how", ["dup2", "close"])


def run(folder, source, *args, **options):
    prelude = "from tests.guest.reuse import Reused, in_use\n"
    return run_program(folder, prelude + textwrap.dedent(source), *args, env=ON, **options)


@needs_perf
@each_way
def test_a_sessions_counters_are_opened_again_and_switches_go_on(tmp_path, how):
    source = """
        def work(name):
            pages = fresh_pages(100)
            with ProfilingRegion(name):
                touch(pages)
                time.sleep(0.001)

        with TracingSession("run.otlp", events="page_faults,task_clock", kernel="switches"), ProfilingRegion("all"):
            with ProfilingRegion("across"):
                files = Reused("perf_event", how=sys.argv[1])
            TracingSession.flush()
            work("after")
            if not os.fork():
                work("child")
                files.check()
                sys.exit()
            assert os.wait()[1] == 0
        files.check()
    """
    _, errors = run(tmp_path, source, how)
    regions = regions_in(tmp_path / "run.otlp")
    (message,) = errors.splitlines()
    assert "the program closed the descriptors of its perf counters" in message
    assert "perf.page_faults" not in regions["across"].attributes
    assert regions["after"].attributes["perf.page_faults"] == about(100)
    assert regions["child"].attributes["perf.page_faults"] >= 100
    assert regions["all"].attributes["sched.switches"] >= regions["after"].attributes["sched.switches"] >= 1
    after = regions["after"]
    naps = sorted(
        (start, start + duration)
        for events in fields_in(tmp_path / "run.otlp").kernel
        for thread in events.off_cpu
        for start, duration in zip(thread.start_time_unix_nano, thread.duration_nano, strict=True)
        if after.start_time_unix_nano < start < after.end_time_unix_nano
    )
    assert naps and all(end <= start for (_, end), (start, _) in pairwise(naps)), "one ring follows the thread"


@needs_perf
def test_perf_data_goes_on_after_closerange_and_closes_nothing_of_the_programs(tmp_path):
    source = """
        data = PerfData("{page_faults,task_clock}")
        with data:
            files = Reused("perf_event")
        across = data.get_task_measurements()
        with data:
            pass
        files.check()
        os.closerange(3, 65536)
        pages = fresh_pages(100)
        with data:
            touch(pages)
        print(json.dumps([across, data.get_task_measurements()["page_faults"]]))
        last = open(Reused("perf_event").numbers[0], "w")
        del data
        last.write("closed by nobody else")
        last.close()
    """
    (across, after), errors = run(tmp_path, source)
    assert (across, after) == ({}, about(100))
    assert errors.count("\n") == errors.count("the program closed") == 1


@needs_perf
def test_a_fork_that_python_does_not_see_closes_the_counters_without_a_word(tmp_path):
    source = """
        import ctypes

        with PerfData("page_faults") as data:
            is_child = ctypes.PyDLL(None).fork() == 0
        if is_child:
            inherited, pages = list(in_use().values()), fresh_pages(100)
            with data:
                touch(pages)
            print(json.dumps([inherited, data.get_task_measurements()["page_faults"]]), flush=True)
            os._exit(0)
        os.wait()
    """
    (inherited, faults), errors = run(tmp_path, source)
    assert (inherited, errors) == ([], "")
    assert 100 <= faults < 200


@needs_perf
def test_counters_leave_the_program_a_quarter_of_its_descriptors(tmp_path):
    source = """
        import contextlib, resource
        from otelprof.linux import PerfError

        resource.setrlimit(resource.RLIMIT_NOFILE, (200, 200))
        held = []
        with contextlib.suppress(PerfError):
            while True:
                held.append(PerfData("page_faults"))
        print(len(held))
    """
    assert 140 <= run(tmp_path, source)[0] <= 150


@pytest.mark.parametrize("kinds", [["trace_pipe_raw"], ["/instances", "pipe:"]], ids=["the buffers", "everything"])
@pytest.mark.parametrize("then", ["TracingSession.flush()", "pass"])
def test_ftrace_stops_with_one_message_and_its_instance_goes(tmp_path, namespace, kinds, then):  # noqa: F811
    source = f"""
        with TracingSession("run.otlp", kernel="ftrace"):
            files = Reused(*sys.argv[1:])
            {then}
            with ProfilingRegion("after"):
                pass
        files.check()
        print(os.getpid())
    """
    pid, errors = run(tmp_path, source, *kinds, prefix=namespace.prefix)
    (message,) = errors.splitlines()
    assert "kernel events have stopped: the program closed ftrace's descriptors" in message
    assert regions_in(tmp_path / "run.otlp").keys() == {"after"}
    until(lambda: not namespace.instances_of(pid))


def test_ftrace_that_is_interrupted_as_it_starts_leaves_nothing(tmp_path, namespace):  # noqa: F811
    source = """
        from pathlib import Path
        from types import SimpleNamespace
        from otelprof.linux.ftrace import Ftrace

        Ftrace._look_up_threads = lambda _: os.kill(os.getpid(), 2) or time.sleep(60)
        try:
            Ftrace(SimpleNamespace(has_network=False), Path.cwd(), syscalls=False, whole_system=False)
        except KeyboardInterrupt:
            print(json.dumps([os.getpid(), in_use()]))
    """
    (pid, left_open), _ = run(tmp_path, source, prefix=namespace.prefix)
    assert (left_open, namespace.instances_of(pid), list(tmp_path.glob("ftrace-*"))) == ({}, [], [])


@needs_perf
def test_closing_the_probes_does_not_wait_for_a_tick_that_is_parked(tmp_path):
    source = """
        import gc
        from otelprof.linux.probes import LinuxProbes
        from otelprof.linux.switches import Switches

        with TracingSession("run.otlp", kernel="switches"):
            with ProfilingRegion("work"):
                pass
            [probes] = [found for found in gc.get_objects() if isinstance(found, LinuxProbes)]
            is_parked, may_go_on = threading.Event(), threading.Event()
            Switches.drain = lambda _: (is_parked.set(), may_go_on.wait())
            is_parked.wait()
            probes.tick(0.01)
            probes.close(0.01)
            may_go_on.set()
            print(json.dumps([target for target in in_use().values() if "perf_event" in target]))
    """
    left_open, errors = run(tmp_path, source)
    assert left_open == []
    assert errors.count("the last kernel events are lost") == 1


MARKERS = """
    open("marker", "w").close()
    os.environ["OTELPROF_TRACE_MARKER"] = "marker"
    with TracingSession("run.otlp", backends="ftrace"):
        with ProfilingRegion("across"):
            files = Reused("/marker", how=sys.argv[1])
            exec(sys.argv[2])
        with ProfilingRegion("after"):
            pass
    files.check()
    print(os.getpid())
"""


@each_way
def test_the_marker_is_opened_again(tmp_path, how):
    (tmp_path / "elsewhere").mkdir()
    pid, errors = run(
        tmp_path, MARKERS.replace("files.check", "os.chdir('..'); files.check"), how, "os.chdir('elsewhere')"
    )
    assert errors == ""
    assert (tmp_path / "marker").read_text().split() == [f"B|{pid}|across", f"E|{pid}", f"B|{pid}|after", f"E|{pid}"]


def test_a_marker_that_cannot_be_opened_again_says_so_once(tmp_path):
    _, errors = run(tmp_path, MARKERS, "dup2", "os.unlink('marker')")
    (message,) = errors.splitlines()
    assert "the ftrace back end is switched off" in message and "cannot be opened again" in message
    assert regions_in(tmp_path / "run.otlp").keys() == {"across", "after"}
