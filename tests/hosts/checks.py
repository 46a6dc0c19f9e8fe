"""What every host must show. Each unit of work is a region named `work` with its `number` as an attribute."""

from contextlib import suppress

from google.protobuf.message import DecodeError

from tests.support.programs import until

DEADLINE = 20  # seconds, for what takes a fraction of one


def work_in(spans):
    """The number and the process of each span of work, in order."""
    return sorted((span.attributes["number"], span.resource["process.pid"]) for span in spans if span.name == "work")


def await_delivery(destination, count):
    def has_arrived():
        with suppress(DecodeError):  # a batch is being appended
            return len(work_in(destination.spans())) >= count

    until(has_arrived, DEADLINE)


def assert_no_complaints(folder):
    lines = (folder / "log").read_text(errors="replace").splitlines()
    assert [line for line in lines if "otelprof:" in line or "Traceback" in line or "Exception ignored" in line] == []
