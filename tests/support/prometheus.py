"""Scraping, and real Prometheus and promtool."""

import json
import subprocess
from contextlib import contextmanager
from dataclasses import dataclass
from urllib.error import HTTPError
from urllib.parse import urlencode
from urllib.request import Request, urlopen

from prometheus_client.openmetrics.parser import text_string_to_metric_families as parse_openmetrics
from prometheus_client.parser import text_string_to_metric_families as parse_text

from tests.support import tools
from tests.support.ports import free_ports
from tests.support.programs import until

OPENMETRICS = "application/openmetrics-text; version=1.0.0"


class Exposition:
    """Parsed strictly, if it is OpenMetrics."""

    def __init__(self, text):
        self.text = text
        parse = parse_openmetrics if text.endswith("# EOF\n") else parse_text
        self.samples = [sample for family in parse(text) for sample in family.samples]

    def select(self, name, **labels):
        return [sample for sample in self.samples if sample.name == name and labels.items() <= sample.labels.items()]

    def value(self, name, **labels):
        """The value of the one matching sample; None if there is none."""
        found = self.select(name, **labels)
        assert len(found) <= 1, found
        return found[0].value if found else None


def scrape(port, accept=OPENMETRICS, path="/metrics"):
    with urlopen(Request(f"http://127.0.0.1:{port}{path}", headers={"Accept": accept}), timeout=30) as response:
        return Exposition(response.read().decode())


def promtool(*args, text=None):
    return subprocess.run([tools.program("promtool"), *args], input=text, capture_output=True, text=True, timeout=60)


def lint(text):
    """What `promtool check metrics` objects to."""
    return promtool("check", "metrics", text=text).stderr.splitlines()


@dataclass(frozen=True)
class Prometheus:
    url: str

    def get(self, endpoint, **parameters):
        try:
            with urlopen(f"{self.url}/api/v1/{endpoint}?{urlencode(parameters)}", timeout=30) as response:
                return json.load(response)["data"]
        except HTTPError as error:
            assert error.code == 503, f"{parameters}: {error.read().decode()}"  # 503: still starting
            raise

    def query(self, expression, **parameters):
        """Each series' labels and value."""
        found = self.get("query", query=expression, **parameters)["result"]
        return [(series["metric"], float(series["value"][1])) for series in found]

    def values(self, expression, *labels):
        """Each series' value, by its one label or a tuple of several. A label that it lacks is None."""
        found = [(tuple(map(series.get, labels)), value) for series, value in self.query(expression)]
        assert len(dict(found)) == len(found), found
        return {key[0] if len(labels) == 1 else key: value for key, value in found}

    def exemplars(self, expression):
        return [one for series in self.get("query_exemplars", query=expression) or () for one in series["exemplars"]]


def start_prometheus(stack, **ports):
    """The stack's server, but quicker. It also scrapes each keyword's loopback port, or list of them, as that job."""
    groups = [
        {"targets": [f"127.0.0.1:{port}"], "labels": {"job": job}}
        for job, given in ports.items()
        for port in (given if isinstance(given, list) else [given])
    ]
    stack.file("prometheus", "/etc/prometheus/targets.yml").write_text(json.dumps(groups))
    with stack.editing("prometheus") as config:
        config["global"] |= {"scrape_interval": "1s", "evaluation_interval": "1s"}
    stack.start("prometheus", "--scrape.discovery-reload-interval=100ms")
    server = Prometheus(stack.url("prometheus", 9090))
    until(lambda: server.query("vector(1)"))
    return server


@contextmanager
def prometheus(folder, **ports):
    """A server that scrapes each keyword's loopback port twice a second, as the job of that name."""
    jobs = [{"job_name": job, "static_configs": [{"targets": [f"127.0.0.1:{port}"]}]} for job, port in ports.items()]
    config = folder / "prometheus.yml"
    config.write_text(json.dumps({"global": {"scrape_interval": "500ms"}, "scrape_configs": jobs}))
    [port] = free_ports(1)
    command = [
        tools.program("prometheus"),
        f"--config.file={config}",
        f"--storage.tsdb.path={folder / 'tsdb'}",
        f"--web.listen-address=127.0.0.1:{port}",
        "--enable-feature=exemplar-storage",
        "--scrape.discovery-reload-interval=100ms",
    ]
    with (folder / "prometheus.log").open("w") as log, subprocess.Popen(command, stderr=log) as process:
        try:
            server = Prometheus(f"http://127.0.0.1:{port}")
            until(lambda: server.query("vector(1)"))
            yield server
        finally:
            process.kill()
