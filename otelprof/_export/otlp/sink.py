"""Delivers batches of spans: retries, splits what is too large, and counts what is lost."""

import random
import time
from collections import Counter
from collections.abc import Mapping

from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceRequest,
    ExportTraceServiceResponse,
)

from otelprof import _notices
from otelprof._export.otlp.config import OtlpConfig
from otelprof._export.otlp.transport import CHECK_RECEIVER, MAX_REQUEST_BYTES, Answer, Transport, Verdict, describe
from otelprof._run.sinks import Deadline

_FIRST_BACKOFF, _LONGEST_BACKOFF = 0.1, 5.0
# A receiver that calls one span this small too large means something else, such as a quota.
_SMALLEST_LIMIT = 1024
# Some servers hang up on a huge request instead of refusing it, and one span must not hold up the rest for ever.
_TRIES_FOR_A_HUGE_SPAN = 3
# Over a slow link, a large request would time out every time. One that does is halved, down to this size.
_SMALL_REQUEST_BYTES = 128 << 10

_jitter = random.SystemRandom()  # leaves the application's random sequence alone


class OtlpSpanSink:
    """Loss is `unreachable` (time ran out), `rejected` (the receiver said no), `too_large` or `export_failed`."""

    def __init__(self, config: OtlpConfig, transport: Transport) -> None:
        self._config, self._transport = config, transport
        self._max_bytes = MAX_REQUEST_BYTES
        self._backoff = _FIRST_BACKOFF
        self._not_before = 0.0
        self._trouble: str | None = None
        self._sending = False

    @property
    def trouble(self) -> str | None:
        if self._trouble is None and self._sending:
            return self._slowness()
        return self._trouble

    def deliver(self, batch: bytes, spans: int, deadline: Deadline) -> Mapping[str, int]:
        lost: Counter[str] = Counter()
        parts = [(batch, spans)] if spans else []
        cause = None
        while parts:
            request, count = parts.pop()
            try:
                if count > 1 and len(request) > self._max_bytes:
                    parts += reversed(_halves(request))
                    continue
                may_halve = count > 1 and len(request) > _SMALL_REQUEST_BYTES
                if (answer := self._send_with_retries(request, deadline, may_halve)) is None:
                    parts += reversed(_halves(request))
                    continue
            except Exception as error:
                self._trouble = cause = describe(
                    self._config, "was not sent a batch", repr(error), "check the endpoint"
                )
                lost["export_failed"] += count
                continue
            if answer.verdict is Verdict.ACCEPTED:
                rejected, self._trouble = self._partial_failure(answer.body)
                lost["rejected"] += min(rejected, count)
            elif answer.verdict is Verdict.TOO_LARGE and count > 1:
                self._max_bytes = len(request) - 1
                parts.append((request, count))
                continue
            elif answer.verdict is Verdict.TOO_LARGE and len(request) < _SMALLEST_LIMIT:
                self._max_bytes = MAX_REQUEST_BYTES
                lost["rejected"] += count + sum(left for _, left in parts)
                parts.clear()
            else:
                reasons = {Verdict.RETRY: "unreachable", Verdict.TOO_LARGE: "too_large"}
                lost[reasons.get(answer.verdict, "rejected")] += count
            cause = self._trouble or cause
        self._trouble = cause
        return dict(+lost)

    def close(self) -> None:
        self._transport.close()

    def _send_with_retries(self, request: bytes, deadline: Deadline, may_halve: bool) -> Answer | None:
        """None if it should be tried again in halves."""
        tries = 0
        while self._wait_as_asked(deadline) and (time_left := deadline.remaining()):
            self._sending, began = True, time.monotonic()
            try:
                answer = self._transport.send(request, min(self._config.timeout, time_left))
                # A last try that the deadline cut short says less than the failure before it.
                if answer.verdict is not Verdict.RETRY or deadline.remaining():
                    self._trouble = answer.trouble or None
            finally:
                self._sending = False
            if answer.verdict is not Verdict.RETRY:
                self._backoff = _FIRST_BACKOFF
                return answer
            tries += 1
            timed_out = time.monotonic() - began >= 0.9 * self._config.timeout
            self._not_before = answer.earliest_retry()
            if len(request) > MAX_REQUEST_BYTES and tries == _TRIES_FOR_A_HUGE_SPAN:
                break
            pause, self._backoff = self._backoff, min(2 * self._backoff, _LONGEST_BACKOFF)
            if not deadline.sleep(pause * _jitter.uniform(0.8, 1.2), may_shorten=True):
                break
            if timed_out and may_halve:
                return None
        self._trouble = self._trouble or self._slowness()
        return Answer(Verdict.RETRY)

    def _wait_as_asked(self, deadline: Deadline) -> bool:
        seconds = self._not_before - time.monotonic()
        return seconds <= 0 or deadline.sleep(seconds)

    def _partial_failure(self, body: bytes) -> tuple[int, str | None]:
        try:
            partial = ExportTraceServiceResponse.FromString(body).partial_success
        except DecodeError:  # some receivers say "OK" or "{}"
            return 0, None
        if partial.rejected_spans > 0:
            trouble = describe(self._config, "rejected some spans", partial.error_message, CHECK_RECEIVER)
            return partial.rejected_spans, trouble
        if partial.error_message:
            remark = describe(self._config, "took the spans with a warning", partial.error_message, CHECK_RECEIVER)
            _notices.report(remark, key="otlp warning")
        return 0, None

    def _slowness(self) -> str:
        return describe(self._config, "did not answer in time", "", "check the collector, or raise close_timeout")


def _halves(request: bytes) -> list[tuple[bytes, int]]:
    """Two requests with half of the spans each, under the same resources and scopes, and how many each holds."""
    whole = ExportTraceServiceRequest.FromString(request)
    total = sum(len(scoped.spans) for group in whole.resource_spans for scoped in group.scope_spans)
    middle = total // 2
    return [
        (_slice(request, start, stop), stop - start) for start, stop in ((0, middle), (middle, total)) if stop > start
    ]


def _slice(request: bytes, start: int, stop: int) -> bytes:
    whole, part = ExportTraceServiceRequest.FromString(request), ExportTraceServiceRequest()
    for group in whole.resource_spans:
        kept = []
        for scoped in group.scope_spans:
            count = len(scoped.spans)
            del scoped.spans[max(stop, 0) :]
            del scoped.spans[: max(start, 0)]
            start, stop = start - count, stop - count
            if scoped.spans:
                kept.append(scoped)
        if kept:
            part.resource_spans.add(resource=group.resource, scope_spans=kept, schema_url=group.schema_url)
    return part.SerializeToString()
