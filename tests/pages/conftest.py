"""One Chromium for each file of tests, and a page that must raise nothing and fetch nothing."""

import itertools

import pytest

from otelprof.offline import load
from otelprof.offline.report import render, summarize
from tests.offline.samples import otlp_file
from tests.support import browser

_numbers = itertools.count()


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    with browser.serve(folder) as origin, browser.page(origin) as page:
        yield folder, origin, page.context


@pytest.fixture
def visit(site):
    """Opens HTML, and returns the page."""
    folder, origin, context = site
    page, errors, requests = context.new_page(), [], set()
    page.on("pageerror", lambda error: errors.append(error.stack))
    page.on("console", lambda message: errors.append(message.text))
    page.on("request", lambda request: requests.add(request.resource_type))

    def visit(html, width=1400):
        name = f"{next(_numbers)}.html"
        (folder / name).write_text(html)
        page.set_viewport_size({"width": width, "height": 900})
        page.goto(f"{origin}/{name}")
        return page

    yield visit
    page.close()
    assert (errors, requests) == ([], {"document"})


@pytest.fixture
def report(visit, tmp_path):
    """Opens the report of a file with these records."""

    def report(*records, keep=None, width=1400):
        return visit(render(summarize(load(otlp_file(tmp_path, *records), keep=keep)), "html"), width)

    return report
