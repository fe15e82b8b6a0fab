"""The comparisons. Each yields, for one round, the figures of contenders that ran back to back."""

import sys
from collections.abc import Callable, Iterator
from functools import cache
from typing import NamedTuple

from benchmarks import captured, collectors
from support.otlp import of_tenant, request, span
from support.program import run_python
from support.reference import CAPTURES
from support.sink import Sink
from support.workloads import REQUEST_SPANS, Shape, requests

SPANS = {"web": 200_000, "llm": 40_000, "incident": 60_000, "captures": 40_000}
PEERS = {"ours": collectors.ours, "peer": collectors.peer, "peer, redacting": collectors.peer_redacting}
VARIANTS = {
    "ours": collectors.ours,
    "a key in redact_keys": collectors.with_a_key,
    "released": collectors.released,
    "without native": collectors.without_native,
}
_requests, _captured = cache(requests), cache(captured.requests)


class Figure(NamedTuple):
    measure: str
    unit: str
    contender: str
    value: float


def _workloads(sizes: dict[str, int], scale: float) -> Iterator[tuple[str, list[bytes], int]]:
    for workload, spans in sizes.items():
        spans = int(spans * scale)
        if workload != "captures":
            yield workload, _requests(Shape(workload), spans), spans
        elif CAPTURES.is_dir():
            yield workload, _captured(spans), spans
        else:
            print("the captures are left out: set REFERENCE_DATA to their folder", file=sys.stderr)


def collector(scale: float) -> Iterator[Figure]:
    for workload, bodies, spans in _workloads(SPANS, scale):
        for name, start in PEERS.items():
            cost = collectors.measure(start, bodies, spans)
            yield Figure(f"Collector CPU, {workload}", "µs a span", name, cost.cpu_us_per_span)
            yield Figure(f"Collector peak memory, {workload}", "MB", name, cost.peak_mb)
            if name == "ours":
                share = 100 * cost.main_share
                yield Figure(f"The main process's share of the CPU, {workload}", "%", name, share)


def variants(scale: float) -> Iterator[Figure]:
    for workload, bodies, spans in _workloads(SPANS | {"varied keys": 20_000}, scale):
        for name, start in VARIANTS.items():
            cost = collectors.measure(start, bodies, spans, wait="2s")
            yield Figure(
                f"Our other builds and settings, {workload}", "µs a span", name, cost.cpu_us_per_span
            )


def workers(scale: float) -> Iterator[Figure]:
    """The wait is short, so that nearly all of the time is work."""
    spans = int(3 * SPANS["captures"] * scale)
    for name, start in (
        (("ours", collectors.two_workers), ("released", collectors.released)) if CAPTURES.is_dir() else ()
    ):
        cost = collectors.measure(start, _captured(spans), spans, wait="1s")
        yield Figure("Captured spans, with two workers", "a second", name, cost.spans_per_second)
    get, other = {"http.request.method": "GET", "url.full": "http://shop.test/a"}, request(span(1, trace=1))
    for what, trace in {
        "4,000 failed tries": [
            request(span(1), *(span(n, 1, "GET", attributes=get, failed=True) for n in range(2, 4002)))
        ],
        "100,000 spans": _requests(Shape("web", 100_000), 100_000),
        "60 MB": _requests(Shape("llm", 10_000), 10_000),
    }.items():
        for name in ("ours", "released"):
            wait = collectors.longest_wait(VARIANTS[name], trace, other)
            yield Figure(f"Another sender's longest wait, beside a trace of {what}", "s", name, wait)


def sampling(scale: float) -> Iterator[Figure]:
    spans = int(SPANS["web"] * scale)
    bodies = _requests(Shape(failures=0.002), spans)  # 96% of traces have no failure.
    contenders = {
        "ours": collectors.ours_sampling,
        "unsampled": collectors.ours,
        "peer": collectors.peer_sampling,
    }
    for name, start in contenders.items():
        cpu, kept = collectors.measure_sampling(start, bodies, spans)
        yield Figure("Collector CPU, sampling web spans", "µs a span", name, cpu)
        yield Figure("Spans kept by sampling", "%", name, 100 * kept)


