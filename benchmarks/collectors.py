"""Runs one collector as a process, sends it requests over gRPC, and reads what the process cost."""

import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import grpc
import psutil

from benchmarks import builds
from collector.otlp.requests import TRACES
from support.go_collector import GoCollector
from support.program import ANY_PORTS, Program
from support.sink import Sink

# Our default `settle`, and so also the peer's wait.
WAIT_SECONDS = 10
WAIT = f"{WAIT_SECONDS}s"
SAMPLE_RATE = 0.05
Start = Callable[[Path, str, str], Program]


class Cost(NamedTuple):
    cpu_us_per_span: float
    # The share of that which the main process took.
    main_share: float
    spans_per_second: float
    peak_mb: float
    requests_per_second: float
    # 0 for a collector that does not say.
    requests_per_commit: float


def ours(directory: Path, sink_url: str, wait: str, *flags: object, **variables: str) -> Program:
    places = "--data-dir", directory, "--endpoint", sink_url
    variables = {"OTEL_BRIDGE_WORKERS": "1"} | variables
    return Program("collect", *ANY_PORTS, *places, "--settle", wait, *flags, **variables)


def two_workers(directory: Path, sink_url: str, wait: str) -> Program:
    return ours(directory, sink_url, wait, "--workers", 2)


def ours_sampling(directory: Path, sink_url: str, wait: str) -> Program:
    return ours(directory, sink_url, wait, "--sample-rate", SAMPLE_RATE)


def with_a_key(directory: Path, sink_url: str, wait: str) -> Program:
    return ours(directory, sink_url, wait, "--redact-keys", "card_number")


def with_tenants(number: int) -> Start:
    def start(directory: Path, sink_url: str, wait: str) -> Program:
        (config := directory / "tenants.toml").write_text("".join(f"[tenants.t{n}]\n" for n in range(number)))
        flags = "--config", config, "--tenant-attribute", "service.namespace"
        return ours(directory / "data", sink_url, wait, *flags)

    return start


def released(directory: Path, sink_url: str, wait: str) -> Program:
    return ours(directory, sink_url, wait, **builds.variables(builds.released()))


def without_native(directory: Path, sink_url: str, wait: str) -> Program:
    return ours(directory, sink_url, wait, **builds.variables(builds.without_native()))


def peer(directory: Path, sink_url: str, wait: str) -> Program:
    """The nearest job to ours: whole traces, a queue that survives a crash, and JSON out."""
    return _durable(directory, sink_url, {"groupbytrace": {"wait_duration": wait}})


def peer_redacting(directory: Path, sink_url: str, wait: str) -> Program:
    """Nearer still: it also searches every attribute, with one pattern for secrets."""
    secret = "(?i)(password|secret|token|api[_-]?key)[=:][^ &]+"
    statement = f'replace_all_patterns(span.attributes, "value", "{secret}", "[REDACTED]")'
    processors = {"transform": {"trace_statements": [statement]}, "groupbytrace": {"wait_duration": wait}}
    return _durable(directory, sink_url, processors)


def peer_sampling(directory: Path, sink_url: str, wait: str) -> Program:
    """It keeps errors and a share of the rest, and holds undecided traces in memory."""
    policies = [
        {"name": "errors", "type": "status_code", "status_code": {"status_codes": ["ERROR"]}},
        {
            "name": "rest",
            "type": "probabilistic",
            "probabilistic": {"sampling_percentage": 100 * SAMPLE_RATE},
        },
    ]
    return _durable(directory, sink_url, {"tail_sampling": {"decision_wait": wait, "policies": policies}})


def _durable(directory: Path, sink_url: str, processors: dict[str, Any]) -> Program:
    exporter = {"encoding": "json", "sending_queue": {"storage": "file_storage", "queue_size": 100_000}}
    config = _config(sink_url, exporter, processors | {"batch": {}})
    config["extensions"] = {"file_storage": {"directory": str(directory), "fsync": True}}
    config["service"]["extensions"] = ["file_storage"]
    return GoCollector(config, directory)


def _config(sink_url: str, exporter: dict[str, Any], processors: dict[str, Any]) -> dict[str, Any]:
    pipeline = {"receivers": ["otlp"], "processors": list(processors), "exporters": ["otlp_http"]}
    return {
        "receivers": {
            "otlp": {"protocols": {"grpc": {"endpoint": "127.0.0.1:0", "max_recv_msg_size_mib": 64}}}
        },
        "processors": processors,
        "exporters": {"otlp_http": {"endpoint": sink_url, "compression": "none", **exporter}},
        "service": {"pipelines": {"traces": pipeline}},
    }


