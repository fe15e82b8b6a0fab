"""Starts the Chromium on PATH, with nothing in it that reaches for the network."""

import contextlib
import importlib.util
import shutil

FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


def executable():
    return shutil.which("chromium") or shutil.which("chromium-browser")


def missing_tool():
    if importlib.util.find_spec("playwright") is None:
        return "needs playwright: run make test-browser"
    return None if executable() else "needs chromium on PATH"


@contextlib.contextmanager
def launched():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=executable(), args=FLAGS)
        yield browser
        browser.close()
