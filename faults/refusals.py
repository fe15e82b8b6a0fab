"""Requests that must be refused within a second, and leave the collector able to take the next."""

import os
import time
from collections.abc import Callable
from pathlib import Path

import grpc

from support import otlp, oversized
from support.faults.report import Report
from support.faults.rig import Rig
from support.program import Program

_DEPTH = 10_000
_BOMB_MEBIBYTES = 1024
_OK, _INVALID_ARGUMENT, _RESOURCE_EXHAUSTED = 0, 3, 8


def run(directory: Path, report: Report) -> None:
    report.section("Refusals")
    bomb = oversized.gzip_bomb(_BOMB_MEBIBYTES)
    deep, deep_json = oversized.nested_protobuf(_DEPTH), oversized.nested_json(_DEPTH)
    gzipped, as_json = {"Content-Encoding": "gzip"}, {"Content-Type": "application/json"}
    with Rig(directory / "refusals", Path(os.devnull)) as rig:
        rig.start()
        collector = rig.collector
        cases: list[tuple[str, Callable[[], int], int]] = [
            (
                "1 GiB gzip bomb, gRPC",
                lambda: oversized.export_gzipped(collector.grpc_address, bomb),
                _RESOURCE_EXHAUSTED,
            ),
            ("1 GiB gzip bomb, HTTP", lambda: collector.post(bomb, headers=gzipped).status_code, 413),
            ("10,000 deep, protobuf, gRPC", lambda: _grpc_status(collector, deep), _INVALID_ARGUMENT),
            ("10,000 deep, protobuf, HTTP", lambda: collector.post(deep).status_code, 400),
            ("10,000 deep, JSON, HTTP", lambda: collector.post(deep_json, headers=as_json).status_code, 413),
        ]
        plain = otlp.request(otlp.span(1))
        for name, send, expected in cases:
            began = time.monotonic()
            status = send()
            seconds = time.monotonic() - began
            goes_on = collector.post(plain).status_code == 200 and _grpc_status(collector, plain) == _OK
            report.check(
                status == expected and seconds < 1 and goes_on,
                f"{name}: status {status} in {seconds:.3f} s; "
                f"the next request {'succeeds' if goes_on else 'fails'}",
            )
        report.note(f"at most {rig.peak_megabytes():.0f} MB resident")


def _grpc_status(collector: Program, body: bytes) -> int:
    try:
        collector.send_grpc(body)
    except grpc.RpcError as error:
        return error.code().value[0]
    return _OK
