"""The demo, as its real consumers see it."""

import pytest

from tests.support import perfetto
from tests.support.collectors import forwarding_collector
from tests.support.programs import run_cli, until
from tests.support.receivers import receiver
from tests.support.traces import assert_no_orphans, count_names, read_spans


@pytest.mark.parametrize("suffix", ["pftrace", "json"])
def test_perfetto_shows_what_was_recorded(tmp_path, suffix):
    shown = run_cli(tmp_path, "demo").stdout
    assert "stencil" in shown and "ui.perfetto.dev" in shown and (tmp_path / "otelprof-demo.pftrace").exists()
    run_cli(tmp_path, "convert", "otelprof-demo.otlp", "-o", f"demo.{suffix}")
    spans = read_spans(tmp_path / "otelprof-demo.otlp")
    assert_no_orphans(spans)
    slices, samples, flows = perfetto.checked_query(
        tmp_path / f"demo.{suffix}",
        "select name, ts - (select min(ts) from slice) as ts, dur from slice where name != 'checkpoint'",
        "select value from counter join counter_track t on track_id = t.id where name glob 'residual*' order by ts",
        "select a.name as source, b.name as target from flow join slice a on a.id = slice_out "
        "join slice b on b.id = slice_in",
    )
    origin = min(span.start_time_unix_nano for span in spans)
    assert sorted(tuple(row.values()) for row in slices) == sorted(
        (span.name, span.start_time_unix_nano - origin, span.end_time_unix_nano - span.start_time_unix_nano)
        for span in spans
    )
    residuals = [row["value"] for row in samples]
    assert len(residuals) == 10 and residuals[0] == 25 and residuals == sorted(residuals, reverse=True)
    assert flows == [{"source": "sweep", "target": "strip"}] * count_names(spans)["strip"]


def test_a_real_collector_accepts_it(tmp_path):
    with receiver() as sink, forwarding_collector(sink.url) as collector:
        run_cli(tmp_path, "demo", "--endpoint", collector.urls["http/protobuf"])
        recorded = read_spans(tmp_path / "otelprof-demo.otlp")
        until(lambda: len(sink.spans()) >= len(recorded))
    for span in recorded:
        span.status.SetInParent()  # the Collector writes an empty status where there is none
    assert {span.span_id: span.message for span in sink.spans()} == {span.span_id: span.message for span in recorded}
