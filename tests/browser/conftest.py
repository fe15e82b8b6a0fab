import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.local_server import TRACE, Served, served_fixture  # noqa: F401
from tests.browser.chromium import launched, missing_tool

# Long enough that only a fault, and never a busy machine, runs it out.
PATIENCE_MS = 60_000


# Playwright keeps an event loop running in this thread, so it must not outlive these tests.
@pytest.fixture(scope="module")
def browser():
    if reason := missing_tool():
        (pytest.fail if os.environ.get("REQUIRE_TOOLS") else pytest.skip)(reason)
    with launched() as chromium:
        yield chromium


@pytest.fixture
def serve(tmp_path):
    """Starts and stops servers on another thread, as they cannot run a loop beside Playwright's."""
    started = []
    with ThreadPoolExecutor(1) as thread:

        def serve(**options):
            # The viewer sets a graph's last record against the real time.
            served = thread.submit(Served, tmp_path, now=time.time(), **options).result()
            stop = served.stop
            served.stop = lambda: thread.submit(stop).result()
            started.append(served)
            return served

        yield serve
        for served in started:
            served.stop()


@pytest.fixture
def expect(browser):
    from playwright.sync_api import expect

    expect.set_options(timeout=PATIENCE_MS)
    return expect


@pytest.fixture
def page(browser):
    """Fails the test on an uncaught exception, an alert or a breach of the security policy."""
    context = browser.new_context(
        viewport={"width": 1280, "height": 800},
        timezone_id="Asia/Kolkata",
        permissions=["clipboard-read", "clipboard-write"],
    )
    context.set_default_timeout(PATIENCE_MS)
    page = context.new_page()
    faults = []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
    page.on("console", lambda line: "Failed to load resource" in line.text or faults.append(line.text))
    yield page
    context.close()
    assert faults == []


@pytest.fixture
def view(page, served):
    """Sends records, and opens their graph."""

    def view(*records):
        served.send(*records)
        page.goto(f"{served.server.url}/?graph={TRACE}")
        page.get_by_role("tree").wait_for()

    return view


@pytest.fixture
def names(page):
    return page.locator("[role=treeitem] .name")


@pytest.fixture
def selected(page):
    return page.get_by_role("treeitem", selected=True)


@pytest.fixture
def details(page):
    return page.get_by_role("region", name="Details")
