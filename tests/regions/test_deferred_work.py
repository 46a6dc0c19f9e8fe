"""Decorating what is not a plain function, and functions whose work happens after they return."""

import asyncio
import contextlib
import functools
import pickle
import types
import warnings

import cloudpickle
import pytest
from asgiref.sync import markcoroutinefunction
from opentelemetry import baggage, context, trace

from otelprof import ProfilingRegion, ScopedProfiling
from otelprof.testing import capture


@pytest.fixture
def captured():
    with capture() as captured:
        yield captured
        assert trace.get_current_span() is trace.INVALID_SPAN


def mark(name="work"):
    with ProfilingRegion(name):
        pass


def assert_inside(captured, outer, *names):
    outer = captured.span(outer)
    for span in map(captured.span, names):
        assert span.parent.span_id == outer.context.span_id
        assert outer.start_time <= span.start_time <= span.end_time <= outer.end_time


def through(function):
    """The commonest decorator, which hides what kind of function it wraps."""
    return functools.wraps(function)(lambda *args: function(*args))


async def coroutine():
    await asyncio.sleep(0)
    mark()
    return 1


def generator():
    mark()
    yield 1


async def async_generator():
    mark()
    yield 1


async def first_of(items):
    [item] = [item async for item in items]
    return item


async def awaited(awaitable):
    return await awaitable


@types.coroutine
def old_coroutine():
    yield
    mark()
    return 1


@pytest.mark.parametrize("decorator", [ProfilingRegion, ScopedProfiling, ProfilingRegion("called")])
@pytest.mark.parametrize(
    "kind", [property, functools.cached_property, functools.partialmethod, functools.singledispatchmethod]
)
def test_a_descriptor_is_refused_and_never_taken_for_a_name(decorator, kind):
    with pytest.raises(TypeError, match="below @property"):
        decorator(kind(lambda self: 64))


@pytest.mark.parametrize(
    ("function", "run"),
    [
        (through(coroutine), asyncio.run),
        (functools.partial(through(through(coroutine))), asyncio.run),
        (markcoroutinefunction(lambda: coroutine()), asyncio.run),
        (through(generator), sum),
        (through(async_generator), lambda items: asyncio.run(first_of(items))),
        (old_coroutine, lambda each: asyncio.run(awaited(each))),
        (through(old_coroutine), lambda each: asyncio.run(awaited(each))),
        (functools.wraps(generator)(lambda: list(generator())), sum),
    ],
)
def test_the_region_covers_work_that_is_done_after_the_call(function, run):
    decorated = ProfilingRegion("call")(function)
    assert run(decorated()) == 1
    with capture() as captured:
        assert run(decorated()) == 1
        assert_inside(captured, "call", "work")
        assert trace.get_current_span() is trace.INVALID_SPAN


def test_what_a_wrapper_does_at_once_is_still_done_at_once(captured):
    @ProfilingRegion("call")
    @functools.wraps(coroutine)
    def checked(is_allowed):
        mark("check" if is_allowed else "refusal")
        if not is_allowed:
            raise PermissionError
        return coroutine()

    waiting = checked(True)
    assert captured.names == ["check"] and waiting.__qualname__ == "coroutine"
    assert asyncio.run(waiting) == 1
    assert_inside(captured, "call", "check", "work")
    with pytest.raises(PermissionError):
        checked(False)
    assert not captured.spans[-1].status.is_ok


def test_work_that_never_runs_ends_its_region_and_adds_no_warning(captured):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        ProfilingRegion("closed")(through(coroutine))().close()
        ProfilingRegion("dropped")(through(generator))()
        ProfilingRegion("forgotten")(through(coroutine))()
    assert [str(each.message) for each in caught] == ["coroutine 'coroutine' was never awaited"]
    caught.clear()  # a warning holds its coroutine
    assert captured.names == ["closed", "dropped", "forgotten"]


def test_a_generator_that_its_wrapper_has_started_is_returned_as_it_is(captured):
    started = generator()
    next(started)
    assert ProfilingRegion("call")(functools.wraps(generator)(lambda: started))() is started
    assert captured.names == ["work", "call"]


@contextlib.contextmanager
def transaction(user):
    mark("begin")
    token = context.attach(baggage.set_baggage("user", user))
    try:
        with contextlib.suppress(KeyError):
            yield user
    finally:
        context.detach(token)
        mark("commit")


@pytest.mark.parametrize("function", [transaction, through(transaction)])
def test_the_region_covers_a_context_managers_whole_block(captured, function):
    with ProfilingRegion("transaction")(function)("a") as value:
        assert value == baggage.get_baggage("user") == "a"
        mark()
        raise KeyError
    assert_inside(captured, "transaction", "begin", "work", "commit")
    assert captured.span("transaction").status.is_ok


def test_a_context_manager_still_raises_decorates_and_pickles(captured):
    decorated = pickle.loads(cloudpickle.dumps(ProfilingRegion("transaction")(through(transaction))))
    with pytest.raises(TypeError):
        decorated()
    with pytest.raises(StopIteration), decorated("a"):
        raise StopIteration
    function = decorated("b")(lambda: baggage.get_baggage("user"))
    assert (function(), function()) == ("b", "b")
    assert [span.status.is_ok for span in captured.spans if span.name == "transaction"] == [False, True, True]


def test_the_region_covers_an_async_context_managers_whole_block(captured):
    @ProfilingRegion("connection")
    @contextlib.asynccontextmanager
    async def connection():
        yield await coroutine()
        mark("close")

    async def main():
        async with connection() as value:
            mark("query")
        return value

    assert asyncio.run(main()) == 1
    assert_inside(captured, "connection", "work", "query", "close")


def test_a_context_manager_that_became_something_else_says_so():
    with pytest.warns(RuntimeWarning, match="returned int, and is not timed"):
        assert ProfilingRegion(functools.wraps(transaction)(lambda: 1))() == 1
