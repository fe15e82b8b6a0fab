"""Fails a test when the code under test makes a retry storm. It needs no server.

pytest examples/test_retries.py
"""

import subprocess
import sys

import pytest
from opentelemetry.sdk.trace import TracerProvider

from otel_bridge import ExecutionGraphProcessor


@pytest.fixture
def tracer(tmp_path):
    provider = TracerProvider()
    provider.add_span_processor(ExecutionGraphProcessor(endpoint=f"file:{tmp_path}/graphs.jsonl"))
    yield provider.get_tracer("tests")
    provider.shutdown()
    # This is the `otel-bridge` command, whether or not it is on the path.
    subprocess.run([sys.executable, "-m", "collector", "report", tmp_path, "--fail-on", "storm"], check=True)


def test_checkout(tracer):
    with tracer.start_as_current_span("checkout") as span:
        assert span.is_recording()  # Call your code here.
