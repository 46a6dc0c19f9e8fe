"""Linux perf counters and kernel events. The names below are public; the modules that hold them are not."""

from otelprof.linux.errors import PerfError, PerfEventsError
from otelprof.linux.events import PerfEventDescriptor, register_event
from otelprof.linux.groups import PerfEventGroupInfo
from otelprof.linux.perf_data import PerfData, TaskGroupMeasurements

__all__ = [
    "PerfData",
    "PerfError",
    "PerfEventDescriptor",
    "PerfEventGroupInfo",
    "PerfEventsError",
    "TaskGroupMeasurements",
    "register_event",
]
