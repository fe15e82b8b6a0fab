"""More than the receivers take at once: first slow uploads in every place, then large gRPC messages."""

import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import grpc

from collector.otlp.requests import TRACES
from collector.receivers.handling import RETRY_AFTER_SECONDS
from support import otlp
from support.faults.report import Report, wait_until
from support.faults.rig import Rig
from support.faults.server import HEALTHY
from support.faults.workload import Request
from support.program import Program
from support.stalled import stalled_http

_PLACES, _GRAPHS, _MAX_WAIT = 64, 20, 3
_MESSAGE_BYTES, _TEXT_BYTES, _SPANS_PER_TRACE = 30 << 20, 3000, 500
_LIMIT_MEGABYTES = 1200
# The start of every trace id, which each sender replaces with its number.
_SENDER_MARK = b"<sender>"


def run(directory: Path, large_senders: int, report: Report) -> None:
    report.section("Overload")
    with Rig(directory / "slow", Path(os.devnull), "--settle", 0.25, "--max-wait", _MAX_WAIT) as rig:
        _behind_slow_uploads(rig, report)
    with Rig(directory / "large", Path(os.devnull), "--max-disk", "8GiB") as rig:
        _large_messages(rig, large_senders, report)


def _behind_slow_uploads(rig: Rig, report: Report) -> None:
    """Each root is refused for longer than its child would wait for it."""
    rig.server.set_mode(HEALTHY)
    rig.start()
    collector, traces = rig.collector, range(1, _GRAPHS + 1)
    collector.post(otlp.request(*(otlp.span(2, 1, trace=trace) for trace in traces))).raise_for_status()
    with ExitStack() as uploads:
        for _ in range(_PLACES):
            uploads.enter_context(stalled_http(collector))
        wait_until(lambda: collector.post(b"").status_code == 503, "every place is taken", 10)
        rig.senders.release([Request(TRACES, otlp.request(otlp.span(1, trace=trace)))] for trace in traces)
        time.sleep(2 * _MAX_WAIT)
        got_through = rig.senders.acknowledged.total()
    rig.senders.finish()
    metrics = rig.wait_for_none("spans_waiting", "records_waiting")
    closed, missing = metrics["graphs_closed_total"], metrics["graphs_missing_spans_total"]
    report.check(
        (got_through, closed, missing) == (0, _GRAPHS, 0),
        f"{_GRAPHS - got_through} roots held up for {2 * _MAX_WAIT} s behind {_PLACES} slow uploads: "
        f"{closed:.0f} graphs, {missing:.0f} missing spans",
    )


def _large_messages(rig: Rig, senders: int, report: Report) -> None:
    rig.server.set_mode(HEALTHY)
    rig.start()
    count = _MESSAGE_BYTES // _TEXT_BYTES // _SPANS_PER_TRACE
    traces = [int.from_bytes(_SENDER_MARK + number.to_bytes(8)) for number in range(count)]
    members = [
        otlp.span(number, number // 2, attributes={"text": "lorem " * (_TEXT_BYTES // 6)}, trace=trace)
        for trace in traces
        for number in range(1, _SPANS_PER_TRACE + 1)
    ]
    began = time.monotonic()
    with ThreadPoolExecutor(senders) as pool:
        send = partial(_send_until_taken, rig.collector, otlp.request(*members), threading.Barrier(senders))
        refusals = sum(pool.map(send, range(senders)))
    received, peak = rig.collector.metrics()["spans_received_total"], rig.peak_megabytes()
    report.check(
        received == senders * len(members) and peak < _LIMIT_MEGABYTES,
        f"{senders} gRPC senders of 30 MiB: {received:,.0f} spans taken in {time.monotonic() - began:.0f} s, "
        f"after {refusals} refusals, with at most {peak:.0f} MB resident",
    )


def _send_until_taken(collector: Program, body: bytes, start: threading.Barrier, sender: int) -> int:
    """Returns how often it was refused."""
    body = body.replace(_SENDER_MARK, (sender + 1).to_bytes(8))
    # Otherwise all senders share one connection.
    options = [("grpc.use_local_subchannel_pool", 1), ("grpc.enable_http_proxy", 0)]
    with grpc.insecure_channel(collector.grpc_address, options) as channel:
        export: grpc.UnaryUnaryMultiCallable[bytes, bytes] = channel.unary_unary(f"/{TRACES.service}/Export")
        start.wait()
        for refusals in range(600):
            try:
                export(body, timeout=120)
            except grpc.RpcError as error:
                if error.code() != grpc.StatusCode.UNAVAILABLE:
                    raise
                time.sleep(RETRY_AFTER_SECONDS)
            else:
                return refusals
    raise TimeoutError("a large message was never taken")
