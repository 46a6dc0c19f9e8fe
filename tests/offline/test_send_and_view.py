import os
import subprocess
import sys
import threading
from contextlib import contextmanager
from urllib.error import HTTPError
from urllib.parse import urljoin
from urllib.request import urlopen

import pytest

from otelprof.offline import convert
from otelprof.offline.viewer import open_viewer
from tests.offline.samples import FORMATS, TOLD, batch, otlp_file, span
from tests.support import browser, perfetto
from tests.support.programs import run_cli, until
from tests.support.receivers import receiver


@pytest.mark.parametrize("protocol", ["http/protobuf", "grpc"])
def test_send_delivers_every_span(tmp_path, protocol):
    (tmp_path / "chrome.json").write_bytes(FORMATS["chrome"])
    big = otlp_file(tmp_path, batch([span("big", n, 0, 1, attributes={"v": "x" * 10_000}) for n in range(1, 601)]))
    with receiver(protocol) as collector:
        environment = {"OTEL_EXPORTER_OTLP_PROTOCOL": protocol}
        done = run_cli(tmp_path, "send", "chrome.json", big, "--endpoint", collector.url, env=environment)
        arrived = collector.spans()
    assert done.stderr == "Sent 602 spans\n"
    assert len({each.span_id for each in arrived}) == len(arrived) == 602
    assert [(each.name, each.start_time_unix_nano) for each in arrived[:2]] == [(told[0], told[2]) for told in TOLD]
    assert arrived[0].parent_span_id == arrived[1].span_id


def test_send_to_a_dead_collector_fails_with_the_count(tmp_path):
    path = otlp_file(tmp_path, batch([span("a", n, 0, 1, attributes={"v": "x" * 10_000}) for n in range(1, 301)]))
    endpoint = os.environ["OTEL_EXPORTER_OTLP_ENDPOINT"]  # this test's own port, which refuses
    done = run_cli(tmp_path, "send", path, "--endpoint", endpoint, "--timeout", "200ms", status=1)
    assert done.stderr.startswith("otelprof: sent 0 of 300 spans (300 unreachable): ")


@contextmanager
def viewing(path, ui):
    command = [sys.executable, "-m", "otelprof", "view", path, "--no-browser", "--ui", ui]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, text=True, env={**os.environ, "TMPDIR": str(path.parent)}
    ) as server:
        try:
            yield server.stdout.readline().strip()
        finally:
            server.terminate()
    assert server.returncode == 0
    assert not list(path.parent.glob("otelprof-view-*"))


def test_view_converts_and_opens_the_real_ui(tmp_path):
    (tmp_path / "trace.json").write_bytes(FORMATS["jaeger"])
    with (
        browser.serve(perfetto.ui_folder()) as ui,
        viewing(tmp_path / "trace.json", f"{ui}/?testing=1") as url,
        browser.page(ui, url.rstrip("/")) as page,
    ):
        page.goto(url)
        frame = until(lambda: page.locator("iframe").element_handle().content_frame())
        perfetto.wait_until_loaded(frame)
        names = "app.trace.engine.query('select group_concat(name) as n from slice').then(r => r.iter({}).get('n'))"
        assert frame.evaluate(names) == "root,café"
        assert page.locator("#waiting").count() == 0


def test_view_serves_a_perfetto_file_as_it_is_and_nothing_else(tmp_path):
    convert(otlp_file(tmp_path, batch([span("a", 1, 0, 1)])), tmp_path / "run.pftrace")
    path = (tmp_path / "run.pftrace").rename(tmp_path / "nameless")
    with viewing(path, os.environ["OTEL_EXPORTER_OTLP_ENDPOINT"]) as url:
        assert url.startswith("http://127.0.0.1:")
        with urlopen(url + "trace") as response:
            assert response.read() == path.read_bytes()
        for other in ("/", "/trace", "run.otlp"):
            with pytest.raises(HTTPError, match="404"):
                urlopen(urljoin(url, other))


def test_a_viewer_serves_from_a_thread_until_it_is_shut_down(tmp_path):
    path = otlp_file(tmp_path, batch([span("a", 1, 0, 1, parent=9)]))
    with open_viewer(path, ui=os.environ["OTEL_EXPORTER_OTLP_ENDPOINT"]) as viewer:
        serving = threading.Thread(target=viewer.serve_forever, daemon=True)
        serving.start()
        with urlopen(viewer.url) as response:
            assert b"run.otlp" in response.read()
        viewer.shutdown()
        serving.join(60)
    assert not serving.is_alive()
    assert viewer.warnings[0].startswith("1 orphan span")
