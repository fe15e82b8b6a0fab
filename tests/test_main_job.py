"""An unmodified app's traces arrive as graphs: from the checkout, a wheel and a git URL."""

import os
import shutil
import subprocess
import sys
import textwrap
import time

import httpx
import pytest

from support import program
from support.program import ANY_PORTS, REPOSITORY, environment, run_python

EXAMPLE = REPOSITORY / "examples/checkout.py"
TREE = [
    (0, "checkout", ["ok"]),
    (1, "load cart", ["ok"]),
    (1, "charge card", ["error", "error", "ok"]),
    (1, "send receipt", ["ok"]),
]


def tree_at(server_url, trace_id):
    for _ in range(1200):
        graph = httpx.get(f"{server_url}/v1/traces/{trace_id.strip()}").json()
        if graph.get("closed"):
            return [(s["depth"], s["name"], [a["status"] for a in s["attempts"]]) for s in graph["steps"]]
        time.sleep(0.05)
    pytest.fail("the graph was never closed")


def assert_the_example_arrives_both_ways(collector):
    stock = run_python(EXAMPLE, OTEL_EXPORTER_OTLP_ENDPOINT=f"http://{collector.grpc_address}")
    ours = run_python(EXAMPLE, "--exporter", OTEL_BRIDGE_ENDPOINT=collector.server_url)
    assert stock.stderr == ours.stderr == ""
    assert tree_at(collector.server_url, stock.stdout) == tree_at(collector.server_url, ours.stdout) == TREE
    assert "<title>otel-bridge</title>" in httpx.get(collector.server_url).text


def test_the_example_gives_the_same_tree_through_the_collector_and_the_exporter(start, tmp_path):
    assert_the_example_arrives_both_ways(
        start("collect", *ANY_PORTS, "--data-dir", tmp_path, "--settle", "0.2")
    )


def test_two_processes_in_one_trace_give_one_graph(collect, backend):
    code = """
        import sys
        from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter
        from opentelemetry.propagate import extract, inject
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import SimpleSpanProcessor
        provider = TracerProvider()
        provider.add_span_processor(SimpleSpanProcessor(OTLPSpanExporter()))
        tracer = provider.get_tracer("app")
        with tracer.start_as_current_span(sys.argv[1], extract({"traceparent": sys.argv[2]})):
            inject(headers := {})
            if sys.argv[1] == "front":
                import subprocess
                subprocess.run([*sys.orig_argv[:3], "back", headers["traceparent"]], check=True)
    """
    address = collect().grpc_address
    run_python("-c", textwrap.dedent(code), "front", "", OTEL_EXPORTER_OTLP_ENDPOINT=f"http://{address}")
    assert (backend.graph().outline(), backend.graph().lost) == (["0 front", "0.0 back"], 0)


@pytest.mark.skipif(not os.environ.get("TEST_INSTALL"), reason="needs a package index: run make test-install")
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_runs_the_main_job(source, start, tmp_path, monkeypatch):
    def call(*command, **variables):
        subprocess.run(command, check=True, cwd=tmp_path, env=os.environ | variables)

    call(sys.executable, "-m", "venv", "venv")
    python, requirement = str(tmp_path / "venv/bin/python"), f"git+file://{REPOSITORY}"
    if source == "wheel":
        generated = shutil.ignore_patterns(".*", "build", "*.so", "__pycache__")
        shutil.copytree(REPOSITORY, tmp_path / "source", ignore=generated)
        call(python, "-m", "pip", "wheel", "--quiet", "--no-deps", "./source")
        [requirement] = tmp_path.glob("*.whl")
    # With no compiler, the install from git must still work.
    call(python, "-m", "pip", "install", "--quiet", requirement, "opentelemetry-exporter-otlp", CC="false")
    assert list((tmp_path / "venv").glob("lib/*/site-packages/otel_bridge/py.typed"))

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "executable", python)
    monkeypatch.setattr(program, "COMMAND", (str(tmp_path / "venv/bin/otel-bridge"),))
    monkeypatch.setattr(program, "environment", lambda **variables: environment(**variables, PYTHONPATH=""))
    assert_the_example_arrives_both_ways(
        start("collect", *ANY_PORTS, "--data-dir", "data", "--settle", "0.2")
    )
