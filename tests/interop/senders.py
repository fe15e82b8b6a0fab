"""Runs the apps, and reads what their graphs say about HTTP calls."""

import subprocess
from pathlib import Path

from support.program import environment

HERE = Path(__file__).parent
# What the Python and Node apps put on their root: one value of each type.
ORDER = {
    "order.id": "Zoë-7",
    "order.items": 3,
    "order.total": 9.5,
    "order.gift": True,
    "order.tags": ["a", "b"],
}


def run_app(command, collector, protocol, **variables):
    """Returns all that the app printed. `protocol` is a value of OTEL_EXPORTER_OTLP_PROTOCOL."""
    endpoint = f"http://{collector.grpc_address}" if protocol == "grpc" else collector.http_url
    standard = {
        "OTEL_EXPORTER_OTLP_ENDPOINT": endpoint,
        "OTEL_EXPORTER_OTLP_PROTOCOL": protocol,
        "OTEL_METRICS_EXPORTER": "none",
        "OTEL_SERVICE_NAME": "shop",
    }
    done = subprocess.run(
        command,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        env=environment(**standard | variables),
        timeout=180,
    )
    assert done.returncode == 0, done.stdout
    return done.stdout


def calls_under(graph, name):
    """For each step under `name`, its attempts: (HTTP status or error class, what joined it to the last)."""
    parent, steps = graph.step(name)["path"], {}
    for (path, attempt), step in sorted(graph.steps.items()):
        if path[:-4] == parent:
            assert step["continues_retry"] == (attempt > 0)
            response = graph.slot(step, "output") or {}
            status = response.get("http.response.status_code") or response.get("http.status_code")
            evidence = graph.entry(step).get("retry_evidence")
            steps.setdefault(path, []).append((status or step["error_class"], evidence))
    return list(steps.values())


def assert_checkout(graph, raised):
    """The Python and Node apps do the same work, and neither's HTTP spans have a resend counter."""
    assert graph.outline() == [
        "0 checkout",
        "0.0 busy-twice",
        "0.0.0 GET",
        "0.0.0 GET #1",
        "0.0.0 GET #2",
        "0.1 moved",
        "0.1.0 GET",
        "0.1.1 GET",
        "0.2 charge",
    ]
    assert graph.lost == 0
    assert graph.id == graph.opening["tags"]["otel.trace_id"]
    assert graph.opening["tags"]["service.name"] == "shop"

    # As text, since 3 == 3.0 and True == 1.
    assert repr(graph.slot("checkout", "input")) == repr(dict(sorted(ORDER.items())))
    entries = {entry["type"]: entry for entry in graph.slot("checkout", "logs")}
    assert entries["event"]["name"] == "priced"
    assert (entries["log"]["body"], entries["log"]["severity_number"]) == ("stock is low", 13)

    assert calls_under(graph, "busy-twice") == [[(503, None), (503, "observation"), (200, "observation")]]
    assert calls_under(graph, "moved") == [[(302, None)], [(200, None)]]
    assert not any(step["declared_retryable"] for step in graph.steps.values())

    assert (graph.step("charge")["status"], graph.step("charge")["error_class"]) == ("error", raised)
    assert graph.slot("charge", "error")["message"] == "card declined"
