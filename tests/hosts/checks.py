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

    try:
        until(has_arrived, DEADLINE)
    except AssertionError:
        raise AssertionError(f"{len(work_in(destination.spans()))} of {count} spans arrived") from None


def assert_no_complaints(folder):
    log = (folder / "log").read_text(errors="replace")
    for complaint in ("otelprof:", "Exception ignored", "Traceback"):
        assert complaint not in log, f"the log has {complaint!r}"