def in_process(scale: float) -> Iterator[Figure]:
    spans = int(40_000 * scale)
    for measure, function, workload in (
        ("Exporter CPU, web", "exporter", "web"),
        ("Exporter CPU, llm", "exporter", "llm"),
        ("Processor, on the app's thread", "app_thread", "web"),
    ):
        for name in ("ours", "stock"):
            with Sink() as sink:
                given = function, name, workload, spans, sink.url
                done = run_python("-m", "benchmarks.exporters", *given)
                done.check_returncode()
                sink.wait_for(spans)
            yield Figure(measure, "µs a span", name, float(done.stdout))


def growth(scale: float) -> Iterator[Figure]:
    spans = int(100_000 * scale)

    def cpu(shape: Shape, count: int = spans, wait: str = "2s") -> float:
        return collectors.measure(collectors.ours, _requests(shape, count), count, wait=wait).cpu_us_per_span

    # These waits outlast the sending, so all the traces wait at once.
    few, many = cpu(Shape(), spans // 2, "4s"), cpu(Shape(), 5 * spans, "20s")
    short, long, wide = (cpu(Shape("web", *sizes)) for sizes in ((200, 20), (2000, 20), (200, 200)))
    for measure, tenfold, base in (
        ("10 times the waiting traces", many, few),
        ("10 times the spans in a trace", long, short),
        ("10 times the siblings", wide, short),
    ):
        yield Figure(f"Collector CPU, {measure}", "µs a span", "ours", tenfold)
        yield Figure(f"Collector CPU, {measure}", "µs a span", "base", base)


def waiting(scale: float) -> Iterator[Figure]:
    spans = int(500_000 * scale)
    for name in ("ours", "peer"):
        peak = collectors.peak_while_waiting(PEERS[name], _requests(Shape(), spans))
        yield Figure(f"Memory with {spans:,} spans waiting", "MB", name, peak)


def small_requests(scale: float) -> Iterator[Figure]:
    spans = int(20_000 * scale)
    for name in ("ours", "peer"):
        cost = collectors.measure(PEERS[name], _requests(Shape(), spans, 1), spans, senders=32)
        yield Figure("One-span requests from 32 senders", "a second", name, cost.requests_per_second)
        if cost.requests_per_commit:
            yield Figure("One-span requests that share a commit", "", name, cost.requests_per_commit)


def tenants(scale: float) -> Iterator[Figure]:
    for name, number in (("ours", 50), ("no tenants", 0)):
        first_spans = [of_tenant(f"t{n}", request(span(1, trace=n + 1))) for n in range(50)]
        share, peak = collectors.measure_idle(collectors.with_tenants(number), first_spans)
        yield Figure("50 idle tenants: CPU", "% of a core", name, 100 * share)
        yield Figure("50 idle tenants: memory", "MB", name, peak)
    spans = int(SPANS["web"] * scale) // 10
    for what, size in (("a request for each", REQUEST_SPANS), ("all in each request", REQUEST_SPANS // 10)):
        own = [[of_tenant(f"t{n}", body) for body in _requests(Shape(), spans, size, n)] for n in range(10)]
        turns = list(zip(*own, strict=True))
        bodies = [body for turn in turns for body in ([b"".join(turn)] if size < REQUEST_SPANS else turn)]
        for name, number in (("ours", 10), ("no tenants", 0)):
            cost = collectors.measure(collectors.with_tenants(number), bodies, 10 * spans)
            yield Figure(f"Collector CPU, ten tenants, {what}", "µs a span", name, cost.cpu_us_per_span)


MEASURES: dict[str, Callable[[float], Iterator[Figure]]] = {
    function.__name__: function
    for function in (
        collector,
        variants,
        workers,
        sampling,
        in_process,
        growth,
        waiting,
        small_requests,
        tenants,
    )
}
