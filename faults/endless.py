"""A trace that never ends: one more span must cost no more when the trace is ten times as large."""

import itertools
import os
import time
from collections.abc import Iterator
from pathlib import Path

from support import otlp
from support.faults.report import Report
from support.faults.rig import Rig
from support.faults.server import HEALTHY

_ROOT = 1
_SETTLE = 0.05
_SPANS_PER_REQUEST, _ARRIVALS = 2000, 10
_MOST_GROWTH = 3
# The kernel counts CPU time in hundredths of a second, so smaller costs cannot be compared.
_LEAST_SECONDS = 0.005


def run(directory: Path, spans: int, report: Report) -> None:
    report.section(f"A trace that never ends, of {spans:,} spans")
    for name, has_root in ("placed", True), ("waiting for their root", False):
        flags = "--settle", _SETTLE, "--max-trace-spans", 2 * spans
        with Rig(directory / f"endless {name}", Path(os.devnull), *flags) as rig:
            rig.server.set_mode(HEALTHY)
            rig.start()
            if has_root:
                rig.collector.post(otlp.request(otlp.span(_ROOT))).raise_for_status()
            numbers = itertools.count(_ROOT + 1)
            early = _cost_after(rig, numbers, spans // 10, has_root)
            late = _cost_after(rig, numbers, spans - spans // 10, has_root)
            report.check(
                late < _MOST_GROWTH * max(early, _LEAST_SECONDS),
                f"with spans {name}, one more takes {early * 1000:.0f} ms of CPU after {spans // 10:,} "
                f"and {late * 1000:.0f} ms after {spans:,}; at most {rig.peak_megabytes():.0f} MB resident",
            )
            metrics = rig.collector.metrics()
            placed, waiting = metrics["spans_placed_total"], metrics["spans_waiting"]
            lost = sum(value for metric, value in metrics.items() if metric.startswith("spans_lost"))
            report.check(
                placed + waiting + lost == spans + 2 * _ARRIVALS + has_root,
                f"{placed:,.0f} are placed, {waiting:,.0f} wait and {lost:,.0f} are counted as lost",
            )


def _cost_after(rig: Rig, numbers: Iterator[int], more_spans: int, has_root: bool) -> float:
    """Grows the trace, and returns the CPU seconds for each of a few spans that then come alone."""

    def send(count: int) -> None:
        children = (otlp.span(number, _ROOT) for number in itertools.islice(numbers, count))
        rig.collector.post(otlp.request(*children)).raise_for_status()

    for _ in range(more_spans // _SPANS_PER_REQUEST):
        send(_SPANS_PER_REQUEST)
    if has_root:
        rig.wait_for_none("spans_waiting", "records_waiting")
    _wait_until_idle(rig)
    before = rig.cpu_seconds()
    for _ in range(_ARRIVALS):
        send(1)
        time.sleep(4 * _SETTLE)
    _wait_until_idle(rig)
    return (rig.cpu_seconds() - before) / _ARRIVALS


def _wait_until_idle(rig: Rig) -> None:
    before = -1.0
    while (now := rig.cpu_seconds()) - before > 0.015:
        before = now
        time.sleep(0.5)
