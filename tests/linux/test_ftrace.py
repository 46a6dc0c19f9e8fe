"""kernel="ftrace" on the real kernel. Only the test's own processes are traced, in a private instance."""

import os
import signal
from collections import Counter
from pathlib import Path

import pytest

from tests.linux.support import THREAD_AND_CHILD, as_ordinary_user, fields_in, regions_in, run, start
from tests.support.programs import run_cli, until
from tests.support.receivers import receiver
from tests.support.tools import program

ON = {"OTELPROF_ENABLE": "1", "OTELPROF_KERNEL": "ftrace"}


def events_in(path):
    events = []
    for table in (table for stored in fields_in(path).kernel for table in stored.ftrace.tables):
        for row, time in enumerate(table.time_unix_nano):
            fields = {column.name: (column.texts or column.integers)[row] for column in table.columns}
            events.append({"event": table.event, "time": time, "thread": table.thread_id[row], **fields})
    return sorted(events, key=lambda event: event["time"])


def select(events, **wanted):
    return [event for event in events if wanted.items() <= event.items()]


@pytest.mark.parametrize("mounted", [True, False], ids=["tracefs mounted", "as the machine has it"])
def test_the_runs_events_are_on_the_regions_clock(tmp_path, namespace, mounted):
    mounts = Path("/proc/self/mounts").read_text()
    ids, errors = run(tmp_path, THREAD_AND_CHILD, "run.otlp", prefix=namespace.prefix if mounted else [], env=ON)
    events = events_in(tmp_path / "run.otlp")
    nap = regions_in(tmp_path / "run.otlp")["nap"]
    during = [event for event in events if nap.start_time_unix_nano <= event["time"] <= nap.end_time_unix_nano]
    assert errors == ""
    assert select(during, event="sched_switch", prev_pid=ids["thread"], prev_state=1)
    assert select(during, event="sched_waking", pid=ids["thread"])
    assert select(events, event="sched_process_fork", parent_pid=ids["pid"], child_pid=ids["child"])
    assert select(events, event="sched_process_exec", filename="/bin/true", pid=ids["child"])
    assert select(events, event="sched_process_exit", pid=ids["child"])
    assert not select(events, event="sys_enter")
    assert namespace.instances_of(ids["pid"]) == []
    assert Path("/proc/self/mounts").read_text() == mounts

    threads = {t.id: t.process_id for stored in fields_in(tmp_path / "run.otlp").kernel for t in stored.ftrace.threads}
    named = {event.get(key, 0) for event in events for key in ("thread", "prev_pid", "next_pid")}
    assert named <= {0, *threads}
    assert threads[ids["thread"]] == ids["pid"]
    assert os.getpid() not in threads


def test_workers_are_traced_once(tmp_path, namespace):
    source = """
        import multiprocessing

        def nap():
            with ProfilingRegion("nap"):
                time.sleep(0.01)

        if __name__ == "__main__":
            with TracingSession("run.otlp"):
                workers = [multiprocessing.get_context(method).Process(target=nap) for method in ("fork", "spawn")]
                for worker in workers:
                    worker.start()
                    worker.join()
            print(json.dumps([os.getpid(), *(worker.pid for worker in workers)]))
    """
    (parent, *workers), errors = run(tmp_path, source, prefix=namespace.prefix, env=ON)
    recorded = fields_in(tmp_path / "run.otlp")
    assert errors == ""
    assert len({stored.resource for stored in recorded.kernel}) == 1
    assert all(select(events_in(tmp_path / "run.otlp"), prev_pid=worker, prev_state=1) for worker in workers)
    assert namespace.instances_of(parent) == []


def test_a_member_that_the_first_process_did_not_start_traces_itself(tmp_path, namespace):
    source = """
        with TracingSession("run.otlp"), ProfilingRegion("wait"):
            print(os.environ["OTELPROF_RUN"], flush=True)
            sys.stdin.read()
    """
    with start(tmp_path, source, prefix=namespace.prefix, env=ON) as first:
        joining = {"OTELPROF_RUN": first.stdout.readline().strip()}
        ids, _ = run(tmp_path, THREAD_AND_CHILD, "run.otlp", prefix=namespace.prefix, env=ON | joining)
        first.communicate()
    events = events_in(tmp_path / "run.otlp")
    assert select(events, prev_pid=first.pid)
    assert len(select(events, event="sched_process_exec", pid=ids["child"])) == 1


@pytest.mark.parametrize(
    "ending",
    [
        "pass",
        "raise KeyError",
        "os._exit(0)",
        "os.kill(os.getpid(), 15)",
        "os.killpg(0, 9)",
        "os.execv('/bin/true', ['true'])",
        "os.fork() and os.kill(os.getpid(), 9); sys.stdin.read(); os._exit(0)",
    ],
)
def test_the_instance_is_removed_however_the_process_ends(tmp_path, namespace, ending):
    source = f"""
        os.setsid()
        session = TracingSession("run.otlp")
        print(flush=True)
        sys.stdin.readline()
        {ending}
    """
    with start(tmp_path, source, prefix=namespace.prefix, env=ON) as process:
        process.stdout.readline()
        assert len(namespace.instances_of(process.pid)) == 1
        print(file=process.stdin, flush=True)
        until(lambda: not namespace.instances_of(process.pid))


