"""Regions as scopes: nesting, decorators, tasks, threads and exits in the wrong order."""

import asyncio
import contextlib
import contextvars
import functools
import gc
import inspect
import pickle
import threading
import time
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor

import cloudpickle
import pytest
from opentelemetry import baggage, context, trace

from otelprof import ProfilingRegion, propagate
from otelprof.testing import capture


@pytest.fixture
def captured():
    with capture() as captured:
        yield captured
    assert trace.get_current_span() is trace.INVALID_SPAN or trace.get_current_span().end_time


def parents(captured):
    spans = captured.spans
    names = {span.context.span_id: span.name for span in spans}
    return {span.name: span.parent and names[span.parent.span_id] for span in spans}


def milliseconds(span):
    return (span.end_time - span.start_time) / 1e6


def test_region_is_the_current_span_and_restores_the_context(captured):
    before = context.get_current()
    with ProfilingRegion("outer") as outer:
        assert isinstance(outer, trace.Span)
        inside = context.get_current()
        with ProfilingRegion("inner") as inner:
            assert trace.get_current_span() is inner
            assert trace.get_current_span(inside) is outer
        assert context.get_current() is inside
    assert context.get_current() == before
    assert parents(captured) == {"inner": "outer", "outer": None}


def test_copies_of_the_context_never_change(captured):
    """The hot path changes a context in place when it can prove that nobody would see."""
    crowd = [contextvars.ContextVar(str(number)) for number in range(100)]

    def program(variables):
        for variable in variables:
            variable.set(0)
        with ProfilingRegion("warm-up"):
            pass
        with ProfilingRegion("outer") as outer:
            copy = contextvars.copy_context()
            for variable in variables[:1]:
                variable.set(1)  # the two now share only part of their tree
            with ProfilingRegion("inner") as inner:
                later = contextvars.copy_context()
                assert copy.run(trace.get_current_span) is outer
        assert (copy.run(trace.get_current_span), later.run(trace.get_current_span)) == (outer, inner)

    for size in (0, 1, 10, 40, 100):
        contextvars.Context().run(program, crowd[:size])


def test_baggage_passes_through_and_does_not_leak_out(captured):
    token = context.attach(baggage.set_baggage("user", "a"))
    with ProfilingRegion("outer"):
        assert baggage.get_all() == {"user": "a"}
        context.attach(baggage.set_baggage("never detached", "b"))
    assert baggage.get_all() == {"user": "a"}
    context.detach(token)
    with ProfilingRegion("bare"):
        context.attach(baggage.set_baggage("never detached", "b"))
    assert baggage.get_all() == {}


def test_sdk_spans_and_regions_nest_both_ways(captured):
    tracer = trace.get_tracer("library", "1.2")
    with tracer.start_as_current_span("sdk"), ProfilingRegion("region"), tracer.start_as_current_span("leaf"):
        pass
    assert parents(captured) == {"leaf": "region", "region": "sdk", "sdk": None}
    assert len({span.context.trace_id for span in captured.spans}) == 1
    assert captured.span("leaf").instrumentation_scope.version == "1.2"


def test_a_region_that_is_held_is_never_recycled(captured):
    with ProfilingRegion("held") as held:
        pass
    with ProfilingRegion("watched") as watched:
        reference = weakref.ref(watched)
    del watched
    for _ in range(40):
        with ProfilingRegion("other"):
            assert reference() is None or reference().name == "watched"
    assert held.name == "held"
    assert held.context.span_id == captured.span("held").context.span_id


def test_each_kind_of_function_is_timed_and_keeps_its_kind(captured):
    @ProfilingRegion
    def function():
        """Its docstring."""
        time.sleep(0.05)

    @ProfilingRegion()
    async def coroutine():
        await asyncio.sleep(0.05)

    @ProfilingRegion()
    def generator():
        yield 1
        time.sleep(0.05)

    @ProfilingRegion()
    async def async_generator():
        yield 1
        await asyncio.sleep(0.05)

    async def main():
        await coroutine()
        assert [item async for item in async_generator()] == [1]
        async with ProfilingRegion("async with") as region:
            assert trace.get_current_span() is region
            await asyncio.sleep(0.05)

    function()
    assert list(generator()) == [1]
    asyncio.run(main())
    assert inspect.isfunction(function) and function.__doc__ == "Its docstring."
    assert inspect.iscoroutinefunction(coroutine) and inspect.isgeneratorfunction(generator)
    assert inspect.isasyncgenfunction(async_generator)
    assert len(captured.spans) == 5
    assert all(milliseconds(span) >= 49.9 for span in captured.spans)


