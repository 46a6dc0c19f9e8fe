"""Another Unix, simulated: the compiled code without its Linux branches, another sys.platform, no /proc and no /sys."""

import os
import re
import subprocess
import sys
import sysconfig

import pytest

from tests.linux.support import regions_in
from tests.support.programs import run_cli, run_python
from tests.support.tools import ROOT, program

PACKAGE = ROOT / "otelprof"
SITECUSTOMIZE = """
import errno, importlib.util, os, signal, sys, sysconfig, time

def hide_linux_files(event, arguments):
    if event in ("open", "os.listdir", "os.scandir") and str(arguments[0]).startswith(("/proc", "/sys", "/dev/shm")):
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), arguments[0])

sysconfig.get_config_vars()  # found by the platform's name
sys.platform = "freebsd14"
sys.addaudithook(hide_linux_files)
for module, names in (
    (os, "O_PATH O_TMPFILE eventfd getrandom memfd_create pidfd_open pipe2 posix_fallocate sched_getaffinity"),
    (signal, "pidfd_send_signal sigtimedwait sigwaitinfo"),
    (time, "CLOCK_BOOTTIME"),
):
    for name in names.split():
        vars(module).pop(name, None)

class FindRebuilt:
    @staticmethod
    def find_spec(name, *_):
        if os.path.exists(path := os.path.join(os.path.dirname(__file__), name + ".so")):
            return importlib.util.spec_from_file_location(name, path)

sys.meta_path.insert(0, FindRebuilt)
"""


@pytest.fixture(scope="module")
def elsewhere(tmp_path_factory):
    """The variables under which a Python process, and its children, seem to run on another system."""
    folder = tmp_path_factory.mktemp("elsewhere")
    headers = [header.name for header in PACKAGE.rglob("*.h") if "__linux__" in header.read_text()]
    for source in PACKAGE.rglob("*.pyx"):
        if any(word in source.read_text() for word in ("__linux__", *headers)):
            generated = folder / ".".join(source.relative_to(ROOT).with_suffix(".c").parts)
            subprocess.run([sys.executable, "-m", "cython", "-3", "-I", ROOT, source, "-o", generated], check=True)
            flags = ["-U__linux__", "-Werror=implicit-function-declaration", "-shared", "-fPIC"]
            includes = [f"-I{source.parent}", f"-I{PACKAGE}", f"-I{sysconfig.get_path('include')}"]
            subprocess.run(
                [program("cc"), *flags, *includes, generated, "-o", generated.with_suffix(".so")], check=True
            )
    (folder / "sitecustomize.py").write_text(SITECUSTOMIZE)
    return {"PYTHONPATH": os.pathsep.join(filter(None, (str(folder), os.environ.get("PYTHONPATH"))))}


def test_every_module_imports_and_the_compiled_code_refuses(tmp_path, elsewhere):
    source = """
        import errno, importlib, pkgutil
        import otelprof
        from otelprof.linux import _perf as perf
        from otelprof.linux import _switch_ring as switches

        for module in pkgutil.walk_packages(otelprof.__path__, "otelprof."):
            # The libraries are plain C, and PyTorch's compiler brings in the module that is for it.
            if not module.name.endswith((".__main__", ".torch_compile")) and ".libotelprof" not in module.name:
                importlib.import_module(module.name)
        for attempt in (lambda: perf.open_event(1, 2, None, False, False), lambda: switches.SwitchRing(1)):
            try:
                attempt()
            except OSError as error:
                print(errno.errorcode[error.errno])
    """
    done = run_python(tmp_path, source, env=elsewhere)
    assert (done.stdout.split(), done.stderr) == (["ENOSYS", "ENOSYS"], "")


@pytest.mark.parametrize(
    ("settings", "remedy"),
    [
        ({"OTELPROF_EVENTS": "page_faults,cycles"}, "Leave out events="),
        ({"OTELPROF_KERNEL": "switches"}, "Leave out events= and kernel="),
        ({"OTELPROF_KERNEL": "ftrace"}, "Leave out events= and kernel="),
        ({"OTELPROF_EVENTS": "cycles", "OTELPROF_KERNEL": "switches,syscalls"}, "Leave out events= and kernel="),
        ({"OTELPROF_BACKENDS": "ftrace"}, "take it out of `backends`"),
    ],
)
def test_a_session_says_so_once_and_records_the_rest(tmp_path, elsewhere, settings, remedy):
    source = """
        import multiprocessing, threading
        from otelprof import ProfilingRegion, TracingSession

        def work(name):
            with ProfilingRegion(name):
                pass

        if __name__ == "__main__":
            with TracingSession("run.otlp", enabled=True, process_counters=True):
                work("main")
                workers = {method: multiprocessing.get_context(method).Process for method in ("fork", "spawn")}
                for name, Worker in {"thread": threading.Thread, **workers}.items():
                    worker = Worker(target=work, args=(name,))
                    worker.start()
                    worker.join()
    """
    message, *others = run_python(tmp_path, source, env=elsewhere | settings).stderr.splitlines()
    assert others == ([message] if "OTELPROF_BACKENDS" in settings else []), "a spawned child starts its own back ends"
    assert re.match(f"otelprof: .*need Linux, and this is freebsd14.*{remedy}", message)
    regions = regions_in(tmp_path / "run.otlp")
    assert regions.keys() == {"main", "thread", "fork", "spawn"}
    assert not [key for region in regions.values() for key in region.attributes if key.startswith(("perf.", "sched."))]


def test_perf_data_raises_one_error(tmp_path, elsewhere):
    source = """
        import otelprof

        try:
            otelprof.PerfData("page_faults,cycles")
        except otelprof.linux.PerfError as error:
            print(error)
    """
    done = run_python(tmp_path, source, env=elsewhere)
    assert re.fullmatch(r".*need Linux, and this is freebsd14\. Catch otelprof.linux.PerfError .*\n", done.stdout)
    assert done.stderr == ""


def test_the_doctor_says_so_and_checks_the_rest(tmp_path, elsewhere):
    done = run_cli(tmp_path, "doctor", env=elsewhere | {"COLUMNS": "1000", "OTELPROF_EVENTS": "cycles"})
    shown = re.sub(" +", " ", done.stdout)
    assert shown.count("perf counters and kernel events need Linux, and this is freebsd14") == 1
    assert "no ftrace trace markers need Linux" in shown
    assert "ok spool directory" in shown
    assert done.stderr == ""


def test_recover_has_nothing_to_say_of_ftrace(tmp_path, elsewhere):
    source = """
        import os
        from otelprof import ProfilingRegion, TracingSession

        with TracingSession("run.otlp", enabled=True), ProfilingRegion("open"):
            os._exit(0)
    """
    run_python(tmp_path, source, env=elsewhere)
    done = run_cli(tmp_path, "recover", env=elsewhere)
    assert "Linux" not in done.stdout + done.stderr
    assert regions_in(tmp_path / "run.otlp").keys() == {"open"}
