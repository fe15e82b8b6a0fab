"""The exporter and the processor in gunicorn's gevent workers, beside the stock exporter."""

import socket
import ssl
import subprocess
import sys

import httpx
import pytest
import trustme

from support.backend import RecordingBackend
from support.graphs import only_graph
from support.program import environment, run_python

APP = """
import os
if os.environ["PATCH"] == "by the app":
    from gevent import monkey; monkey.patch_all()
else:
    # On Python 3.14, two of the SDK's threads can deadlock if each is the first to make gevent load these.
    from gevent import config; config.loop, config.format_context
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter
from otel_bridge import ExecutionGraphExporter, ExecutionGraphProcessor
provider = TracerProvider()
provider.add_span_processor(BatchSpanProcessor(ExecutionGraphExporter(ids="derived")))
provider.add_span_processor(ExecutionGraphProcessor())
provider.add_span_processor(BatchSpanProcessor(ConsoleSpanExporter(formatter=lambda s: s.name + " ")))
tracer = provider.get_tracer("app")

def app(request, respond):
    with tracer.start_as_current_span(request["PATH_INFO"]):
        tracer.start_span("query").end()
    respond("200 OK", [])
    return [b"ok"]
"""


@pytest.fixture
def tls_backend(tmp_path):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    server = RecordingBackend(tls=context)
    yield server
    server.stop()


@pytest.mark.parametrize(
    ("flags", "patch"), [(["--preload"], "by gunicorn"), (["--preload"], "by the app"), ([], "by gunicorn")]
)
def test_gevent_workers_deliver_what_the_stock_processor_does(tls_backend, tmp_path, flags, patch):
    (tmp_path / "app.py").write_text(APP)
    variables = environment(
        PATCH=patch,
        HOME=str(tmp_path),
        XDG_RUNTIME_DIR=str(tmp_path),
        OTEL_BRIDGE_ENDPOINT=tls_backend.url,
        OTEL_BRIDGE_CA_FILE=str(tmp_path / "ca.pem"),
        OTEL_BSP_SCHEDULE_DELAY="100",
    )
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url, bind = f"http://127.0.0.1:{listener.getsockname()[1]}", f"--bind=fd://{listener.fileno()}"
        server = subprocess.Popen(
            [sys.executable, "-m", "gunicorn", "-k", "gevent", bind, *flags, "app:app"],
            cwd=tmp_path,
            env=variables,
            pass_fds=[listener.fileno()],
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
    try:
        with httpx.Client(trust_env=False, timeout=30, headers={"Connection": "close"}) as client:
            assert client.get(f"{url}/0").text == "ok"
            tls_backend.wait_for(lambda: any(r["kind"] == "trace-close" for r in tls_backend.records), 20)
            for number in range(1, 10):
                assert client.get(f"{url}/{number}").text == "ok"
    finally:
        server.terminate()
        stock, logged = server.communicate(timeout=60)
    names = sorted(record["name"] for record in tls_backend.records if record["kind"] == "step")
    assert len(stock.split()) == 20 and names == sorted(2 * stock.split()), logged
    assert [graph.lost for graph in tls_backend.graphs().values()] == [0] * 20
    assert "records are waiting" not in logged


def test_greenlets_that_outlive_a_fork_leave_the_parents_spans_alone(backend):
    code = """
from gevent import monkey; monkey.patch_all()
import os, time
from opentelemetry.sdk.trace import TracerProvider
from otel_bridge import ExecutionGraphProcessor
provider = TracerProvider()
provider.add_span_processor(ExecutionGraphProcessor())
provider.get_tracer("app").start_span("load").end()
if not os.fork():
    time.sleep(1)
    os._exit(0)
os.wait()
"""
    done = run_python("-c", code, OTEL_BRIDGE_ENDPOINT=backend.url)
    assert [record["kind"] for record in backend.records].count("step") == 1, done.stderr
    assert only_graph(backend.records).outline() == ["0 load"]
