"""Times `convert` on a generated file of OTLP JSON lines, and gives its peak memory on Linux.

python benchmarks/large_file.py MEGABYTES...
"""

import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

_TRACES_A_LINE, _SPANS_A_TRACE = 20, 20
_EPOCH_NS = 1_750_000_000_000_000_000


def _pairs(attributes: dict[str, str]) -> list[dict[str, Any]]:
    return [{"key": key, "value": {"stringValue": value}} for key, value in attributes.items()]


def _trace(chance: random.Random) -> list[dict[str, Any]]:
    trace_id, ids = chance.randbytes(16).hex(), [chance.randbytes(8).hex() for _ in range(_SPANS_A_TRACE)]
    spans = []
    for number, span_id in enumerate(ids):
        attributes = {
            "http.request.method": "GET",
            "url.full": f"https://stock.example.com/items/{chance.randrange(10**6)}",
            "server.address": "stock.example.com",
            "network.protocol.version": "1.1",
            "user_agent.original": "shop/4.2 (linux; x86_64)",
            "request.id": chance.randbytes(16).hex(),
        }
        spans.append(
            {
                "traceId": trace_id,
                "spanId": span_id,
                "parentSpanId": ids[number // 4] if number else "",
                "name": f"GET /items/{number % 5}",
                "kind": 3,
                "startTimeUnixNano": str(_EPOCH_NS + number * 10**6),
                "endTimeUnixNano": str(_EPOCH_NS + number * 10**6 + 500_000),
                "attributes": _pairs(attributes),
                "status": {"code": 2} if chance.random() < 0.01 else {},
            }
        )
    return spans


def write_file(file: Path, size: int) -> None:
    """Each trace is spread over two lines, with its root in the second."""
    chance, resource = random.Random(1), {"attributes": _pairs({"service.name": "shop"})}
    with file.open("w") as lines:
        while lines.tell() < size:
            traces = [_trace(chance) for _ in range(_TRACES_A_LINE)]
            for half in (slice(_SPANS_A_TRACE // 2, None), slice(_SPANS_A_TRACE // 2)):
                scopes = [{"spans": [span for trace in traces for span in trace[half]]}]
                request = {"resourceSpans": [{"resource": resource, "scopeSpans": scopes}]}
                print(json.dumps(request, separators=(",", ":")), file=lines)


def measure(megabytes: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        write_file(file := Path(folder, "traces.jsonl"), megabytes * 10**6)
        started = time.monotonic()
        command = [sys.executable, "-m", "collector", "convert", str(file)]
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.monotonic() - started
    print(
        f"{megabytes} MB: exit {os.waitstatus_to_exitcode(status)}, {seconds:.0f} s, "
        f"{usage.ru_utime + usage.ru_stime:.0f} s of CPU, peak {usage.ru_maxrss * 1024 / 10**6:.0f} MB",
        flush=True,
    )


if __name__ == "__main__":
    for argument in sys.argv[1:]:
        measure(int(argument))
