"""Whatever stress.py does to its processes, each span arrives once, its files stay intact, and nothing hangs."""

import re
from collections import Counter

import pytest

from tests.hosts import stress
from tests.support.traces import assert_each_once, read_losses, read_spans, unfinished

CASES = [
    *(pytest.param(0, [trouble], id=trouble) for trouble in stress.TROUBLES),
    *(pytest.param(seed, stress.TROUBLES, id=f"all-{seed}") for seed in range(1, 4)),
    *(pytest.param(seed, stress.TROUBLES, id=f"all-{seed}", marks=pytest.mark.soak) for seed in range(4, 44)),
]


@pytest.mark.parametrize(("seed", "troubles"), CASES)
def test_the_file_has_what_was_recorded(tmp_path, launch, seed, troubles):
    assert launch(stress.__file__, seed, *troubles).wait(60) == 0
    # Ctrl-C's tracebacks quote source lines, and any error that was being handled just then. Neither counts.
    log = re.sub(r".*\[Errno.*\n\nDuring handling", "", (tmp_path / "log").read_text())
    assert [word for word in ("AssertionError", "OSError:", "[Errno", "otelprof:") if word in log] == []
    # A process may be killed between making a file and filling it.
    assert [path.name for path in tmp_path.glob("own-*") if path.read_bytes() not in (path.name.encode(), b"")] == []

    progress = (tmp_path / "progress").read_bytes()
    begun = {number for number, state in enumerate(progress) if state}
    ended = {number for number in begun if progress[number] == stress.ENDED}
    assert max(ended) > stress.NUMBERS_EACH, "no worker recorded anything"
    spans = read_spans(tmp_path / "run.otlp")
    arrived = Counter(span.attributes.get("number") for span in spans)
    del arrived[None]  # a region that was open at a kill has no attributes
    assert ended - arrived.keys() == set()
    assert arrived.keys() - begun == set()
    assert set(arrived.values()) == {1}
    assert_each_once(spans)
    assert len(spans) <= len(begun)
    assert len(unfinished(spans)) <= len(begun - ended)
    assert not read_losses(tmp_path / "run.otlp")
