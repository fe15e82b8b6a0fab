import pytest

from otel_bridge.configuration import load
from otel_bridge.errors import SettingError
from otel_bridge.settings import GraphSettings
from support.assembly import graph_of
from support.otlp import event, span


def error_class(attributes=None, kind="INTERNAL", settings=None, **fields):
    graph = graph_of(span(1, attributes=attributes, kind=f"SPAN_KIND_{kind}", **fields), **settings or {})
    return graph.step("s1").get("error_class")


def raised(kind, **more):
    return [event("exception", 11, {"exception.type": kind, "exception.message": "why"} | more)]


@pytest.mark.parametrize(
    ("attributes", "on_a_client", "on_a_server"),
    [
        ({"http.response.status_code": 404}, "404", None),
        ({"http.status_code": "404", "error.type": "404"}, "404", None),
        ({"http.response.status_code": 429}, "429", "429"),
        ({"http.response.status_code": 503}, "503", "503"),
        ({"rpc.grpc.status_code": 5}, "NOT_FOUND", None),
        ({"rpc.status_code": "NOT_FOUND"}, "NOT_FOUND", None),
        ({"rpc.response.status_code": "Unavailable"}, "UNAVAILABLE", "UNAVAILABLE"),
        ({"rpc.connect_rpc.error_code": "deadline_exceeded"}, "DEADLINE_EXCEEDED", "DEADLINE_EXCEEDED"),
        ({"rpc.status_code": "OK", "error": False}, None, None),
        ({"error": "true", "response_flags": "DC", "http.status_code": "0"}, "DC", "DC"),
        ({"error": True, "response_flags": "-"}, "Error", "Error"),
    ],
)
def test_an_unset_status_follows_the_conventions_for_the_kind(attributes, on_a_client, on_a_server):
    assert (error_class(attributes, "CLIENT"), error_class(attributes, "SERVER")) == (
        on_a_client,
        on_a_server,
    )


def test_an_exception_event_is_failure_only_with_another_sign():
    assert error_class(events=raised("Oops")) is None
    assert error_class({"http.response.status_code": 200}, "CLIENT", events=raised("Oops")) is None
    assert error_class(kind="CLIENT", events=raised("Oops")) == "Oops"
    assert error_class(events=raised("Oops", **{"exception.escaped": "True"})) == "Oops"
    assert error_class(kind="CONSUMER", events=[*raised("Oops"), event("job failed", 12)]) == "Oops"


@pytest.mark.parametrize(
    "fields",
    [
        {"events": raised("langgraph.errors.GraphInterrupt"), "failed": True},
        {"status": {"code": 2, "message": "ParentCommand(Command(goto='next'))"}},
    ],
)
def test_control_flow_is_no_failure_and_the_spans_own_status_is_kept(fields):
    graph = graph_of(span(1, **fields))
    assert (graph.step("s1")["status"], graph.entry("s1")["status"]) == ("ok", "error")


def test_the_error_class_is_the_most_specific_that_there_is():
    assert error_class({"error.type": "tool_error"}, events=raised("*errors.errorString")) == "tool_error"
    assert error_class({"rpc.grpc.status_code": 14}, events=raised("Exception")) == "UNAVAILABLE"
    assert error_class(status={"code": 2, "message": "ReadTimeoutError: no answer"}) == "ReadTimeoutError"
    assert error_class(events=raised("Exception"), failed=True) == "Exception"
    assert error_class(failed=True) == "Error"


def test_a_proxys_span_around_an_attempt_fails_with_the_call_inside_it():
    def attempt(number, code, **attributes):
        inner = span(number + 2, number + 1, attributes={"http.status_code": code}, kind="SPAN_KIND_CLIENT")
        return (
            span(number, 1, "try", end=10 * number + 29, attributes=attributes),
            span(number + 1, number),
            inner,
        )

    graph = graph_of(span(1), *attempt(2, 502), *attempt(5, 200, **{"http.request.resend_count": 1}))
    tries = [step for step in graph.steps.values() if step["name"] == "try"]
    assert [(step["attempt"], step["status"]) for step in tries] == [(0, "error"), (1, "ok")]


def test_the_users_rules_have_the_last_word():
    rules = [{"attribute": "error.type", "value": "cachemiss", "status": "ok"}, "name=s*,status=error"]
    assert error_class({"error.type": "CacheMiss"}, settings={"status_rules": rules}, failed=True) is None
    assert error_class(settings={"status_rules": rules}, status={"code": 1}) == "Error"


@pytest.mark.parametrize("rule", ["name=a", "name=a,status=bad", "status=ok", "name=a,retryable=false"])
def test_a_bad_rule_is_refused_by_name(rule):
    with pytest.raises(SettingError, match="status-rules"):
        load(GraphSettings, {"status_rules": rule}, {})