def measure(
    start: Start, requests: Sequence[bytes], spans: int, *, senders: int = 2, wait: str = WAIT
) -> Cost:
    """From the first request until the sink has every span."""
    with _running(start, wait) as (program, sink):
        before, began = _cpu_seconds(program), time.perf_counter()
        rate = _send(program, requests, senders)
        sink.wait_for(spans)
        lasted, after = time.perf_counter() - began, _cpu_seconds(program)
        spent = sum(after) - sum(before)
        shared = len(requests) / program.metrics()["intake_commits_total"] if start is ours else 0
        return Cost(
            spent / spans * 1e6,
            (after[0] - before[0]) / spent,
            spans / lasted,
            _peak_mb(program),
            rate,
            shared,
        )


def measure_sampling(start: Start, requests: Sequence[bytes], spans: int) -> tuple[float, float]:
    """CPU for each span sent, until every trace is decided and delivered; and the share that was kept."""
    with _running(start, WAIT) as (program, sink):
        before = _cpu_seconds(program)
        _send(program, requests, 2)
        time.sleep(WAIT_SECONDS + 2)
        _wait_until_idle(program)
        return (sum(_cpu_seconds(program)) - sum(before)) / spans * 1e6, sink.spans / spans


def _wait_until_idle(program: Program) -> None:
    before = -1.0
    while (spent := sum(_cpu_seconds(program))) > before + 0.05:
        before = spent
        time.sleep(0.5)


def longest_wait(start: Start, trace: Sequence[bytes], other: bytes) -> float:
    """In seconds, of a sender of small requests, from when a large trace is stored until it is delivered."""
    with _running(start, "2s") as (program, sink), grpc.insecure_channel(program.grpc_address) as channel:
        _send(program, trace, 1)
        export, waits = channel.unary_unary(f"/{TRACES.service}/Export"), []
        while not sink.graphs_closed:
            began = time.perf_counter()
            export(other, timeout=120)
            waits.append(time.perf_counter() - began)
            time.sleep(0.01)
        return max(waits)


def measure_idle(start: Start, requests: Sequence[bytes], seconds: float = 20) -> tuple[float, float]:
    """The share of a core, and the megabytes, once each request's one span is delivered."""
    with _running(start, "0.2s") as (program, sink):
        _send(program, requests, 1)
        sink.wait_for(len(requests))
        before = sum(_cpu_seconds(program))
        time.sleep(seconds)
        return (sum(_cpu_seconds(program)) - before) / seconds, _peak_mb(program)


def peak_while_waiting(start: Start, requests: Sequence[bytes]) -> float:
    with _running(start, "1h") as (program, sink):
        _send(program, requests, 2)
        _wait_until_idle(program)  # The peer answers before it has grouped what it took.
        sink.wait_for(0)
        return _peak_mb(program)


@contextmanager
def _running(start: Start, wait: str) -> Iterator[tuple[Program, Sink]]:
    with tempfile.TemporaryDirectory() as directory, Sink() as sink:
        program = start(Path(directory), sink.url, wait)
        try:
            _wait_until_idle(program)
            yield program, sink
        finally:
            program.kill()


def _send(program: Program, requests: Sequence[bytes], senders: int) -> float:
    def send(share: Sequence[bytes]) -> None:
        options = [("grpc.use_local_subchannel_pool", 1), ("grpc.enable_http_proxy", 0)]
        with grpc.insecure_channel(program.grpc_address, options) as channel:
            export = channel.unary_unary(f"/{TRACES.service}/Export")
            for body in share:
                export(body, timeout=120)

    began = time.perf_counter()
    with ThreadPoolExecutor(senders) as pool:
        list(pool.map(send, [requests[first::senders] for first in range(senders)]))
    return len(requests) / (time.perf_counter() - began)


def _processes(program: Program) -> list[psutil.Process]:
    main = psutil.Process(program.process.pid)
    return [main, *main.children()]


def _cpu_seconds(program: Program) -> list[float]:
    """Of the main process, and then of the others: those that have ended, and each that runs."""
    main, *workers = (process.cpu_times() for process in _processes(program))
    ended = main.children_user + main.children_system
    return [main.user + main.system, ended, *(times.user + times.system for times in workers)]


def _peak_mb(program: Program) -> float:
    statuses = (Path(f"/proc/{process.pid}/status").read_text() for process in _processes(program))
    return sum(int(status.partition("VmHWM:")[2].split()[0]) for status in statuses) * 1024 / 1e6
