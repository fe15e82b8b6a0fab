import sys

import pytest

from tests.interop.senders import HERE, assert_checkout, run_app


@pytest.mark.parametrize("compression", ["none", "gzip"])
@pytest.mark.parametrize("protocol", ["grpc", "http/protobuf"])
def test_the_python_sdk(collect, backend, upstream, protocol, compression):
    collector, transport = collect(), protocol.partition("/")[0]
    command = [sys.executable, HERE / "python_app.py", upstream, transport]
    compressing = {"OTEL_EXPORTER_OTLP_COMPRESSION": "gzip"} if compression == "gzip" else {}

    printed = run_app(command, collector, protocol, **compressing)

    assert "Failed to export" not in printed
    assert_checkout(backend.graph(), raised="ValueError")
    assert collector.metrics()[f"requests_total.accepted.{transport}"] >= 2
