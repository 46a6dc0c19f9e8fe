"""The tool aborts on an unbalanced stack, on two callers at once, and on a call outside init and finalize."""

import signal
import sys
from collections import Counter

import pytest

from tests.instrumentor.support import compile_library, names_in, run


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return compile_library("kokkos_tool.c", tmp_path_factory.mktemp("kokkos"))


@pytest.fixture
def kokkos(library, tmp_path):
    """Runs a program, and returns the tool's calls and the standard error."""

    def run_with_tool(source, **env):
        log = tmp_path / "calls"
        log.touch()
        ours = {"OTELPROF_ENABLE": "1", "OTELPROF_BACKENDS": "kokkos", "OTELPROF_OUTPUT": "run.otlp"}
        done = run(tmp_path, source, **{**ours, "KOKKOS_TOOLS_LIBS": library, "TOOL_LOG": str(log), **env})
        return ", ".join(log.read_text().splitlines()), done.stderr

    return run_with_tool


def test_regions_groups_phases_and_counters(kokkos, library):
    source = """
        Instrumentor.init_profile()
        try:
            with ProfilingRegion("whole"):
                with ProfilingRegion("off", "io"), ProfilingRegion("on", "comm"):
                    begin("phase"), trace_counter("alive", 3), end("phase")
                1 / 0
        except ZeroDivisionError:
            Instrumentor.finalize_profile()
    """
    libraries = f"{library};for-the-first-to-load.so"
    assert kokkos(source, TPETRA_TIMING="comm", KOKKOS_TOOLS_LIBS=libraries, KOKKOS_TOOLS_ARGS="-v  5") == (
        "init, argument -v, argument 5, push whole, push on, push phase, event alive=3, pop, pop, pop, finalize",
        "",
    )


def test_mistakes_and_overlaps_leave_it_balanced(kokkos):
    calls, _ = kokkos("""
        Instrumentor.init_profile()
        end("extra"), begin("a"), begin("b"), end("wrong"), end("a"), end("b")
        with ProfilingRegion("paused inside"):
            Instrumentor.stop_profile()
        with ProfilingRegion("resumed inside"):
            Instrumentor.start_profile()
        begin("never ended")
    """)
    assert calls == (
        "init, push a, push b, pop, pop, push b, pop, push paused inside, pop, push never ended, pop, finalize"
    )


def test_what_runs_beside_the_stack_becomes_a_section(kokkos):
    calls, errors = kokkos("""
        async def task(name, turns):
            with ProfilingRegion(name):
                for _ in range(turns):
                    await asyncio.sleep(0)

        async def main():
            await asyncio.gather(task("first", 1), task("second", 3))

        with TracingSession(), ProfilingRegion("main"):
            asyncio.run(main())
            thread = threading.Thread(target=ProfilingRegion("worker")(lambda: None))
            thread.start(), thread.join()
    """)
    assert errors == ""
    assert calls == (
        "init, push main, push first, start second, pop, stop second, start worker, stop worker, pop, finalize"
    )


def test_many_threads_some_of_them_open_at_exit(kokkos):
    calls, errors = kokkos("""
        done = threading.Barrier(5)

        def work():
            for _ in range(200):
                with ProfilingRegion("outer"), ProfilingRegion("inner"):
                    pass
            with ProfilingRegion("stuck"):
                done.wait()
                time.sleep(600)

        session = TracingSession()
        for _ in range(4):
            threading.Thread(target=work, daemon=True).start()
        done.wait()
    """)
    assert errors == ""
    assert calls.endswith("finalize")
    begun = Counter(call.split()[1] for call in calls.split(", ") if call.startswith(("push", "start")))
    assert begun == {"outer": 800, "inner": 800, "stuck": 4}


def test_depth_and_names_fit_a_tools_arrays(kokkos):
    calls, _ = kokkos("""
        with TracingSession():
            for _ in range(600):
                begin("é" * 400)
    """)
    assert calls.count("push") + calls.count("start") == 600
    assert f"push {'é' * 255}," in calls


def test_sigterm_finalizes_it(kokkos):
    source = """
        with TracingSession(), ProfilingRegion("open"):
            os.kill(os.getpid(), 15)
            time.sleep(60)
    """
    assert kokkos(source, status=-signal.SIGTERM)[0] == "init, push open, pop, finalize"


