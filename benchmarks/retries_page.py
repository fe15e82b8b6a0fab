"""Times the routes of the Retries page on a local server full of made-up graphs. For Linux.

python -m benchmarks.retries_page [--graphs N] [--operations N] [--hours N] [--retrying SHARE]
"""

import argparse
import json
import os
import random
import statistics
import tempfile
import time
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import httpx

from support import local_server as records
from support.program import Program

_START = 1_750_000_000
_GRAPHS_A_REQUEST, _CALLS_A_GRAPH, _RUNS = 100, 5, 5


def _iso(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def _graph(draw: random.Random, given: argparse.Namespace) -> Iterator[dict[str, Any]]:
    """A root and its calls. In a graph that retries, the first call and the call inside it both do."""
    trace, clock = draw.randbytes(16).hex(), 0

    def attempts(path: str, operation: int, number: int) -> Iterator[dict[str, Any]]:
        nonlocal clock
        for attempt in range(number):
            clock += draw.randrange(100, 50_000)
            entry = {
                "type": "span",
                "span_id": draw.randbytes(8).hex(),
                "service": f"service {operation % 7}",
            }
            entry |= {"usage": {"input_tokens": draw.randrange(999)}} if operation % 5 == 0 else {}
            yield (logs := records.value(json.dumps([entry]).encode(), "json", trace))
            is_ok = attempt == number - 1 and (number == 1 or operation % 3)
            yield (records.step if is_ok else records.failed)(
                path,
                trace,
                attempt=attempt,
                name=f"operation {operation}",
                started_us=clock,
                slots={"logs": records.handle(logs)},
            )
            if number > 1 and path == records.FIRST:
                yield from attempts(f"{path}{attempt:04x}", operation + 1, 2)

    yield records.opening(trace, started_at=_iso(_START + draw.uniform(0, given.hours * 3600)))
    yield from attempts(records.ROOT, 0, 1)
    for call in range(_CALLS_A_GRAPH):
        number = 2 if call == 0 and draw.random() < given.retrying else 1
        yield from attempts(f"{records.ROOT}{call:04x}", draw.randrange(given.operations), number)
    yield records.closing(trace)


def _cpu_seconds(server: Program) -> float:
    user, system = Path(f"/proc/{server.process.pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def fill(http: httpx.Client, given: argparse.Namespace) -> None:
    draw = random.Random(1)
    for done in range(0, given.graphs, _GRAPHS_A_REQUEST):
        graphs = (_graph(draw, given) for _ in range(min(_GRAPHS_A_REQUEST, given.graphs - done)))
        http.post("/v1/records", json=[record for graph in graphs for record in graph]).raise_for_status()


def measure(http: httpx.Client, server: Program, hours: float) -> None:
    first = reply = http.get("/v1/retries").json()
    while reply["uncounted"]:
        reply = http.get("/v1/retries").json()
    print(f"{reply['graphs']:,} graphs ({first['uncounted']:,} uncounted in the first reply),", end=" ")
    print(f"{reply['totals']['attempts']:,} attempts, {len(reply['findings']):,} findings")
    most = {"since": _iso(_START + hours * 37.1), "until": _iso(_START + hours * 3541.3)}
    costliest = {key: reply["operations"][0][key] for key in ("service", "name")}
    for label, route, query in (
        ("all graphs", "/v1/retries", {}),
        ("a range with 97% of them", "/v1/retries", most),
        ("the costliest operation", "/v1/retries/operation", costliest),
    ):
        times, cpu_before = [], _cpu_seconds(server)
        for _ in range(_RUNS):
            began = time.perf_counter()
            http.get(route, params=query).raise_for_status()
            times.append(time.perf_counter() - began)
        cpu = (_cpu_seconds(server) - cpu_before) / _RUNS
        print(f"{label}: median {statistics.median(times):.2f} s, with {cpu:.2f} s of the server's CPU")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.retries_page")
    parser.add_argument("--graphs", type=int, default=100_000)
    parser.add_argument("--operations", type=int, default=100)
    parser.add_argument("--hours", type=float, default=168, help="over which the graphs start")
    parser.add_argument("--retrying", type=float, default=0.2, help="the share of graphs with a storm")
    parser.add_argument("--data-dir", help="keeps the graphs here; give --graphs 0 to measure them again")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        directory = given.data_dir or scratch
        server = Program("serve", "--listen=127.0.0.1:0", "--retention-size=8GiB", "--data-dir", directory)
        try:
            with httpx.Client(base_url=server.server_url, trust_env=False, timeout=600) as http:
                fill(http, given)
                measure(http, server, given.hours)
        finally:
            server.stop()


if __name__ == "__main__":
    main()