def test_the_keeper_is_not_the_applications_child(tmp_path, namespace):
    source = """
        with TracingSession("run.otlp"):
            try:
                os.waitpid(-1, os.WNOHANG)
            except ChildProcessError:
                print('"no children"')
    """
    assert run(tmp_path, source, prefix=namespace.prefix, env=ON)[0] == "no children"


def test_recover_removes_the_stopped_instances_of_the_named_folders_runs_only(tmp_path, namespace):
    source = """
        from otelprof.linux import tracefs
        start_keeper = tracefs._start_keeper
        keepers = []
        tracefs._start_keeper = lambda *args: keepers.append(start_keeper(*args)) or keepers[-1]
        session = TracingSession(f"{os.getpid()}.otlp")
        print(*keepers, flush=True)
        sys.stdin.read()
    """
    instances = {}
    for name in ("first", "second"):
        spools = {"OTELPROF_SPOOL_DIR": str(tmp_path / name)}
        with start(tmp_path, source, prefix=namespace.prefix, env=ON | spools) as process:
            os.kill(int(process.stdout.readline()), signal.SIGKILL)
            (instances[name],) = namespace.instances_of(process.pid)
            assert "tracefs" not in run_cli(tmp_path, "recover", env=spools).stdout, "its process is alive"
            process.kill()
        assert (instances[name] / "tracing_on").read_text() == "0\n"
    assert instances["first"].exists(), "a starting session removes nothing"

    assert instances["first"].name in run_cli(tmp_path, "recover", "--spool-dir", tmp_path / "first").stdout
    assert [instance.exists() for instance in instances.values()] == [False, True]
    run_cli(tmp_path, "recover", env=spools)
    assert not instances["second"].exists()


def test_lost_events_are_counted(tmp_path, namespace):
    source = """
        sys.setswitchinterval(100)
        with TracingSession("run.otlp", kernel="syscalls"):
            for _ in range(150_000):
                os.getppid()
    """
    _, errors = run(tmp_path, source, prefix=namespace.prefix, env=ON)
    recorded = fields_in(tmp_path / "run.otlp")
    lost = sum(loss.count for loss in recorded.losses if loss.item == "kernel_events")
    kept = sum(len(table.cpu) for stored in recorded.kernel for table in stored.ftrace.tables)
    assert lost > 0
    assert 300_000 <= kept + lost < 320_000
    assert f"{lost} kernel events were lost" in errors


def test_states_calls_and_process_events_are_spans_over_otlp(tmp_path, namespace):
    with receiver() as collector:
        ids, _ = run(
            tmp_path,
            THREAD_AND_CHILD,
            prefix=namespace.prefix,
            env=ON | collector.env | {"OTELPROF_KERNEL": "syscalls"},
        )
    spans = [span for span in collector.spans() if span.scope.name == "otelprof.kernel"]
    states = [
        span
        for span in spans
        if span.attributes["thread.id"] == ids["thread"]
        and span.name in ("running", "runnable", "sleeping", "uninterruptible")
    ]
    time_in = Counter()
    for span in states:
        time_in[span.name] += span.end_time_unix_nano - span.start_time_unix_nano
    assert time_in["sleeping"] > 0 < time_in["running"]
    assert time_in.total() - time_in["running"] > 45e6
    assert [span.end_time_unix_nano for span in states[:-1]] == [span.start_time_unix_nano for span in states[1:]]
    assert any(span.attributes.get("ftrace.filename") == "/bin/true" for span in spans)
    assert any(span.attributes.get("syscall.result") == os.getpid() for span in spans), "the call to getppid"


def test_without_the_privilege_there_is_a_message_and_the_rest_goes_on(tmp_path):
    prefix = as_ordinary_user(tmp_path)
    _, errors = run(tmp_path, THREAD_AND_CHILD, "run.otlp", prefix=prefix, env=ON)
    (message,) = errors.splitlines()
    assert message.startswith('otelprof: kernel="ftrace": ')
    assert "Run as root" in message
    assert regions_in(tmp_path / "run.otlp").keys() == {"nap"}


def test_a_mounted_tracefs_does_not_help_an_ordinary_user(tmp_path, namespace):
    _, errors = run(
        tmp_path, THREAD_AND_CHILD, "run.otlp", prefix=namespace.prefix + as_ordinary_user(tmp_path), env=ON
    )
    assert "this user may not use tracefs" in errors


def test_a_pid_namespace_is_refused(tmp_path, namespace):
    prefix = [*namespace.prefix, program("unshare"), "--pid", "--fork", "--mount-proc"]
    source = "from otelprof.linux import ftrace; print(json.dumps(ftrace.why_unavailable()))"
    assert "--pid=host" in run(tmp_path, source, prefix=prefix)[0]
