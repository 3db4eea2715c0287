"""What the tests of the two pages share: headless Chromium, at a desktop's width and at a phone's."""

import shutil
from contextlib import contextmanager

import pytest

HOSTILE_NAME = "<img src=x onerror=alert(1)> | *a* " + "long" * 10 + "'\""
WIDTHS = {"desktop": 1280, "phone": 390}
PHONE_HEIGHT = 664  # what a browser's own bars leave of 844


@contextmanager
def chromium():
    api = pytest.importorskip("playwright.sync_api")
    if not shutil.which("chromium"):
        pytest.skip("chromium is not installed")
    with api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-gpu"])


@contextmanager
def watched_page(browser, device):
    """Fails if a script fails or alerts, if anything is fetched, or if the page is wider than the screen."""
    is_phone = device == "phone"
    viewport = {"width": WIDTHS[device], "height": PHONE_HEIGHT if is_phone else 800}
    page, trouble = browser.new_page(viewport=viewport, has_touch=is_phone, offline=True), []
    page.on("pageerror", lambda error: trouble.append(error))
    page.on("dialog", lambda dialog: trouble.append(dialog.message) or dialog.dismiss())
    page.on("request", lambda sent: trouble.append(sent.url) if not sent.url.endswith(".html") else None)
    yield page
    assert page.evaluate("document.documentElement.scrollWidth") <= WIDTHS[device]
    page.close()
    assert not trouble
