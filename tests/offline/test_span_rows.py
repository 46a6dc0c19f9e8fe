"""The table of spans, as CSV and as a DataFrame."""

import csv
import json
import sys

import pandas
import pytest
from opentelemetry.proto.trace.v1.trace_pb2 import Status

from otelprof.offline import Filter, convert, load
from tests.offline.samples import EPOCH, TRACE_ID, batch, counter, otlp_file, span
from tests.support.programs import run_cli

ATTRIBUTES = {"big": 2**60 + 1, "ratio": -0.5, "ok": True, "list": [1, "é"], "raw": b"\1\2", "name": "shadow"}


@pytest.fixture
def run(tmp_path):
    failed = Status(code=Status.STATUS_CODE_ERROR, message="no, it\nfailed")
    spans = [
        span("root", 1, 0, 100, thread=7, kind=2),
        span("café", 2, 10, 40, parent=1, thread=7, attributes=ATTRIBUTES, status=failed),
    ]
    return otlp_file(tmp_path, batch(spans, rank=3), counter("level", [(1, 2)]))


def rows_of(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_csv_has_a_row_for_each_span(run, tmp_path):
    done = run_cli(tmp_path, "convert", run, "-o", "spans.CSV")
    assert "1 counter sample left out" in done.stderr
    assert done.stderr.endswith("Wrote 2 spans to spans.CSV\n")
    root, child = rows_of(tmp_path / "spans.CSV")
    assert (root["parent_id"], root["kind"], root["status"], root["attributes.big"]) == ("", "server", "UNSET", "")
    assert child == {
        "name": "café",
        "start_ns": str(EPOCH + 10),
        "end_ns": str(EPOCH + 40),
        "duration_ns": "30",
        "trace_id": TRACE_ID.hex(),
        "span_id": "0000000000000002",
        "parent_id": "0000000000000001",
        "service": "app",
        "host": "node1",
        "pid": "100",
        "rank": "3",
        "thread_id": "7",
        "thread_name": "worker-7",
        "kind": "unspecified",
        "status": "ERROR",
        "status_message": "no, it\nfailed",
        "attributes.big": str(2**60 + 1),
        "attributes.list": '[1,"é"]',
        "attributes.name": "shadow",
        "attributes.ok": "True",
        "attributes.ratio": "-0.5",
        "attributes.raw": "0102",
    }


@pytest.mark.parametrize("text", ["=1+1", "+1", "-cmd", "@SUM(A1)", "\t=1", "\r=1"])
def test_text_that_looks_like_a_formula_stays_text(tmp_path, text):
    marked = span(text, 1, 0, 1, attributes={text: text, "thread.name": text}, status=Status(message=text))
    convert(otlp_file(tmp_path, batch([marked], service=text, host=text)), tmp_path / "spans.csv")
    [row] = rows_of(tmp_path / "spans.csv")
    columns = ("name", "service", "host", "thread_name", "status_message", f"attributes.{text}")
    assert {row[column] for column in columns} == {f"'{text}"}


def test_the_data_frame_has_the_same_columns_with_exact_values(run, tmp_path):
    frame = convert(run, tmp_path / "spans.csv").to_pandas()
    assert list(frame.columns) == list(pandas.read_csv(tmp_path / "spans.csv").columns)
    root, child = (row for _, row in frame.iterrows())
    assert {key: child[f"attributes.{key}"] for key in ATTRIBUTES} == ATTRIBUTES
    assert (child["start_ns"], child["end_ns"], child["parent_id"]) == (EPOCH + 10, EPOCH + 40, root["span_id"])
    assert root[["parent_id", "attributes.big", "attributes.ratio", "attributes.ok"]].isna().all()
    assert frame.groupby("name")["duration_ns"].sum().to_dict() == {"root": 100, "café": 30}


def test_an_empty_table_has_its_columns_and_their_types(run):
    whole, empty = load(run).to_pandas(), load(run, keep=Filter(names=["none"])).to_pandas()
    assert (len(empty), empty.dtypes.to_dict()) == (0, whole.dtypes.iloc[:16].to_dict())


def test_keys_that_are_made_from_data_share_one_column(tmp_path):
    spans = [span("a", n, 0, 1, attributes={f"key{n}": n, "usual": n}) for n in range(1, 301)]
    convert(otlp_file(tmp_path, batch(spans)), tmp_path / "spans.csv")
    rows = rows_of(tmp_path / "spans.csv")
    assert len(rows[0]) == 16 + 200 + 1
    for n, row in enumerate(rows, 1):
        assert row["attributes.usual"] == str(n)
        assert row.get(f"attributes.key{n}") == str(n) or json.loads(row["other_attributes"]) == {f"key{n}": n}


def test_without_pandas_the_error_says_how_to_get_it(run, monkeypatch):
    monkeypatch.setitem(sys.modules, "pandas", None)
    with pytest.raises(ImportError, match=r"pip install 'otelprof\[pandas\]'"):
        load(run).to_pandas()