@pytest.mark.skipif(sys.version_info < (3, 11), reason="signal handlers can run between almost any two instructions")
def test_ctrl_c_at_any_moment_leaves_it_balanced(kokkos):
    calls, errors = kokkos("""
        import signal
        signal.signal(signal.SIGALRM, signal.default_int_handler)

        def work(seconds):  # not inline: in Python 3.13.0, a `try` does not cover the jump at the end of a `while`
            signal.setitimer(signal.ITIMER_REAL, seconds)
            while signal.getitimer(signal.ITIMER_REAL)[0]:
                with ProfilingRegion("outer"), ProfilingRegion("inner"):
                    pass
            time.sleep(0.01)

        with TracingSession():
            for turn in range(300):
                try:
                    work(1e-5 * (turn + 1))
                except KeyboardInterrupt:
                    pass
    """)
    assert calls.endswith("finalize")
    assert "back end" not in errors and "Exception ignored" not in errors


@pytest.mark.parametrize(("method", "childs"), [("fork", ""), ("spawn", "init, push child, pop, finalize, ")])
def test_a_child_drives_only_a_copy_of_its_own(kokkos, tmp_path, method, childs):
    calls, errors = kokkos(f"""
        @ProfilingRegion("child")
        def work():
            pass

        if __name__ == "__main__":
            with TracingSession(), ProfilingRegion("parent"):
                child = multiprocessing.get_context("{method}").Process(target=work)
                child.start(), child.join()
    """)
    assert (calls, errors) == (f"init, push parent, {childs}pop, finalize", "")
    assert sorted(names_in(tmp_path / "run.otlp")) == ["child", "parent"]


def test_a_forked_child_may_unwind_its_parents_phases_and_exit(kokkos, tmp_path):
    assert kokkos("""
        Instrumentor.init_profile()
        begin("ended by both"), begin("ended by the parent")
        with ProfilingRegion("region"):
            if os.fork():
                os.wait(), end("ended by the parent")
        end("ended by both")
        Instrumentor.finalize_profile()
    """) == (
        "init, push ended by both, push ended by the parent, push region, pop, pop, push region, pop, pop, finalize",
        "",
    )
    assert len(names_in(tmp_path / "run.otlp")) == 3


def test_a_tool_that_kokkos_has_started_is_left_for_it_to_finalize(kokkos):
    assert kokkos("""
        import ctypes
        tool = ctypes.CDLL(os.environ["KOKKOS_TOOLS_LIBS"])
        tool.kokkosp_init_library(0, ctypes.c_uint64(20240906), 0, None)
        with TracingSession(), ProfilingRegion("python"):
            pass
        tool.kokkosp_profile_event(b"still running")
        tool.kokkosp_finalize_library()
    """) == ("init, push python, pop, event still running, finalize", "")


def test_a_second_session_does_not_start_it_again(kokkos, tmp_path):
    calls, errors = kokkos("""
        for name in ("first", "second"):
            with TracingSession(), ProfilingRegion(name):
                pass
    """)
    assert calls == "init, push first, pop, finalize"
    assert "keep one session open" in errors
    assert names_in(tmp_path / "run.otlp") == ["second"]


def test_every_function_of_a_tool_is_optional(kokkos, tmp_path):
    source = tmp_path / "least.c"
    source.write_text("#include <stdio.h>\nvoid kokkosp_push_profile_region(char *name) { fputs(name, stderr); }")
    program = "with TracingSession(), ProfilingRegion('a'): trace_counter('c', 1)"
    assert kokkos(program, KOKKOS_TOOLS_LIBS="", KOKKOS_PROFILE_LIBRARY=compile_library(source, tmp_path))[1] == "a"


@pytest.mark.parametrize(
    ("libraries", "cause"),
    [
        ("", "is not set"),
        ("./missing.so", "there is no file"),
        ("./program.py", "must name a Kokkos Tools library"),
        ("libm.so.6", "is not a Kokkos Tools library"),
    ],
)
def test_a_missing_library_gives_the_remedy(kokkos, tmp_path, libraries, cause):
    _, errors = kokkos("with TracingSession(), ProfilingRegion('a'): pass", KOKKOS_TOOLS_LIBS=libraries)
    (message,) = errors.splitlines()
    assert cause in message
    assert "KOKKOS_TOOLS_LIBS" in message
    assert names_in(tmp_path / "run.otlp") == ["a"]
