"""What the tests' programs begin with, and reading what they show."""

from tests.support.prometheus import Exposition

PRELUDE = """
import os, sys, time
from opentelemetry import metrics
from otelprof import ProfilingRegion, TracingSession, trace_counter

def show(port):
    from urllib.request import Request, urlopen
    request = Request(f"http://127.0.0.1:{port}/metrics", headers={"Accept": "application/openmetrics-text"})
    print(urlopen(request).read().decode(), end="\\f")

def work(name="solve"):
    with ProfilingRegion(name):
        trace_counter("residual", 0.25)
"""
COUNT = "otelprof_region_duration_seconds_count"


def pages(done):
    return [Exposition(text) for text in done.stdout.split("\f")[:-1]]


def last_points(collector, name):
    """The latest data points of a metric, by the instance that sent them."""
    return {
        metric.resource["service.instance.id"]: getattr(metric, metric.WhichOneof("data")).data_points
        for metric in collector.metrics()
        if metric.name == name
    }
