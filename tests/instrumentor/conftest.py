import sys

import pytest

from tests.instrumentor.support import Listener

ENTRY_POINTS = """\
[otelprof.backends]
listener = tests.instrumentor.support:Listener
faulty = tests.instrumentor.support:Faulty
incomplete = a_library_that_is_missing:Backend
"""


@pytest.fixture(autouse=True)
def without_greenlets(monkeypatch):
    """The browser's driver imports greenlet, with which any region may be suspended, and so is not pushed."""
    monkeypatch.delitem(sys.modules, "greenlet", raising=False)


@pytest.fixture
def calls(tmp_path, monkeypatch):
    """Installs a package that provides back ends, and gives the list of the calls that they get."""
    metadata = tmp_path / "site/more_backends-1.0.dist-info"
    metadata.mkdir(parents=True)
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: more-backends\nVersion: 1.0\n")
    (metadata / "entry_points.txt").write_text(ENTRY_POINTS)
    monkeypatch.syspath_prepend(metadata.parent)
    monkeypatch.setattr(Listener, "calls", [])
    return Listener.calls
