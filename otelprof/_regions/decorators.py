"""Regions as decorators. The wrapper is the same kind of function as the one that it wraps."""

import functools
import inspect
import sys
from collections.abc import AsyncGenerator, Callable, Generator
from contextlib import nullcontext
from types import TracebackType
from typing import Any

from opentelemetry.context import Context

from otelprof._regions.context import get_context, set_context
from otelprof._regions.region import ProfilingRegion

_Function = Callable[..., Any]
_NewRegion = Callable[[], ProfilingRegion]


def decorate(region: ProfilingRegion, function: Any) -> Any:
    if isinstance(function, classmethod | staticmethod):
        return type(function)(decorate(region, function.__func__))
    if isinstance(function, type) or not callable(function):
        raise TypeError(
            f"ProfilingRegion decorates functions and methods, not {function!r}; "
            "put it on a class's methods, and below @property"
        )
    new_region = region._pattern_for(*_source_of(function))._again
    called = function if inspect.isroutine(function) or isinstance(function, functools.partial) else function.__call__
    if inspect.iscoroutinefunction(called):
        wrap = _wrap_coroutine
    elif inspect.isasyncgenfunction(called):
        wrap = _wrap_async_generator
    elif inspect.isgeneratorfunction(called):
        wrap = _wrap_generator
    else:
        wrap = _wrap_function
    return functools.wraps(function)(wrap(function, new_region))


def _source_of(function: _Function) -> tuple[str, str, str | None, int | None]:
    while isinstance(function, functools.partial):
        function = function.func
    name = getattr(function, "__qualname__", type(function).__qualname__)
    module = getattr(function, "__module__", None)
    code = getattr(inspect.unwrap(function), "__code__", None)
    path, line = (code.co_filename, code.co_firstlineno) if code else (None, None)
    return name, f"{module}.{name}" if module else name, path, line


def _wrap_function(function: _Function, new_region: _NewRegion) -> _Function:
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        with new_region():
            return function(*args, **kwargs)

    return wrapper


def _wrap_coroutine(function: _Function, new_region: _NewRegion) -> _Function:
    async def wrapper(*args: Any, **kwargs: Any) -> Any:
        with new_region():
            return await function(*args, **kwargs)

    return wrapper


class _Turns:
    """Gives a generator a context of its own while it runs, and its consumer theirs back at each yield."""

    def __init__(self, region: ProfilingRegion) -> None:
        self._region = region
        self._inner: Context | None = None
        self._outer = get_context()
        self.is_closing = False

    def __enter__(self) -> None:
        self._outer = get_context()
        if self._inner is None:
            self._region.__enter__()
        else:
            self._region._note_suspension()
            set_context(self._inner)

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if kind is None:
            self._inner = get_context()
        elif issubclass(kind, StopIteration | StopAsyncIteration):
            self._region.__exit__(None, None, None)
        else:
            self._region.__exit__(kind, error, traceback)
        # A task that is collected in the middle of an await is closed from some other task's context.
        if kind is not GeneratorExit or self.is_closing:
            set_context(self._outer)


def _wrap_generator(function: _Function, new_region: _NewRegion) -> _Function:
    def wrapper(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        generator = function(*args, **kwargs)
        region = new_region()
        if not region._would_record():
            return (yield from generator)
        turns = _Turns(region)
        resume, value = generator.send, None
        while True:
            try:
                with turns:
                    item = resume(value)
            except StopIteration as stop:
                return stop.value
            try:
                resume, value = generator.send, (yield item)
            except BaseException as error:
                resume, value = generator.throw, error
            turns.is_closing = isinstance(value, GeneratorExit)

    return wrapper


def _wrap_async_generator(function: _Function, new_region: _NewRegion) -> _Function:
    async def wrapper(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        generator = function(*args, **kwargs)
        region = new_region()
        turns = _Turns(region) if region._would_record() else None
        step = _first_step(generator)
        while True:
            try:
                with turns or nullcontext():
                    item = await step
            except StopAsyncIteration:
                return
            try:
                step = generator.asend((yield item))
            except BaseException as error:
                step = generator.athrow(error)
                if turns:
                    turns.is_closing = isinstance(error, GeneratorExit)

    return wrapper


def _first_step(generator: AsyncGenerator[Any, Any]) -> Any:
    """Hides the generator from the event loop, which would otherwise close it and its wrapper both at once."""
    hooks = sys.get_asyncgen_hooks()
    sys.set_asyncgen_hooks(firstiter=None, finalizer=lambda _: None)
    try:
        return generator.asend(None)
    finally:
        sys.set_asyncgen_hooks(*hooks)
