"""Four ranks on two hosts, seen from a third that has the Collector and Prometheus."""

import os
import subprocess
import sys
import time
from urllib.parse import urlsplit

import pytest

from tests.support import namespaces
from tests.support.collectors import start_collector
from tests.support.grafana import DASHBOARDS, choices, shown, without_data
from tests.support.programs import until, write_program
from tests.support.prometheus import start_prometheus

PROGRAM = """
    import os, sys
    from otelprof import ProfilingRegion, TracingSession

    with TracingSession(service_name="pushed", enabled=True) as session:
        for _ in sys.stdin:
            for name, seconds in {"solve": 3 if os.environ["RANK"] == "2" else 1, "save": 0.5}.items():
                region = ProfilingRegion(name).start()
                region.end(region.start_time + int(seconds * 1e9))
            print(session.prometheus_port is not None, os.uname().nodename, os.stat("/dev/shm").st_dev, flush=True)
"""
PORT = 9464  # nothing else is on the hosts' networks
COUNT = 'otelprof_region_duration_seconds_count{region="solve"}'


@pytest.fixture
def hosts(tmp_path):
    with namespaces.host("node0", tmp_path) as first, namespaces.host("node1", tmp_path) as second:
        yield first, second


def start_rank(stack, folder, rank, host, collector):
    endpoint = f"http://127.0.0.1:{host.reach(urlsplit(collector.urls['http/protobuf']).port)}"
    env = os.environ | {"RANK": str(rank), "WORLD_SIZE": "4"}
    env |= {"OTEL_EXPORTER_OTLP_ENDPOINT": endpoint, "OTELPROF_PROMETHEUS_PORT": str(PORT)}
    env |= {"OTEL_METRICS_EXPORTER": "otlp", "OTEL_METRIC_EXPORT_INTERVAL": "500"}
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    command = [*host.prefix, sys.executable, write_program(folder, PROGRAM, f"solver{rank}.py")]
    process = stack.enter_context(subprocess.Popen(command, env=env, text=True, **pipes))
    stack.callback(process.kill)
    return process


def step(ranks):
    """Has each rank do its work once. Returns whether it has the port, its host's name, and its shared memory."""
    for process in ranks.values():
        print(file=process.stdin, flush=True)
    return {rank: tuple(process.stdout.readline().split()) for rank, process in ranks.items()}


def check_panels(prometheus, job):
    def panel(title, **chosen):
        return shown(prometheus, title, time.time(), "5m", job=job, **chosen)

    imbalance = {f"{job}: solve": 3 / 1.5 - 1, f"{job}: save": 0}
    assert panel("Top regions by imbalance") == pytest.approx(imbalance)
    assert panel("Slowest ranks", region="solve") == pytest.approx({f"{job}: solve on rank 2": 6})
    # Rates are extrapolated from each series' own times, but a host's ranks are scraped together.
    assert panel("Imbalance")[f"{job}: solve"] > 0.3
    rates = panel("Time per second by rank", region="solve")
    assert (len(rates), max(rates, key=rates.get)) == (4, f"{job}: solve on rank 2")
    medians = {f"{job}: solve {rank}": 3 if rank == 2 else 1 for rank in range(4)}
    assert panel("p50", region="solve", label="rank") == pytest.approx(medians, rel=0.045)
    until(lambda: panel("Ranks") == {job: 4})


def test_each_hosts_port_serves_its_ranks_and_pushes_carry_the_rank(hosts, stack, tmp_path, default_spool_dir):
    ports = [host.publish(PORT) for host in hosts]
    prometheus, collector = start_prometheus(stack, scraped=ports), start_collector(stack)
    ranks = {rank: start_rank(stack, tmp_path, rank, hosts[rank // 2], collector) for rank in range(4)}

    def await_counts(pushed, scraped):
        expected = {(str(rank), f"127.0.0.1:{ports[rank // 2]}"): count for rank, count in scraped.items()}
        until(lambda: prometheus.values(COUNT.replace("}", ', job="scraped"}'), "rank", "instance") == expected)
        expected = {str(rank): count for rank, count in pushed.items()}
        until(lambda: prometheus.values(COUNT.replace("}", ', job="pushed"}'), "rank") == expected)

    for count in (1, 2):
        answers = step(ranks)
        await_counts(dict.fromkeys(ranks, count), dict.fromkeys(ranks, count))
    assert [name for _, name, _ in answers.values()] == ["node0", "node0", "node1", "node1"]
    assert len({memory for *_, memory in answers.values()}) == 2
    for job in ("pushed", "scraped"):
        check_panels(prometheus, job)
    assert choices(prometheus, DASHBOARDS["ranks"]) == {"job": {"pushed", "scraped"}, "region": {"solve", "save"}}
    titles = {panel["title"] for panel in DASHBOARDS["ranks"]["panels"]}
    until(lambda: titles.isdisjoint(without_data(prometheus, "5m")))  # as range queries too

    # On one host the rank that has the port ends in good order, and on the other it is killed.
    ended, killed = (rank for rank, (is_serving, *_) in answers.items() if is_serving == "True")
    assert ranks.pop(ended).communicate(timeout=60) == ("", "")
    ranks.pop(killed).kill()
    step(ranks)
    await_counts({ended: 2, killed: 2} | dict.fromkeys(ranks, 3), dict.fromkeys(ranks, 3))
    assert [process.communicate(timeout=60) for process in ranks.values()] == [("", "")] * 2