class Solver:
    @ProfilingRegion
    def step(self, size):
        return size

    @ProfilingRegion
    @classmethod
    def make(cls):
        return cls()

    @ProfilingRegion("named", attributes={"n": 1})
    @staticmethod
    def helper():
        return 3


def test_methods_are_named_after_their_source(captured):
    assert (Solver.make().step(2), Solver.helper(), Solver.helper()) == (2, 3, 3)
    assert captured.names == ["Solver.make", "Solver.step", "named", "named"]
    attributes = captured.span("Solver.step").attributes
    assert attributes["code.function.name"] == f"{__name__}.Solver.step"
    assert attributes["code.file.path"] == __file__
    assert attributes["code.line.number"] == inspect.getsourcelines(Solver.step)[1]
    assert "code.file.path" not in captured.spans[-1].attributes
    assert captured.spans[-1].attributes["n"] == 1


def test_other_callables_can_be_decorated_but_classes_cannot(captured):
    assert ProfilingRegion()(functools.partial(divmod, 7))(2) == (3, 1)
    assert captured.names == ["divmod"]
    with pytest.raises(TypeError, match="class's methods"):
        ProfilingRegion(Solver)


def test_a_decorated_generator_passes_on_send_throw_and_return(captured):
    @ProfilingRegion("generator")
    def echo():
        with ProfilingRegion("across yields"):
            try:
                yield (yield "first")
            except KeyError:
                with ProfilingRegion("handler"):
                    return "done"

    with ProfilingRegion("consumer") as consumer:
        running = echo()
        assert (next(running), running.send("second")) == ("first", "second")
        assert trace.get_current_span() is consumer
        with pytest.raises(StopIteration, match="done"):
            running.throw(KeyError())
        assert trace.get_current_span() is consumer
    assert parents(captured) == {
        "handler": "across yields",
        "across yields": "generator",
        "generator": "consumer",
        "consumer": None,
    }


def test_a_cancelled_region_is_marked_and_is_no_error(captured):
    async def main():
        with ProfilingRegion("request"), contextlib.suppress(asyncio.TimeoutError):
            await asyncio.wait_for(ProfilingRegion("query")(asyncio.sleep)(60), 0.01)

    asyncio.run(main())
    assert captured.span("query").attributes["otelprof.cancelled"] is True and captured.span("query").status.is_unset
    assert "otelprof.cancelled" not in captured.span("request").attributes


@pytest.mark.parametrize("ending", ["break", "cancel", "collect", "close elsewhere", "loop ends"])
@pytest.mark.parametrize("is_decorated", [True, False])
def test_an_async_generator_left_early_ends_once_and_quietly(captured, caplog, ending, is_decorated):
    async def produce():
        with contextlib.nullcontext() if is_decorated else ProfilingRegion("stream"):
            try:
                yield 1
                await asyncio.sleep(60)
            finally:
                await asyncio.sleep(0)

    stream = ProfilingRegion("stream")(produce) if is_decorated else produce
    kept = []

    async def main():
        with ProfilingRegion("consumer"):
            running = stream()
            async for _ in running:
                break
            if ending == "cancel":
                with contextlib.suppress(asyncio.TimeoutError):
                    await asyncio.wait_for(anext(running), 0.01)
            elif ending == "close elsewhere":
                await asyncio.ensure_future(running.aclose())
            elif ending == "collect":
                cycle = [running]
                cycle.append(cycle)
                del cycle
            elif ending == "loop ends":
                kept.append(running)
            del running
            gc.collect()
            await asyncio.sleep(0.02)
            with ProfilingRegion("next"):
                pass
        with ProfilingRegion("after"):
            pass

    asyncio.run(main())
    still_inside = ending == "loop ends" and not is_decorated
    assert sorted(captured.names) == ["after", "consumer", "next", "stream"]
    expected = {"stream": "consumer", "next": "stream" if still_inside else "consumer", "consumer": None, "after": None}
    assert parents(captured) == expected
    assert not caplog.records


def test_a_context_manager_made_from_a_generator_keeps_its_region_current(captured):
    @contextlib.contextmanager
    def phase():
        with ProfilingRegion("phase"):
            yield

    with phase(), ProfilingRegion("body"):
        pass
    assert parents(captured) == {"body": "phase", "phase": None}


def test_tasks_get_the_parent_that_made_them(captured):
    async def work(name):
        async with ProfilingRegion(name):
            await asyncio.sleep(0.01)
            with ProfilingRegion(f"{name} child"):
                await asyncio.sleep(0)

    async def main():
        with ProfilingRegion("main"):
            await asyncio.gather(work("a"), work("b"))
            late = asyncio.create_task(work("late"))
        await late

    asyncio.run(main())
    expected = dict.fromkeys(("a", "b", "late"), "main") | {f"{name} child": name for name in ("a", "b", "late")}
    assert parents(captured) == {**expected, "main": None}


