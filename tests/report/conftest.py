"""Reports are opened as a reader opens them: from a file, in a browser."""

import shutil

import pytest


@pytest.fixture(scope="package")
def browser():
    chromium = shutil.which("chromium") or pytest.skip("needs Chromium")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def open_report(browser):
    """Opens a page, and checks that it is whole and self-contained: on opening, and again when the test ends."""
    context, faults = browser.new_context(viewport={"width": 1280, "height": 720}, offline=True), []

    def open_page(path):
        page = context.new_page()
        page.on("console", lambda message: faults.append(message.text))
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda request: request.url == path.as_uri() or faults.append(request.url[:200]))
        page.goto(path.as_uri())
        assert page.evaluate("[...document.images].filter(image => !image.naturalWidth).map(image => image.alt)") == []
        assert page.evaluate("document.documentElement.scrollWidth") <= 1280
        assert page.locator("script").count() == 1
        assert faults == []
        return page

    yield open_page
    context.close()
    assert faults == []
