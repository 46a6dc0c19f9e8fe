import inspect
import re
from pathlib import Path

import pytest

from otelprof import ProfilingRegion, TracingSession, settings
from otelprof.offline._text import parse_duration
from otelprof.settings import SETTINGS, SettingError, Settings, resolve
from tests.instrumentor.support import messages, names_in, run
from tests.support.receivers import receiver
from tests.support.tools import ROOT

pytestmark = pytest.mark.filterwarnings("error")

SDK_KEYWORDS = ["span_processors", "sampler", "resource"]
UPSTREAM = [
    ("CELER_ENABLE_PROFILING", "1", "enabled", True, "0"),
    ("SHAM_PROFILING", "1", "enabled", True, "0"),
    ("CELER_PERFETTO_BUFFER_SIZE_MB", "64", "buffer_size_mb", 64, "20"),
    ("SHAM_PROF_EVENT_RECORD_THRES", "1e-5", "threshold", 1e-5, "0"),
    ("SHAM_PROF_USE_COMPLETE_EVENT", "0", "complete_events", False, "1"),
    ("SHAM_PROF_USE_NVTX", "1", "backends", ("nvtx",), "none"),
    ("TPETRA_TIMING", "A, B", "groups", ("A", "B"), ","),
    ("NRN_PROFILE_REGIONS", "a b, c", "regions", ("a b", "c"), ","),
    ("VT_PERF_AUTO_GROUP", "on", "perf_auto_group", True, "off"),
]


@pytest.mark.parametrize(("variable", "text", "name", "value", "default_text"), UPSTREAM)
def test_an_upstream_variable_counts_unless_ours_is_set(monkeypatch, variable, text, name, value, default_text):
    monkeypatch.setenv(variable, text)
    assert getattr(resolve(), name) == value
    monkeypatch.setenv(SETTINGS[name].metadata["variables"][0], default_text)
    assert getattr(resolve(), name) == SETTINGS[name].default
    assert getattr(resolve(**{name: value}), name) == value


def test_vts_events(monkeypatch):
    monkeypatch.setenv("VT_EVENTS", "{cycles,instructions}!")
    monkeypatch.setenv("VT_PERF_AUTO_GROUP_MAX_SIZE", "4")
    assert (resolve().events, resolve().perf_auto_group_max_size) == ("{cycles,instructions}!", 4)


@pytest.mark.parametrize(
    ("spellings", "value"), [("1 t Y TRUE Yes oN", True), ("0 f N FALSE No oFF", False)], ids=["true", "false"]
)
def test_booleans(monkeypatch, spellings, value):
    for spelling in spellings.split():
        monkeypatch.setenv("OTELPROF_ENABLE", f" {spelling}\r")
        monkeypatch.setenv("SHAM_PROF_USE_COMPLETE_EVENT", spelling)
        assert resolve().enabled is resolve().complete_events is value


def test_celeritas_auto_is_the_default(monkeypatch):
    monkeypatch.setenv("CELER_ENABLE_PROFILING", "Auto")
    assert not resolve().enabled


BAD = [
    ("enabled", "maybe"),
    ("filename", "run.txt"),
    ("prometheus_port", "70000"),
    ("prometheus_port", "80.5"),
    ("buffer_size_mb", "lots"),
    ("buffer_size_mb", "0"),
    ("threshold", "-1"),
    ("threshold", "nan"),
    ("threshold", "10 minutes"),
    ("threshold", "5m"),
    ("perf_auto_group_max_size", "0"),
    ("kernel", "everything"),
    ("sources", "raja"),
    ("close_timeout", "inf"),
]


@pytest.mark.parametrize(("name", "value"), BAD)
def test_a_bad_argument_raises_and_a_bad_variable_warns_in_the_same_words(monkeypatch, name, value):
    with pytest.raises(SettingError, match=f"^{name} must be .*, not '{value}'$") as raised:
        TracingSession(**{name: value})
    variable = SETTINGS[name].metadata["variables"][0]
    monkeypatch.setenv(variable, value)
    with pytest.warns(RuntimeWarning) as caught:
        assert getattr(resolve(), name) == getattr(resolve(), name) == SETTINGS[name].default
    assert messages(caught) == [f"otelprof: {str(raised.value).replace(name, variable, 1)}; using the default"]


@pytest.mark.parametrize("name", SETTINGS)
@pytest.mark.parametrize("value", [object(), [1], {"a": 1}.values(), float("nan")], ids=lambda value: type(value))
def test_an_argument_of_the_wrong_type_raises_our_error(name, value):
    with pytest.raises(SettingError, match=f"^{name} must be"):
        TracingSession(**{name: value})


