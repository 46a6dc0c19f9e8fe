"""Real Chromium, confined to the loopback servers that a test starts."""

import threading
from contextlib import contextmanager
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

from tests.support import tools

_OFFLINE = [
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
]


@contextmanager
def page(*origins, size=(1400, 700)):
    """A page whose requests fail unless they go to one of `origins`. Those others are listed in `page.refused`."""
    from playwright.sync_api import sync_playwright

    chromium = tools.program("chromium")
    allowed = tuple(f"{origin}/" for origin in origins)
    refused = []

    def refuse(route):
        refused.append(route.request.url)
        route.abort()

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=_OFFLINE)
        context = browser.new_context(viewport={"width": size[0], "height": size[1]}, service_workers="block")
        context.route(lambda url: not url.startswith(allowed), refuse)
        context.route_web_socket(
            lambda url: not url.replace("ws", "http", 1).startswith(allowed), lambda socket: refused.append(socket.url)
        )
        opened = context.new_page()
        opened.refused = refused
        yield opened
        browser.close()


@contextmanager
def serve(folder, routes=None):
    """Serves a folder, and single files at the paths in `routes`. Gives the server's origin."""

    class Handler(SimpleHTTPRequestHandler):
        def __init__(self, *args):
            super().__init__(*args, directory=folder)

        def translate_path(self, path):
            return str((routes or {}).get(path) or super().translate_path(path))

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