def test_propagate_carries_the_parent_into_a_reused_worker(captured):
    def work(name):
        with ProfilingRegion(name):
            return baggage.get_baggage("user")

    with ThreadPoolExecutor(1, "pool") as pool:
        pool.submit(int).result()  # on a free-threaded build, a thread begins with its starter's context
        token = context.attach(baggage.set_baggage("user", "a"))
        for name in "ab":
            with ProfilingRegion(name):
                assert pool.submit(propagate(work), f"for {name}").result() == "a"
        context.detach(token)
        assert pool.submit(work, "unwrapped").result() is None
    assert parents(captured) == {"for a": "a", "for b": "b", "a": None, "b": None, "unwrapped": None}
    assert captured.span("for a").attributes["thread.name"] == "pool_0"
    assert pickle.loads(pickle.dumps(propagate(abs)))(-1) == 1


def test_handles_overlap_and_end_on_any_thread(captured):
    first = ProfilingRegion("first").start()
    second = ProfilingRegion("second").start()
    assert trace.get_current_span() is trace.INVALID_SPAN
    thread = threading.Thread(target=first.end)
    thread.start()
    thread.join()
    second.end()
    second.end()
    first, second = captured.spans
    assert first.start_time < second.start_time < first.end_time < second.end_time
    assert first.attributes["thread.id"] == threading.get_native_id()


def test_exits_out_of_order_leave_the_right_parents(captured):
    with ProfilingRegion("root") as root:
        first, second = ProfilingRegion("first").__enter__(), ProfilingRegion("second").__enter__()
        first.__exit__(None, None, None)
        assert trace.get_current_span() is second
        second.__exit__(None, None, None)
        assert trace.get_current_span() is root
        with ProfilingRegion("next"):
            pass
    assert parents(captured) == {"first": "root", "second": "first", "next": "root", "root": None}


def test_one_region_object_can_be_used_again_and_inside_itself(captured):
    region = ProfilingRegion("shared")
    for _ in range(2):
        with region as outer, region as inner:
            assert inner.parent.span_id == outer.context.span_id
    assert captured.names == ["shared"] * 4
    assert [span.parent is None for span in captured.spans] == [False, True] * 2
    assert trace.get_current_span() is trace.INVALID_SPAN


def test_a_renamed_thread_gets_its_new_name(captured):
    def work():
        for name in ("before", "after"):
            threading.current_thread().name = name
            with ProfilingRegion(name):
                pass

    thread = threading.Thread(target=work)
    thread.start()
    thread.join()
    assert [span.attributes["thread.name"] for span in captured.spans] == ["before", "after"]


def test_new_trace_splits_a_long_loop_and_links_back(captured):
    with ProfilingRegion("job") as job:
        for _ in range(3):
            with ProfilingRegion("step", new_trace=True), ProfilingRegion("part"):
                pass
    steps = [span for span in captured.spans if span.name == "step"]
    assert len({span.context.trace_id for span in captured.spans}) == 4
    assert all(step.parent is None and step.links[0].context.span_id == job.context.span_id for step in steps)


def test_switched_off_it_accepts_every_method_and_leaves_the_context_alone():
    before = context.get_current()
    with ProfilingRegion("off", attributes={"a": 1}) as region:
        assert context.get_current() is before
        region.set_attribute("a", 1)
        region.set_attributes({"a": 1})
        region.add_event("event")
        region.add_link(trace.INVALID_SPAN_CONTEXT)
        region.update_name("other")
        region.set_status(trace.StatusCode.ERROR, "no")
        region.record_exception(ValueError())
        region.end()
        assert not region.is_recording() and not region.get_span_context().is_valid


def test_a_region_that_is_never_entered_warns():
    with pytest.warns(RuntimeWarning, match="'forgotten'.* never entered") as caught:
        ProfilingRegion("forgotten")
    assert caught[0].filename == __file__
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        ProfilingRegion("decorator")(abs)


def test_with_makes_a_handle_current_and_ends_it(captured):
    handle = ProfilingRegion("handle").start()
    with handle, ProfilingRegion("child"):
        pass
    assert parents(captured) == {"child": "handle", "handle": None}


def test_a_decorated_function_can_be_pickled_by_value(captured):
    @ProfilingRegion(attributes={"n": 1})
    def work():
        yield 3

    assert list(pickle.loads(cloudpickle.dumps(work))()) == [3]
    [span] = captured.spans
    assert span.name.endswith("work") and (span.attributes["n"], span.attributes["code.file.path"]) == (1, __file__)
