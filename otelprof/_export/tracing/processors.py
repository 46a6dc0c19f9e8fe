"""The SDK span processors given in `span_processors=`."""

import dis
import os
from collections.abc import Mapping, Sequence
from itertools import islice
from typing import Any

from opentelemetry.context import Context
from opentelemetry.sdk.trace import ReadableSpan, SpanProcessor

from otelprof import _notices
from otelprof._export.sdk_internals import instrumentation_suppressed, queue_size_of
from otelprof._run.sinks import Deadline

_SDK_BATCH_SIZE = 512
_LONGEST_FLUSH_SECONDS = 30.0
_IDLE_INSTRUCTIONS = {"RESUME", "NOP", "LOAD_CONST", "LOAD_COMMON_CONSTANT", "RETURN_VALUE", "RETURN_CONST"}


class Processors:
    """The calls that are made on the application's own thread."""

    def __init__(self, processors: Sequence[SpanProcessor]) -> None:
        self.all = tuple(processors)
        self.watching_starts = tuple(each for each in self.all if not _does_nothing(each.on_start))

    def on_start(self, span: Any, parent_context: Context | None) -> None:
        """Tells each processor that a span has started. One that raises is reported once."""
        for processor in self.watching_starts:
            try:
                processor.on_start(span, parent_context=parent_context)
            except Exception as error:
                _report(processor, "on_start", error)

    def on_end(self, span: ReadableSpan) -> None:
        """Hands each processor an ended span that does not go through the spool."""
        for processor in self.all:
            try:
                processor.on_end(span)
            except Exception as error:
                _report(processor, "on_end", error)


class ProcessorSink:
    """Hands over fewer spans than any processor's queue holds, then flushes, so that no queue can overflow."""

    def __init__(self, processors: Sequence[SpanProcessor]) -> None:
        from otelprof._export.tracing.decoding import decode_spans  # protobuf is slow to load, and a file needs none

        self._decode, self._processors = decode_spans, processors
        self._step = _step_for(processors)
        self._busy: SpanProcessor | None = None
        self._trouble: str | None = None

    @property
    def trouble(self) -> str | None:
        """Which processor has failed, or is still at work."""
        if self._trouble is None and (busy := self._busy):
            return _too_slow(busy)
        return self._trouble

    def deliver(self, batch: bytes, spans: int, deadline: Deadline) -> Mapping[str, int]:
        """Decodes the batch and hands it to every processor. Returns how many spans were lost, by reason."""
        self._trouble = None
        decoded, failed, left = self._decode(batch), 0, spans
        with instrumentation_suppressed():
            while left > 0 and deadline.remaining():
                step = list(islice(decoded, self._step))
                left = left - len(step) if step else 0
                failed += len({index for each in self._processors for index in self._hand_over(each, step, deadline)})
        if left > 0:
            self._trouble = self._trouble or _too_slow(self._processors[0])
        return {reason: count for reason, count in (("processor_failed", failed), ("timeout", left)) if count > 0}

    def close(self) -> None:
        """Shuts the processors down."""
        for processor in self._processors:
            try:
                processor.shutdown()
            except Exception as error:
                _report(processor, "shutdown", error)

    def _hand_over(self, processor: SpanProcessor, spans: list[ReadableSpan], deadline: Deadline) -> Sequence[int]:
        """Returns the positions of the spans that it failed on."""
        self._busy = processor
        failed = []
        for index, span in enumerate(spans):
            try:
                processor.on_end(span)
            except Exception as error:
                self._trouble = _failure(processor, "on_end", error)
                failed.append(index)
        try:
            processor.force_flush(int(1000 * min(deadline.remaining(), _LONGEST_FLUSH_SECONDS)))
        except Exception as error:
            _report(processor, "force_flush", error)
        self._busy = None
        return failed


def _step_for(processors: Sequence[SpanProcessor]) -> int:
    """Half of the smallest queue, as the application may feed it too. A wrapped processor's is taken to be default."""
    default = os.environ.get("OTEL_BSP_MAX_QUEUE_SIZE", "").strip()
    unknown = int(default) if default.isdecimal() else 2 * _SDK_BATCH_SIZE
    return max(1, min((queue_size_of(each) or unknown) // 2 for each in processors))


def _does_nothing(method: object) -> bool:
    code = getattr(method, "__code__", None)
    return code is not None and all(step.opname in _IDLE_INSTRUCTIONS for step in dis.get_instructions(code))


def _too_slow(processor: SpanProcessor) -> str:
    return f"{type(processor).__name__} did not finish in time; check its exporter, or raise close_timeout"


def _failure(processor: SpanProcessor, method: str, error: Exception) -> str:
    return f"{type(processor).__name__}.{method} raised {error!r}; fix it, or take it out of span_processors="


def _report(processor: SpanProcessor, method: str, error: Exception) -> None:
    _notices.report(_failure(processor, method, error), key=(type(processor).__qualname__, method))
