"""PerfData on the real system call, with known work."""

import pickle
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from otelprof.linux import PerfData, PerfError, PerfEventDescriptor, PerfEventGroupInfo, PerfEventsError, refusals
from tests.linux.support import (
    about,
    as_ordinary_user,
    each_user,
    needs_event,
    needs_hardware,
    needs_perf,
    open_descriptors,
    run,
)
from tests.linux.work import fresh_pages, touch
from tests.support.programs import until, write_program
from tests.support.tools import IS_SANITIZED, program

pytestmark = needs_perf


def faults_of(perf, count):
    pages = fresh_pages(count)
    with perf:
        touch(pages)
    return perf.get_task_measurements()["page_faults"]


@each_user
@pytest.mark.skipif(IS_SANITIZED, reason="the sanitizer's shadow memory adds faults")
def test_a_thousand_touched_pages_are_a_thousand_faults(tmp_path, user):
    source = """
        perf = PerfData("{task-clock,page-faults},minor_faults!")
        for _ in range(3):
            pages = fresh_pages(1000)
            perf.start_task_measurement()
            touch(pages)
            perf.stop_task_measurement()
        print(json.dumps(perf.get_task_measurements()))
    """
    counts, _ = run(tmp_path, source, prefix=user(tmp_path))
    assert counts.pop("task_clock") > 0
    assert counts == {"page_faults": 1000, "minor_faults": 1000}


def test_every_member():
    perf = PerfData(["{page_faults,task_clock}!", "major-faults"])
    perf.startup()
    assert perf.name() == "PerfData"
    assert perf.get_task_measurements() == {}
    assert perf.get_event_map()["branch_misses"] == PerfEventDescriptor(0, 5, "branch")
    assert perf.get_event_groups() == [
        PerfEventGroupInfo("explicit-0", "explicit", ["page_faults", "task_clock"], True),
        PerfEventGroupInfo("singleton-major_faults", "singleton", ["major_faults"], False),
    ]
    faults_of(perf, 100)
    first, second = perf.get_task_group_measurements()
    assert [first.group, second.group] == perf.get_event_groups()
    assert first.time_enabled == first.time_running > 0
    assert (first.estimated, first.scaling_ratio, first.running_fraction) == (False, 1, 1)
    assert first.measurements["page_faults"] == about(100)


def test_settings_come_from_variables_unless_given(monkeypatch):
    monkeypatch.setenv("VT_EVENTS", "page_faults,task_clock,cpu_clock")
    monkeypatch.setenv("VT_PERF_AUTO_GROUP", "1")
    monkeypatch.setenv("VT_PERF_AUTO_GROUP_MAX_SIZE", "2")
    assert [group.group_name for group in PerfData().get_event_groups()] == ["auto-software-0", "auto-software-1"]
    assert len(PerfData(perf_auto_group=False).get_event_groups()) == 3
    with pytest.raises(PerfEventsError, match="unknown event 'invalid-event'"):
        PerfData("invalid-event")


def test_measurements_nest_and_can_be_read_while_running():
    perf = PerfData("page_faults")
    pages = fresh_pages(300)
    with perf:
        touch(pages)
        assert perf.get_task_measurements()["page_faults"] == about(300)
        assert faults_of(perf, 200) == about(200)
        assert faults_of(PerfData("page_faults"), 100) == about(100)
    outer = perf.get_task_measurements()
    assert 600 <= outer["page_faults"] < 700
    touch(fresh_pages(100))
    assert perf.get_task_measurements() == outer


def test_a_stop_needs_a_start():
    with pytest.raises(PerfError, match="no measurement is running"):
        PerfData("page_faults").stop_task_measurement()


def test_each_thread_has_its_own_counts():
    perf = PerfData("page_faults")
    together = threading.Barrier(3)

    def measure(count):
        pages = fresh_pages(count)
        with perf:
            together.wait()
            touch(pages)
            together.wait()
        return perf.get_task_measurements()["page_faults"]

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(measure, [500, 1000, 2000])) == [about(500), about(1000), about(2000)]


