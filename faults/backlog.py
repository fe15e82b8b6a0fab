"""Memory with a large backlog: first of waiting spans, then of records for a server that is down."""

import os
import random
import time
from collections.abc import Iterator
from pathlib import Path

from collector.otlp.requests import TRACES
from support import otlp
from support.faults.report import Report, wait_until
from support.faults.rig import Rig
from support.faults.server import HEALTHY
from support.faults.workload import Request

_LIMIT_MEGABYTES = 300
# The free pages that the collector keeps, and its write-ahead log.
_SPARE_MEGABYTES = 85
_TRACES_PER_REQUEST, _SPANS_PER_TRACE = 25, 20


def run(directory: Path, seed: int, spans: int, report: Report) -> None:
    report.section(f"A backlog of {spans:,} spans")
    with Rig(directory / "waiting", Path(os.devnull), "--settle", "1h") as rig:
        rig.start()
        rig.senders.release(_rounds(seed, spans))
        rig.senders.finish()
        waiting = rig.collector.metrics()["spans_waiting"]
        report.check(waiting == spans, f"{waiting:,.0f} spans wait, in {_disk_megabytes(rig):.0f} MB of disk")
        _check_memory(rig, "with all of them waiting", report)

    with Rig(directory / "queued", Path(os.devnull), "--settle", 1) as rig:
        rig.start()
        rig.senders.release(_rounds(seed, spans))
        rig.senders.finish()
        metrics = rig.wait_for_none("spans_waiting")
        report.check(
            metrics["spans_placed_total"] == spans and not metrics["records_delivered_total"],
            f"{metrics['records_waiting']:,.0f} records wait, in {_disk_megabytes(rig):.0f} MB of disk",
        )
        _check_memory(rig, "with all of them placed and the server down", report)
        rig.collector.kill()
        began = time.monotonic()
        rig.start()
        report.note(f"ready {time.monotonic() - began:.1f} s after launch, following a SIGKILL")
        rig.server.set_mode(HEALTHY)
        rig.wait_for_none("records_waiting")
        wait_until(lambda: rig.server.steps_taken >= spans, "the server has counted every step", 10)
        report.note(f"{rig.server.steps_taken:,} steps delivered in {time.monotonic() - began:.0f} s")
        _check_memory(rig, "while delivering them", report)
        ledger = rig.collector.metrics()["backlog_bytes.ledger"] / 1e6
        wait_until(
            lambda: _disk_megabytes(rig) < 1.5 * ledger + _SPARE_MEGABYTES, "the disk is given back", 120
        )
        report.note(
            f"the directory shrank to {_disk_megabytes(rig):.0f} MB, {ledger:.0f} MB of it the ledger"
        )


def _rounds(seed: int, spans: int) -> Iterator[list[Request]]:
    """One request of web-like spans, again and again with new trace ids."""
    chance = random.Random(seed)
    traces = [chance.getrandbits(127) for _ in range(_TRACES_PER_REQUEST)]
    members = [
        otlp.span(number, number // 2, attributes=_attributes(chance), trace=trace)
        for trace in traces
        for number in range(1, _SPANS_PER_TRACE + 1)
    ]
    template = otlp.request(*members)
    for _ in range(spans // len(members)):
        body = template
        for trace in traces:
            body = body.replace(trace.to_bytes(16), chance.randbytes(16))
        yield [Request(TRACES, body)]


def _attributes(chance: random.Random) -> dict[str, object]:
    return {
        "http.request.method": chance.choice(("GET", "POST")),
        "url.full": f"https://shop.test/orders/{chance.getrandbits(40)}",
        "http.response.status_code": 200,
        "server.address": "shop.test",
        "server.port": 443,
        **{f"app.field{number}": chance.randbytes(8).hex() for number in range(5)},
    }


def _check_memory(rig: Rig, when: str, report: Report) -> None:
    peak = rig.peak_megabytes()
    report.check(peak < _LIMIT_MEGABYTES, f"at most {peak:.0f} MB resident {when}")


def _disk_megabytes(rig: Rig) -> float:
    return sum(file.stat().st_size for file in rig.directory.iterdir()) / 1e6
