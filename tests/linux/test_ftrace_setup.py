"""What is written to an instance, with an ordinary directory in its place: the whole system is never traced."""

import os
from types import SimpleNamespace

import pytest

from otelprof._guest.descriptors import Descriptor
from otelprof.linux import ftrace
from tests.linux.messages import stored

SETTINGS = ("tracing_on", "trace_clock", "buffer_size_kb", "free_buffer", "set_event_pid")
OPTIONS = ("options/overwrite", "options/disable_on_free", "options/event-fork")
FILES = (*SETTINGS, *OPTIONS, "events/sched/sched_switch/enable", "per_cpu/cpu0/trace_pipe_raw")


@pytest.mark.parametrize("whole_system", [False, True])
def test_only_the_whole_system_goes_without_a_pid_filter(tmp_path, monkeypatch, whole_system):
    class Instance(type(tmp_path)):
        def mkdir(self):
            for name in FILES:
                (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
                (tmp_path / name).touch()
            (tmp_path / "events/sched/sched_switch/format").write_text("ID: 1")

    stand_in = SimpleNamespace(instance=Instance(tmp_path), check=lambda: None, hold=Descriptor.open)
    monkeypatch.setattr(ftrace, "Tracefs", lambda: stand_in)
    messages = []
    output = SimpleNamespace(
        has_file=True, has_network=False, epoch_offset=0, store=lambda *given: messages.append(given[-1].encode())
    )
    ftrace.Ftrace(output, None, syscalls=False, whole_system=whole_system).drain()

    written = {name: (tmp_path / name).read_text().split() for name in FILES}
    processes = {thread.process_id for message in messages for thread in stored.Ftrace.FromString(message).threads}
    assert written["tracing_on"] == written["events/sched/sched_switch/enable"] == ["1"]
    assert written["trace_clock"] == ["mono"]
    if whole_system:
        assert written["set_event_pid"] == []
        assert processes >= {os.getpid(), os.getppid()}
    else:
        assert str(os.getpid()) in written["set_event_pid"]
        assert processes == {os.getpid()}