@pytest.mark.parametrize(
    ("typed", "hint"),
    [
        ("OTELPROF_ENABLED", "did you mean OTELPROF_ENABLE?"),
        ("OTELPROF_TRESHOLD", "did you mean OTELPROF_THRESHOLD?"),
        ("OTELPROF_BACKEND", "did you mean OTELPROF_BACKENDS?"),
        ("OTELPROF_FILENAME", "did you mean OTELPROF_OUTPUT?"),
        ("OTELPROF_INCLUDE", "did you mean OTELPROF_REGIONS?"),
        ("OTELPROF_ENDPOINT", "did you mean OTEL_EXPORTER_OTLP_ENDPOINT?"),
        ("OTELPROF_SERVICE_NAME", "did you mean OTEL_SERVICE_NAME?"),
        ("otelprof_enable", "did you mean OTELPROF_ENABLE?"),
        ("OTELPROF_ZZZ", "`otelprof doctor` lists the settings"),
    ],
)
def test_an_unknown_variable_gets_a_hint(monkeypatch, typed, hint):
    monkeypatch.setenv(typed, "1")
    with pytest.warns(RuntimeWarning) as caught:
        TracingSession().close(), TracingSession().close()
    assert messages(caught) == [f"otelprof: {typed} is not a setting and is ignored; {hint}"]


def test_typos_in_a_job_script_cost_neither_the_job_nor_its_trace(tmp_path):
    typos = {"OTELPROF_THRESHOLD": "ten", "CELER_PERFETTO_BUFFER_SIZE_MB": "big", "OTELPROF_BACKENDS": "nvtz"}
    source = "with TracingSession('run.otlp'), ProfilingRegion('a'): pass"
    done = run(tmp_path, source, OTELPROF_ENABLE="1", PYTHONWARNINGS="error::RuntimeWarning", **typos)
    assert [done.stderr.count(variable) for variable in typos] == [1, 1, 1]
    assert names_in(tmp_path / "run.otlp") == ["a"]


def test_celeritas_in_process_mode(monkeypatch, tmp_path):
    path = tmp_path / "run.otlp"
    with pytest.warns(RuntimeWarning, match="OTELPROF_ENABLE=1"), TracingSession(path) as session:
        assert (bool(session), TracingSession.flush(), path.exists()) == (False, True, False)
    monkeypatch.setenv("CELER_ENABLE_PROFILING", "1")
    with TracingSession(path) as session:
        with ProfilingRegion("a"):
            session.start()
        assert (bool(session), TracingSession.flush(), names_in(path)) == (True, True, ["a"])
    assert not session


@pytest.mark.parametrize("arguments", [(), ("",)])
def test_celeritas_system_mode(monkeypatch, arguments):
    monkeypatch.setenv("CELER_ENABLE_PROFILING", "1")
    with receiver() as collector:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url)
        with TracingSession(*arguments), ProfilingRegion("a"):
            pass
        assert [span.name for span in collector.spans()] == ["a"]


def test_every_setting_is_a_keyword_of_the_session():
    keywords = inspect.signature(TracingSession).parameters
    assert sorted(keywords) == sorted([*SETTINGS, *SDK_KEYWORDS])


def reference():
    """The page's rows by setting: its variables, its default, and whether `configure` takes it."""
    text = (ROOT / "docs/settings.md").read_text()
    rows = re.findall(r"^\| `(\w+)`( ↻)? \|([^|]*)\|([^|]*)\|[^|]+\|$", text, re.MULTILINE)
    return {name: (re.findall(r"`(\w+)`", found), default.strip(), bool(mark)) for name, mark, found, default in rows}


def test_the_reference_has_every_setting_and_no_other():
    assert sorted(reference()) == sorted([*SETTINGS, *SDK_KEYWORDS])


@pytest.mark.parametrize("name", SETTINGS)
def test_the_reference_is_true(name):
    variables, default, is_changeable = reference()[name]
    read = SETTINGS[name].metadata["variables"]
    assert tuple(variables[: len(read)]) == read
    assert is_changeable == (name in inspect.signature(TracingSession.configure).parameters)
    if literal := re.fullmatch(r"`(.*)`", default):
        assert settings.check_argument(name, literal[1]) == getattr(Settings(), name)
    else:
        assert getattr(Settings(), name) in (None, ())


def test_the_docs_name_every_variable_that_is_read_and_invent_none():
    in_code = set(re.findall(r'"([A-Z]+_[A-Z_]+)"', Path(settings.__file__).read_text()))
    pages = {page: (ROOT / f"docs/{page}.md").read_text() for page in ("settings", "other-tools")}
    assert in_code <= set(re.findall(r"[A-Z]+_[A-Z_]+", pages["settings"]))
    assert {name for name in in_code if not name.startswith("OTEL")} <= set(re.findall(r"\w+", pages["other-tools"]))
    assert set(re.findall(r"OTELPROF_[A-Z_]+", "".join(pages.values()))) <= in_code


@pytest.mark.parametrize(
    ("text", "ns"), [("1e-5", 10_000), (" 10 µs", 10_000), ("2.5MS", 2_500_000), (".5s", 5 * 10**8), ("1_000ns", 1000)]
)
def test_settings_and_commands_read_a_duration_alike(text, ns):
    assert (resolve(threshold=text).threshold, parse_duration(text)) == (ns / 10**9, ns)
