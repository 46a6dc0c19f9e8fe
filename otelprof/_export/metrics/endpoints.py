"""Answers scrapes, over WSGI and ASGI. What is not a plain GET is left to prometheus-client."""

import gzip
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from opentelemetry.sdk.metrics.export import ScopeMetrics
from prometheus_client import make_asgi_app, make_wsgi_app
from prometheus_client.exposition import choose_encoder, gzip_accepted

from otelprof._export.metrics import protobuf_format, text_format
from otelprof._export.metrics.collector import registry_of
from otelprof._export.metrics.families import families_of
from otelprof._export.metrics.producer import Durations

Read = Callable[[Durations], Iterable[ScopeMetrics]]


class WsgiEndpoint:
    """A WSGI application that serves what `read` returns, on any path."""

    def __init__(self, read: Read) -> None:
        self._read, self._otherwise = read, make_wsgi_app(registry_of(partial(read, Durations.FIXED)))

    def __call__(self, environ: dict[str, Any], start_response: Callable[..., object]) -> Iterable[bytes]:
        if not _is_plain(environ["REQUEST_METHOD"], environ.get("PATH_INFO", ""), environ.get("QUERY_STRING", "")):
            return self._otherwise(environ, start_response)  # type: ignore[no-any-return]
        headers, body = _answer(self._read, environ.get("HTTP_ACCEPT", ""), environ.get("HTTP_ACCEPT_ENCODING", ""))
        start_response("200 OK", headers)
        return [body]


class AsgiEndpoint:
    """The same for ASGI. Starlette takes a plain function for a request handler, and only an object for this."""

    def __init__(self, read: Read) -> None:
        self._read, self._otherwise = read, make_asgi_app(registry_of(partial(read, Durations.FIXED)))

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        if scope["type"] != "http":
            return
        if not _is_plain(scope["method"], scope["path"], scope.get("query_string", b"").decode("latin-1")):
            await self._otherwise(scope, receive, send)
            return
        accept, encodings = (
            b",".join(value for name, value in scope["headers"] if name.lower() == wanted).decode("latin-1")
            for wanted in (b"accept", b"accept-encoding")
        )
        headers, body = _answer(self._read, accept, encodings)
        encoded = [(name.lower().encode(), value.encode()) for name, value in headers]
        await send({"type": "http.response.start", "status": 200, "headers": encoded})
        await send({"type": "http.response.body", "body": body})


def _is_plain(method: str, path: str, query: str) -> bool:
    return method == "GET" and path != "/favicon.ico" and "name" not in query  # name[] picks series


def _answer(read: Read, accept: str, encodings: str) -> tuple[list[tuple[str, str]], bytes]:
    preferred = accept.partition(",")[0]
    if preferred.startswith("application/vnd.google.protobuf") and "encoding=delimited" in preferred:
        content_type, body = protobuf_format.CONTENT_TYPE, protobuf_format.encode(families_of(read(Durations.BOTH)))
    else:
        content_type = choose_encoder(accept)[1]
        body = text_format.encode(families_of(read(Durations.FIXED)), is_openmetrics="openmetrics" in content_type)
    if gzip_accepted(encodings):
        return [("Content-Type", content_type), ("Content-Encoding", "gzip")], gzip.compress(body, compresslevel=1)
    return [("Content-Type", content_type)], body
