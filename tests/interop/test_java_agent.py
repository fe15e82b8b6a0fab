import os

import pytest

from support.go_collector import TOOLS, needs_tool
from tests.interop.senders import calls_under, run_app

pytestmark = needs_tool("the Java agent", ".tools/java/App.class")

JAVA = TOOLS / "java"
COUNTER = "http.request.resend_count"
NO_CLOUDS = {f"OTEL_RESOURCE_PROVIDERS_{cloud}_ENABLED": "false" for cloud in ("AWS", "AZURE", "GCP")}


@pytest.fixture
def graph_of(collect, backend, upstream):
    def run(protocol, client, *routes):
        # At exit the agent sends spans and log records side by side.
        collector = collect("--settle", "3")
        command = [
            "java",
            "-XX:TieredStopAtLevel=1",
            f"-javaagent:{JAVA}/opentelemetry-javaagent.jar",
            *("-classpath", f"{JAVA}{os.pathsep}{JAVA}/lib/*"),
            *("App", upstream, client, *routes),
        ]
        assert "Failed to export" not in run_app(command, collector, protocol, **NO_CLOUDS)
        assert collector.metrics()[f"requests_total.accepted.{protocol.partition('/')[0]}"] >= 2
        graph = backend.graph()
        assert graph.lost == 0
        assert graph.opening["tags"]["service.name"] == "shop"
        assert [entry["body"] for entry in graph.slot("checkout", "logs")[1:]] == ["stock is low"]
        return graph

    return run


def counters(graph):
    """The resend count of each HTTP span, in the order of the graph."""
    calls = (step for _, step in sorted(graph.steps.items()) if step["name"] == "GET")
    return [graph.entry(step)["attributes"].get(COUNTER) for step in calls]


def test_okhttp_resends_are_attempts_of_one_step(graph_of):
    graph = graph_of("http/protobuf", "okhttp", "busy-once", "cut-once", "private")

    assert counters(graph) == [None, 1, None, 1, None, 1]
    assert calls_under(graph, "busy-once") == [[(503, None), (200, COUNTER)]]
    assert calls_under(graph, "cut-once") == [[("java.io.IOException", None), (200, COUNTER)]]
    assert calls_under(graph, "private") == [[(401, None), (200, COUNTER)]]
    assert all(step["declared_retryable"] == (step["attempt"] > 0) for step in graph.steps.values())


def test_okhttp_counts_a_redirect_as_a_resend_but_it_is_a_step_of_its_own(graph_of):
    graph = graph_of("grpc", "okhttp", "moved", "moved-to-busy")

    assert counters(graph) == [None, 1, None, 1, 2]
    assert calls_under(graph, "moved") == [[(302, None)], [(200, None)]]
    assert calls_under(graph, "moved-to-busy") == [[(302, None)], [(503, None), (200, COUNTER)]]
    assert all(step["declared_retryable"] == (step["attempt"] > 0) for step in graph.steps.values())


def test_apache_httpclient_hides_its_resends_in_one_span_and_none_is_invented(graph_of):
    routes = ("busy-twice", "cut-once", "moved")
    graph = graph_of("http/protobuf", "apache", *routes)

    assert counters(graph) == [None, None, None]
    for route in routes:
        assert calls_under(graph, route) == [[(200, None)]]
