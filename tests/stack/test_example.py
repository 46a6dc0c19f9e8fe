"""The two example services, under uvicorn, seen through a real collector, Jaeger and Prometheus."""

import os
import socket
import subprocess
import sys
import time
from collections import Counter
from contextlib import contextmanager

import httpx
import pytest

from tests.stack.check_compose import slow_trace
from tests.support import browser, tools
from tests.support.collectors import jaeger, rotel
from tests.support.grafana import without_data
from tests.support.programs import until, write_program
from tests.support.prometheus import prometheus
from tests.support.receivers import PROTOCOLS, free_ports, receiver

SERVICES = tools.ROOT / "examples/services"
SPANS = {
    ("shop", "GET /checkout/{basket}", None): 1,
    ("shop", "checkout", "GET /checkout/{basket}"): 1,
    ("shop", "fetch_price", "checkout"): 1,
    ("shop", "GET", "fetch_price"): 1,
    ("pricing", "GET /price/{basket}", "GET"): 1,
    ("pricing", "price_basket", "GET /price/{basket}"): 1,
    ("pricing", "price_item", "price_basket"): 6,
    ("pricing", "list_price", "price_item"): 6,
    ("pricing", "discount", "price_item"): 6,
    ("pricing", "tax_rate", "price_basket"): 1,
    ("shop", "sign_receipt", "checkout"): 1,
}
# Many machines have no hardware counters, so a stand-in serves totals that grow.
HARDWARE = """
    import sys, time
    from opentelemetry.sdk.resources import Resource
    from otelprof._export.metrics import Metrics
    from otelprof._run.totals import RegionTotals, Totals
    from otelprof.settings import resolve

    EVENTS = "instructions cycles cache_misses cache_references branch_misses branch_instructions".split()

    def read():
        count = time.monotonic_ns()
        solve = RegionTotals(perf=dict.fromkeys(EVENTS, count))
        solve.buckets[0] = count
        return Totals(regions={"solve": solve})

    Metrics(resolve(prometheus_port=sys.argv[1]), resource=Resource.create, read_totals=read, run_id="run").tick(True)
    time.sleep(300)
"""


@contextmanager
def running(*args, **env):
    with subprocess.Popen([sys.executable, *map(str, args)], cwd=SERVICES, env=os.environ | env) as process:
        try:
            yield process
        finally:
            process.terminate()


@contextmanager
def example(env, shop_env=None, pricing_env=None):
    """Starts both services, and gives a client for the shop."""
    shop, pricing = free_ports(2)
    env = env | {"OTELPROF_ENABLE": "1", "PRICING_URL": f"http://127.0.0.1:{pricing}"}
    uvicorn = ("-m", "uvicorn", "--log-level=warning")
    with (
        running(*uvicorn, "pricing:app", f"--port={pricing}", **env, **pricing_env or {}),
        running(*uvicorn, "shop:app", f"--port={shop}", **env, **shop_env or {}),
        httpx.Client(base_url=f"http://127.0.0.1:{shop}", timeout=30) as client,
    ):
        for port in (shop, pricing):
            until(lambda port=port: socket.create_connection(("127.0.0.1", port)).close() or True)
        yield client


def shape(trace):
    names = {span["spanID"]: span["operationName"] for span in trace["spans"]}
    return Counter(
        (
            trace["processes"][span["processID"]]["serviceName"],
            span["operationName"],
            names[span["references"][0]["spanID"]] if span["references"] else None,
        )
        for span in trace["spans"]
    )


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_one_trace_crosses_both_services_through_a_collector_into_jaeger(protocol):
    with jaeger() as server, rotel(server.url) as collector:
        with example(collector.env(protocol) | {"OTEL_METRICS_EXPORTER": "none"}) as shop:
            assert shop.get("/checkout/7").json()["cents"] > 0
        [found] = until(lambda: server.traces("shop"))
        assert shape(server.trace(found["traceID"], sum(SPANS.values()))) == SPANS


def test_jaegers_ui_shows_a_slow_order(tmp_path):
    with jaeger() as server:
        with example(server.bridge.env | {"OTEL_METRICS_EXPORTER": "none"}) as shop:
            shop.get("/checkout/7")  # the first request also opens the connection
            shop.get("/checkout/8?country=ch")
        found = until(lambda: len(traces := server.traces("shop")) == 2 and traces)
        slow = max(found, key=lambda trace: trace["spans"][0]["startTime"])["traceID"]
        server.trace(slow, sum(SPANS.values()))
        with browser.page(server.ui_url, size=(1300, 1050)) as page:
            page.goto(f"{server.ui_url}/trace/{slow}")
            names = page.locator(".endpoint-name")
            names.get_by_text("sign_receipt").wait_for()
            shown = Counter(name.strip() for name in names.all_inner_texts())
            page.screenshot(path=tmp_path / "jaeger.png")  # as in docs/images
    assert shown == {name: count for (_, name, _), count in SPANS.items()}


def test_metrics_pass_a_real_collector_when_the_services_are_stopped():
    with receiver() as backend, rotel(backend.url) as collector:
        with example(collector.env("grpc")) as shop:
            assert [shop.get(f"/checkout/7?country={name}").status_code for name in ("de", "atlantis")] == [200, 502]

        def errors():
            return {
                (metric.resource["service.name"], point.attributes[0].value.string_value): point.as_int
                for metric in backend.metrics()
                if metric.name == "otelprof.region.errors"
                for point in metric.sum.data_points
                if point.as_int
            }

        failed = [("shop", "checkout"), ("shop", "fetch_price"), ("pricing", "price_basket"), ("pricing", "tax_rate")]
        until(lambda: errors() == dict.fromkeys(failed, 1))
        until(lambda: {"shop.orders", "http.server.duration"} <= {metric.name for metric in backend.metrics()})


def test_every_panel_has_data_and_a_slow_exemplar_leads_to_its_trace(tmp_path):
    ports = dict(zip(("shop", "pricing", "hardware"), free_ports(3), strict=True))
    settings = {"OTELPROF_PROCESS_COUNTERS": "1", "OTELPROF_THRESHOLD": "100us"}
    shop_env, pricing_env = ({"OTELPROF_PROMETHEUS_PORT": str(ports[name])} for name in ("shop", "pricing"))
    with (
        prometheus(tmp_path, **ports) as metrics,
        jaeger() as traces,
        running(write_program(tmp_path, HARDWARE), ports["hardware"]),
        example(traces.bridge.env | settings, shop_env, pricing_env) as shop,
        running("load.py", shop.base_url) as load,
    ):
        give_up_at = time.monotonic() + 90
        while (empty := without_data(metrics, "10s")) and time.monotonic() < give_up_at:
            for country in ("ch", "atlantis"):
                shop.get("/checkout/7", params={"country": country})
        assert empty == set()
        slow_trace(metrics, traces.ui_url)
        until(lambda: metrics.query('shop_orders_total{country="de"}'))  # only load.py orders from there
        assert load.poll() is None
