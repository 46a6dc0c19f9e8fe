"""The program that wrote the archives beside it, with otelprof 0.1.0. They are never to be made again.

Each was made in an empty folder, on a host named `node1`, with OTEL_EXPORTER_OTLP_ENDPOINT at a closed loopback port:

    OTELPROF_SPOOL_DIR=spool python - SCENE < record.py
    sed -i "s|$PWD|FOLDER|g" spool/*/*/plan.json
    tar --sparse --numeric-owner -cJf SCENE.tar.xz *

In each, `known.jsonl` has every span's ids and times as the program saw them, so no reader had a part in those.
"""

import json
import os
import signal
import sys
import time
from pathlib import Path

from opentelemetry import trace
from opentelemetry.trace import Link, SpanKind

from otelprof import ProfilingRegion, TracingSession, trace_counter

VALUES = {"text": "naïve ✓", "whole": -(2**40), "real": 0.25, "flag": True, "list": [1, 2, 3]}


def note(*spans):
    with Path("known.jsonl").open("a") as known:
        for span in spans:
            context = span.get_span_context()
            ids = {
                "trace_id": f"{context.trace_id:032x}",
                "span_id": f"{context.span_id:016x}",
                "parent_id": f"{span.parent.span_id:016x}" if span.parent else "",
            }
            times = {"start_ns": span.start_time, "end_ns": span.end_time}
            print(json.dumps({"name": span.name, "pid": os.getpid(), **ids, **times}), file=known)


@ProfilingRegion
def decorated():
    return trace.get_current_span()


def record_one_of_each():
    with ProfilingRegion("solve", attributes=VALUES, kind=SpanKind.SERVER) as solve:
        solve.add_event("converged", {"steps": 7}, timestamp=1_700_000_000_000_000_000)
        with ProfilingRegion("halo", "comm") as halo:
            pass
        with trace.get_tracer("library", "1.2").start_as_current_span("query", attributes={"rows": 3}) as query:
            pass
    try:
        with ProfilingRegion("fail", links=[Link(solve.get_span_context(), {"why": "retry"})]) as fail:
            raise ValueError("diverged")
    except ValueError:
        pass
    trace_counter("queue", 10)
    trace_counter("queue", 2.5)
    note(solve, halo, query, fail, decorated())


def in_child(last_signal=None):
    if pid := os.fork():
        os.waitpid(pid, os.WUNTRACED)
        return pid
    record_one_of_each()
    if last_signal:
        note(ProfilingRegion("open").start())
        os.kill(os.getpid(), last_signal)
    sys.exit()


scene = sys.argv[1]
destinations = {
    "closed": {"filename": "run.otlp", "endpoint": os.environ["OTEL_EXPORTER_OTLP_ENDPOINT"]},
    "killed_with_file": {"filename": "run.otlp"},
    "killed_with_collector": {},
}
TracingSession(**destinations[scene], enabled=True, groups=True, service_name="solver", close_timeout=0.2)
record_one_of_each()
note(ProfilingRegion("open").start())
if scene != "killed_with_collector":  # a child that ends would count its spans as lost
    in_child()
    time.sleep(1)  # until its totals are in the archive
TracingSession.flush()
if scene != "closed":
    stopped = in_child(signal.SIGSTOP)
    record_one_of_each()
    note(ProfilingRegion("open").start())
    os.kill(stopped, signal.SIGKILL)
    os.kill(os.getpid(), signal.SIGKILL)
