"""What each kind of exception leaves on the region that it passes through."""

import asyncio
import contextlib
import signal
import sys

import gevent
import pytest
import trio

from otelprof import ProfilingRegion
from otelprof.testing import capture

if sys.version_info < (3, 11):
    from exceptiongroup import BaseExceptionGroup


def outcome(captured):
    span = captured.span("region")
    marks = {name for name in ("cancelled", "unfinished") if span.attributes.get(f"otelprof.{name}")}
    return marks if span.status.is_ok else marks | {"error"}


def group(*members):
    return BaseExceptionGroup("group", members)


@pytest.mark.parametrize(
    ("exception", "expected"),
    [
        (group(ValueError()), {"error"}),
        (group(ValueError(), asyncio.CancelledError()), {"error", "cancelled"}),
        (group(group(group(KeyboardInterrupt())), asyncio.CancelledError()), {"unfinished", "cancelled"}),
        (group(SystemExit(), GeneratorExit()), set()),
        (gevent.GreenletExit(), {"cancelled"}),
        (gevent.Timeout(), {"cancelled"}),
    ],
    ids=repr,
)
def test_every_member_of_a_group_counts(exception, expected):
    with capture() as captured, pytest.raises(BaseException) as raised, ProfilingRegion("region"):
        raise exception
    assert raised.value is exception and outcome(captured) == expected
    assert len(captured.span("region").events) == ("error" in expected)


def test_a_trio_timeout_is_a_cancellation():
    async def main():
        with trio.move_on_after(0.01), ProfilingRegion("region"):
            await trio.sleep_forever()

    with capture() as captured:
        trio.run(main)
    assert outcome(captured) == {"cancelled"}


def test_ctrl_c_in_a_trio_nursery_leaves_the_region_unfinished():
    async def interrupt():
        signal.raise_signal(signal.SIGINT)
        await trio.sleep_forever()

    async def main():
        with ProfilingRegion("region"):
            async with trio.open_nursery() as nursery:
                nursery.start_soon(interrupt)

    with capture() as captured, contextlib.suppress(BaseExceptionGroup, KeyboardInterrupt):
        trio.run(main)
    assert outcome(captured) == {"unfinished"}
