import pytest

from support.go_collector import TOOLS, needs_tool
from tests.interop.senders import HERE, assert_checkout, run_app

pytestmark = needs_tool("the Node SDK", ".tools/node/installed")


@pytest.mark.parametrize("compression", ["none", "gzip"])
@pytest.mark.parametrize("protocol", ["grpc", "http/protobuf", "http/json"])
def test_the_node_sdk(collect, backend, upstream, protocol, compression):
    collector, transport = collect(), protocol.partition("/")[0]

    printed = run_app(
        ["node", HERE / "node/app.js", upstream],
        collector,
        protocol,
        NODE_PATH=str(TOOLS / "node/node_modules"),
        OTEL_EXPORTER_OTLP_COMPRESSION=compression,
        OTEL_NODE_RESOURCE_DETECTORS="env",
    )

    # The SDK warns of any answer that it cannot read.
    assert printed == ""
    assert_checkout(backend.graph(), raised="RangeError")
    assert collector.metrics()[f"requests_total.accepted.{transport}"] >= 2
