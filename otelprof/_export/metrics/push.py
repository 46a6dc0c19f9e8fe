"""Metrics over OTLP, by the spans' transports.

The official exporters draw their back-off from the application's `random`, log every failure, take a redirect for
success, and do not say why a request failed.
"""

import time
from collections.abc import Callable
from typing import Any
from urllib.parse import urlsplit

from google.protobuf.message import DecodeError
from opentelemetry.exporter.otlp.proto.common.metrics_encoder import encode_metrics
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import (
    ExportMetricsServiceRequest,
    ExportMetricsServiceResponse,
)

from otelprof import _notices
from otelprof._export.metrics.periodic import Destination
from otelprof._export.metrics.snapshot import Snapshots
from otelprof._export.otlp import open_transport, resolve_config, spans_wanted
from otelprof._export.otlp.transport import CHECK_RECEIVER, CHECK_SPEED, MAX_REQUEST_BYTES, Answer, Verdict, describe
from otelprof._run.sinks import Deadline
from otelprof._run.totals import SinkTotals, Totals

_BACKOFFS = (0.1, 0.2, 0.4, 0.8, 1.0, 2.0, 4.0)  # after these, the next push will do
_UNSUPPORTED_PAUSE = 300.0  # a proxy can answer 404 for the length of a deployment
# A receiver that calls a request this small too large means something else, such as a quota.
_SMALLEST_LIMIT = 4096


class OtlpPush(Destination):
    """Values are cumulative, so nothing is queued: each push makes up for any that failed."""

    def __init__(self, snapshots: Snapshots, endpoint: str | None, read_totals: Callable[[], Totals]) -> None:
        self._snapshots, self._read_totals = snapshots, read_totals
        self._config = resolve_config("metrics", endpoint)
        self._transport = open_transport(self._config)
        spans_url = resolve_config("traces", endpoint).url
        self._shares_receiver = spans_wanted() and urlsplit(spans_url)[:2] == urlsplit(self._config.url)[:2]
        self._max_bytes = MAX_REQUEST_BYTES
        self._not_before = self._unsupported_until = 0.0
        self._trouble = ""

    def deliver(self, deadline: Deadline, *, leader: bool, final: bool) -> bool:
        if time.monotonic() < self._unsupported_until:
            return True
        delivered = True
        for data in self._snapshots.take(leader):
            answer = self._send_in_parts(encode_metrics(data), deadline)
            if answer.verdict is Verdict.UNSUPPORTED:
                self._unsupported_until = time.monotonic() + _UNSUPPORTED_PAUSE
                if leader:
                    _notices.report(
                        f"{self._config.display_url} takes no metrics (Jaeger, for one, takes only traces). To keep "
                        "them, set OTELPROF_PROMETHEUS_PORT or OTEL_EXPORTER_OTLP_METRICS_ENDPOINT; to go without "
                        "this note, OTEL_METRICS_EXPORTER=none"
                    )
                return True
            if answer.verdict is Verdict.RETRY:
                if self._trouble or (final and leader):  # else it was cut short before a try, as by a flush
                    self._report_outage(final)
                return False
            if answer.verdict is not Verdict.ACCEPTED:
                self._report(answer.trouble)
                delivered = False
        return delivered

    def report_overdue(self) -> None:
        self._report_outage(final=True)

    def close(self) -> None:
        self._transport.close()

    def after_fork_in_child(self) -> None:
        self._transport = open_transport(self._config)  # the parent keeps its connection

    def _report_outage(self, final: bool) -> None:
        # An outage gets one message: the spans', which has the count. Until the end, more of them may come.
        if self._shares_receiver:
            spans = self._read_totals().sinks.get("otlp", SinkTotals())
            if not final or spans.exported < spans.recorded:
                return
        self._report(self._trouble or describe(self._config, "did not answer in time", "", CHECK_SPEED))

    def _report(self, trouble: str) -> None:
        _notices.report(f"metrics were not delivered: {trouble}", key="metrics push")

    def _send_in_parts(self, whole: ExportMetricsServiceRequest, deadline: Deadline) -> Answer:
        """The answer that ended the push; else the last failure of a part, which cost only that part."""
        outcome = Answer(Verdict.ACCEPTED)
        parts = [whole]
        while parts:
            part = parts.pop()
            size = part.ByteSize()
            if size > self._max_bytes and (halves := _halves(part)):
                parts += reversed(halves)
                continue
            answer = self._send(part.SerializeToString(), deadline)
            if answer.verdict is Verdict.TOO_LARGE and size > _SMALLEST_LIMIT and (halves := _halves(part)):
                self._max_bytes = min(self._max_bytes, size - 1)
                parts += reversed(halves)
            elif answer.verdict in (Verdict.RETRY, Verdict.UNSUPPORTED):
                return answer
            elif answer.verdict is not Verdict.ACCEPTED:
                outcome = answer
        return outcome

    def _send(self, request: bytes, deadline: Deadline) -> Answer:
        answer = Answer(Verdict.RETRY)
        for backoff in (0.0, *_BACKOFFS):
            asked = self._not_before - time.monotonic()
            if (pause := max(backoff, asked)) and not deadline.sleep(pause, may_shorten=asked <= 0):
                break
            if not (time_left := deadline.remaining()):
                break
            answer = self._transport.send(request, min(self._config.timeout, time_left))
            self._trouble = answer.trouble
            if answer.verdict is not Verdict.RETRY:
                break
            self._not_before = answer.earliest_retry()
        return self._with_partial_failure(answer)

    def _with_partial_failure(self, answer: Answer) -> Answer:
        try:
            partial = ExportMetricsServiceResponse.FromString(answer.body).partial_success
        except DecodeError:  # some receivers say "OK" or "{}"
            return answer
        if partial.rejected_data_points <= 0:
            return answer
        what = f"rejected {partial.rejected_data_points} data points"
        return Answer(Verdict.REFUSED, describe(self._config, what, partial.error_message, CHECK_RECEIVER))


def _halves(request: ExportMetricsServiceRequest) -> list[ExportMetricsServiceRequest]:
    """The request cut in two, at the outermost level that has several items; nothing, if it holds one point."""
    if len(_divisible(request)) < 2:
        return []
    first, second = ExportMetricsServiceRequest(), ExportMetricsServiceRequest()
    first.CopyFrom(request)
    second.CopyFrom(request)
    middle = len(_divisible(request)) // 2
    del _divisible(first)[middle:]
    del _divisible(second)[:middle]
    return [first, second]


def _divisible(request: ExportMetricsServiceRequest) -> Any:
    scopes = request.resource_metrics[0].scope_metrics
    if len(scopes) > 1:
        return scopes
    metrics = scopes[0].metrics
    return metrics if len(metrics) > 1 else getattr(metrics[0], str(metrics[0].WhichOneof("data"))).data_points
