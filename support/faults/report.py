"""Prints figures and verdicts as they come."""

import time
from collections.abc import Callable


class Report:
    def __init__(self) -> None:
        self.failures = 0

    def section(self, title: str) -> None:
        print(f"\n{title}", flush=True)

    def note(self, text: str) -> None:
        print(f"       {text}", flush=True)

    def check(self, holds: bool, text: str) -> None:
        self.failures += not holds
        print(f"  {'ok  ' if holds else 'FAIL'} {text}", flush=True)


def wait_until(condition: Callable[[], object], what: str, seconds: float = 900) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting until {what}")
        time.sleep(0.1)