def test_a_forked_child_counts_itself_and_leaves_its_parent_counting(tmp_path):
    source = """
        perf = PerfData("page_faults")
        source, sink = os.pipe()
        with perf:
            if child := os.fork():
                os.waitpid(child, 0)
                touch(fresh_pages(3000))
        spanning = perf.get_task_measurements()
        if child:
            print(json.dumps([spanning, *json.loads(os.read(source, 999))]))
        else:
            with perf:
                touch(fresh_pages(10000))
            os.write(sink, json.dumps([spanning, perf.get_task_measurements()]).encode())
            os._exit(0)
    """
    (parent, inherited, child), _ = run(tmp_path, source)
    assert 3000 <= parent["page_faults"] < 4000
    assert inherited == {}
    assert 10000 <= child["page_faults"] < 11000


def test_it_pickles_with_its_last_measurement():
    perf = PerfData("{page_faults,task_clock}!")
    faults_of(perf, 100)
    copy = pickle.loads(pickle.dumps(perf))
    assert copy.get_task_group_measurements() == perf.get_task_group_measurements()
    assert faults_of(copy, 400) == about(400)


def test_ten_thousand_threads_leak_no_descriptor():
    perf = PerfData("page_faults,task_clock")
    before = open_descriptors()
    measured = []

    def measure():
        with perf:
            pass
        measured.append(len(perf.get_task_measurements()))

    for _ in range(10_000):
        thread = threading.Thread(target=measure)
        thread.start()
        thread.join()
    assert measured == [2] * 10_000
    until(lambda: open_descriptors() <= before)
    for _ in range(100):
        PerfData("page_faults")
    assert open_descriptors() <= before


def test_the_application_keeps_a_quarter_of_its_descriptors(tmp_path):
    source = """
        import resource
        from otelprof.linux import PerfError
        resource.setrlimit(resource.RLIMIT_NOFILE, (100, 100))
        held = []
        try:
            while True:
                held.append(PerfData("page_faults"))
        except PerfError as error:
            held += [open(__file__) for _ in range(20)]
            print(json.dumps(str(error)))
    """
    assert "ulimit -n" in run(tmp_path, source)[0]


@needs_event("context_switches")
def test_context_switches_are_counted_with_the_privilege():
    with PerfData("context-switches") as perf:
        for _ in range(20):
            time.sleep(0.001)
    assert perf.get_task_measurements()["context_switches"] >= 20


@pytest.mark.skipif(refusals.paranoia() != 2, reason="needs kernel.perf_event_paranoid=2")
def test_context_switches_are_not_a_false_zero_for_an_ordinary_user(tmp_path):
    source = "PerfData('page_faults,cs,migrations')"
    _, errors = run(tmp_path, source, prefix=as_ordinary_user(tmp_path), status=1)
    assert "cannot count context_switches, cpu_migrations: kernel.perf_event_paranoid is 2" in errors
    assert 'kernel="switches"' in errors


@pytest.mark.parametrize(
    ("event", "work"),
    [
        ("page-faults", "m = mmap.mmap(-1, n * 4096)\n    for i in range(n): m[i * 4096] = 1"),
        pytest.param("instructions", "for i in range(n * 200): pass", marks=needs_hardware),
    ],
    ids=["page-faults", "instructions"],
)
def test_counts_agree_with_perf_stat(tmp_path, event, work):
    """perf counts the whole process, so what is compared is the growth from no work to some."""
    script = write_program(
        tmp_path,
        f"import mmap, sys\nfrom otelprof.linux import PerfData\nn = int(sys.argv[1])\n"
        f"with PerfData({event!r}) as perf:\n    {work}\nprint(*perf.get_task_measurements().values())",
    )

    def both(size):
        command = [program("perf"), "stat", "-x,", "-e", f"{event}:u", sys.executable, script, str(size)]
        done = subprocess.run(command, capture_output=True, text=True, check=True)
        lines = [line.split(",")[0] for line in done.stderr.splitlines()]
        return int(done.stdout), sum(int(count) for count in lines if count.isdigit())

    (ours_idle, theirs_idle), (ours, theirs) = both(1), both(30_000)
    assert ours - ours_idle == pytest.approx(theirs - theirs_idle, rel=0.03)


@needs_hardware
def test_instructions_are_the_default_and_grow_with_the_work():
    perf = PerfData()
    counts = []
    for size in (200_000, 400_000):
        with perf:
            sum(range(size))
        counts.append(perf.get_task_measurements()["instructions"])
    assert counts[1] == pytest.approx(2 * counts[0], rel=0.1)
