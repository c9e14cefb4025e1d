"""A real browser with no network, for the tests of the pages."""

import shutil
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

import mpiprof as api
from tests.helpers.needs import PATH, need


@pytest.fixture(scope="module")
def browser():
    programs = (shutil.which(name, path=PATH) for name in ("chromium-headless-shell", "chromium", "google-chrome"))
    program = next(filter(None, programs), None)
    need("Chromium", program)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def open_page(browser, tmp_path):
    """A function that opens a file or a result. Afterwards the page must have had no error and made no request."""
    context = browser.new_context(offline=True)
    trouble = []
    page = context.new_page()

    def note_message(message):
        if message.type in ("error", "warning"):
            trouble.append(message.text)

    def note_request(request):
        if not request.url.startswith(("file:", "data:")):
            trouble.append(request.url)

    page.on("console", note_message)
    page.on("pageerror", lambda error: trouble.append(error.stack))
    page.on("request", note_request)

    def opened(source, charts=True, width=1200):
        page.set_viewport_size({"width": width, "height": 900})
        if not isinstance(source, Path):
            api.export(source, html=tmp_path / "page.html")
            source = tmp_path / "page.html"
        assert source.stat().st_size < 15e6
        page.goto(source.as_uri())
        if charts:
            page.wait_for_selector("body[data-drawn]")
        return page

    yield opened
    context.close()
    assert trouble == []
