import json

import pytest

from support.assembly import graph_of
from support.otlp import event, span

GET = {"http.request.method": "GET", "url.full": "http://stock/items"}
POST = GET | {"http.request.method": "POST"}


def pair(first, second=None, *, failed=True, pause=10, name="call", **settings):
    """The graph of two siblings of one name, and the later one's step."""
    later = span(3, 1, name, 25 + pause, 90, first if second is None else second)
    graph = graph_of(span(1), span(2, 1, name, 20, 25, first, failed=failed), later, **settings)
    return graph, graph.by_span_id()[f"{3:016x}"]


def evidence(*arguments, **options):
    graph, step = pair(*arguments, **options)
    assert step["continues_retry"] == (step["attempt"] == 1)
    return graph.entry(step).get("retry_evidence")


def test_a_repeat_of_a_failed_call_is_observed_but_not_declared():
    _, step = pair(GET)
    assert (step["attempt"], step["continues_retry"], step["declared_retryable"]) == (1, True, False)
    assert evidence(GET | {"http.response.status_code": 503}, GET, failed=False) == "observation"


@pytest.mark.parametrize(
    "case",
    [
        {"first": GET, "failed": False},
        {"first": GET, "second": GET | {"url.full": "http://stock/other"}},
        {"first": {"item": 1}, "second": {"item": 2}},
        {"first": GET, "pause": -3},
        {"first": POST, "pause": 0.5},
        {"first": {"db.system": "sqlite", "db.statement": "INSERT INTO t VALUES (?)"}, "pause": 0.5},
        {"first": {}, "name": "GET /a http send"},
        {"first": GET, "observe_retries": False},
        {"first": GET | {"otel_bridge.retryable": False, "retry.count": 1}},
        {"first": GET, "retry_rules": "name=call,retryable=false"},
        {"first": GET | {"retry.attempt": 0}},
    ],
)
def test_what_only_looks_like_a_retry_is_a_step_of_its_own(case):
    assert evidence(**case) is None


def test_hidden_input_needs_a_pause_and_visible_input_does_not():
    assert evidence(POST) == evidence(GET, pause=0) == "observation"


def test_attributes_that_describe_the_try_are_not_input():
    assert evidence({"order": 7, "attempt": 1}, {"order": 7, "attempt": 2}) == "observation"


@pytest.mark.parametrize(
    "key",
    [
        "http.request.resend_count",
        "http.resend_count",
        "previous-rpc-attempts",
        "retry.attempt",
        "retry.count",
    ],
)
def test_a_counter_joins_the_earlier_attempt_even_with_observation_off(key):
    assert evidence(GET, GET | {key: 1}, observe_retries=False) == key
    assert pair(GET, GET | {key: 1})[1]["declared_retryable"]


def test_the_user_can_name_a_counter():
    assert evidence({"n": 0}, {"n": 1}, retry_counters="n") == "n"


def test_a_resend_after_a_redirect_is_not_a_retry():
    moved, followed = GET | {"http.response.status_code": 302}, GET | {"http.request.resend_count": 1}
    _, step = pair(moved, followed, failed=False)
    assert (step["attempt"], step["declared_retryable"]) == (0, False)


def test_a_retry_key_joins_whatever_the_input_and_parts_what_differs():
    key = "otel_bridge.retry_key"
    assert evidence({key: "k", "model": "a"}, {key: "k", "model": "b"}, failed=False) == key
    assert evidence({key: "k"}, {key: "other"}) is None


def test_rules_speak_for_spans_by_name_and_attribute():
    marked = POST | {"team": "pay"}
    rule = {"name": "ca*", "attribute": "team", "value": "pay"}
    assert evidence(marked, pause=0, observe_retries=False, retry_rules=[rule]) == "otel_bridge.retryable"
    assert evidence(POST, pause=0, retry_rules=[rule]) is None
    assert evidence({"job": 1, "n": 1}, {"job": 1, "n": 2}, retry_rules="name=call,key=job")


def langgraph(namespace):
    return {"metadata": json.dumps({"langgraph_node": "call", "langgraph_checkpoint_ns": namespace})}


@pytest.mark.parametrize(
    ("library", "identity"),
    [
        ("celery", lambda n: {"celery.action": "run", "messaging.message.id": n}),
        ("temporal", lambda n: {"temporalRunID": "run", "temporalActivityID": n}),
        ("langgraph", langgraph),
    ],
)
def test_an_identity_joins_after_a_failure_and_another_never_does(library, identity):
    assert evidence(identity("a"), observe_retries=False) == library
    assert evidence(identity("a"), identity("b")) is None
    # A queue delivers a job again whatever it reported. LangGraph runs a node again to resume it.
    assert evidence(identity("a"), failed=False) == (None if library == "langgraph" else library)


def test_celerys_nested_retries_are_lifted_to_the_first_attempts_step():
    task = {"celery.action": "run", "messaging.message.id": "m"}
    spans = [span(1), span(2, 1, "run", attributes=task | {"celery.state": "RETRY"}), span(3, 2, "apply")]
    graph = graph_of(*spans, span(4, 3, "run", attributes=task | {"celery.retries": 1}))
    assert graph.outline() == ["0 s1", "0.0 run", "0.0 run #1", "0.0.0 apply"]


def test_retries_inside_one_span_are_declared_and_not_invented():
    graph = graph_of(span(1), span(2, 1, attributes={"retry_attempts": 2}))
    assert graph.outline() == ["0 s1", "0.0 s2"]
    assert graph.step("s2")["declared_retryable"]


def test_a_tool_that_asks_for_a_retry_is_continued_with_other_arguments():
    asking = {"gen_ai.tool.call.arguments": '{"a": 1}', "pydantic_ai.tool.retry.attempt": 1}
    assert evidence(asking, {"gen_ai.tool.call.arguments": '{"a": 2}'}, pause=30)


def test_a_langgraph_interrupt_is_not_followed_by_a_retry():
    paused = span(
        2, 1, "node", failed=True, events=[event("exception", 21, {"exception.type": "GraphInterrupt"})]
    )
    assert graph_of(span(1), paused, span(3, 1, "node")).outline() == ["0 s1", "0.0 node", "0.1 node"]


def test_interleaved_calls_each_keep_their_own_attempts():
    calls = [span(n, 1, "call", attributes={"item": n % 2}, failed=n < 4) for n in range(2, 6)]
    assert graph_of(span(1), *calls).outline() == [
        "0 s1",
        "0.0 call",
        "0.0 call #1",
        "0.1 call",
        "0.1 call #1",
    ]


@pytest.mark.parametrize("counter", [{}, {"http.request.resend_count": 1}])
def test_each_call_of_a_wide_fan_out_is_joined_by_its_own_retry(counter):
    calls = list(enumerate(GET | {"url.full": f"http://stock/{n}"} for n in range(200)))
    failures = [span(10 + n, 1, "GET", 10 + n / 100, 20, call, failed=True) for n, call in calls]
    retries = [span(500 + n, 1, "GET", 50 + n / 100, 60, call | counter | {"rows": 1}) for n, call in calls]
    graph = graph_of(span(1), *failures, *retries)
    steps = list(graph.by_span_id().items())
    paths = [step["path"] for _, step in sorted(steps)][1:]
    assert paths[:200] == paths[200:]


def test_a_failure_is_not_crowded_out_by_successes_beside_it():
    others = [span(10 + n, 1, "GET", 12, 30, GET | {"url.full": str(n)}) for n in range(100)]
    graph = graph_of(
        span(1), span(2, 1, "GET", 10, 20, GET, failed=True), *others, span(3, 1, "GET", 50, 60, GET)
    )
    assert "0.0 GET #1" in graph.outline()


def message(identifier, delivery):
    return {"messaging.message.id": identifier, "messaging.gcp_pubsub.message.delivery_attempt": delivery}


@pytest.mark.parametrize(
    ("first", "second", "failed"),
    [
        ({"item": 1, "retry.count": 0}, {"item": 2, "retry.count": 2}, False),
        (message("a", 1), message("b", 2), False),
        (message("a", 1), message("b", 2), True),
        ({"peer.service": "primary"}, {"peer.service": "fallback"}, True),
        ({"client.id": 1}, {"client.id": 2}, True),
        ({"network.id": 1}, {"network.id": 2}, True),
    ],
)
def test_other_work_is_not_joined(first, second, failed):
    assert evidence(first, second, failed=failed) is None


@pytest.mark.parametrize(
    "key",
    [
        "http.request.header.x-b3-spanid",
        "http.request.header.sentry_trace",
        "rpc.grpc.request.metadata.traceparent",
        "gen_ai.task.id",
        "network.peer.port",
        "client.port",
    ],
)
def test_what_is_new_on_each_try_is_not_input(key):
    assert evidence(GET | {key: "1"}, GET | {key: "2"}) == "observation"


def test_a_transcript_is_compared_up_to_its_last_prompt():
    def run(conversation, *turns):
        messages = [{"role": role, "parts": [{"type": kind, "content": text}]} for role, kind, text in turns]
        ids = dict.fromkeys(("gen_ai.agent.call.id", "gen_ai.conversation.id"), conversation)
        return ids | {"pydantic_ai.all_messages": json.dumps(messages)}

    history = ("user", "text", "hello"), ("assistant", "text", "hi")
    answer = ("assistant", "tool_call", "f"), ("user", "tool_call_response", "1"), ("assistant", "text", "2")
    failure = run("a", *history, ("user", "text", "sum"))
    assert evidence(failure, run("b", *history, ("user", "text", "sum"), *answer)) == "observation"
    assert evidence(failure, run("b", *history, ("user", "text", "other"), *answer)) is None

    asked, chosen = {"event.name": "gen_ai.user.message", "content": "sum"}, {"event.name": "gen_ai.choice"}
    tries = [{"logfire.msg": "chat", "events": json.dumps(events)} for events in ([asked], [asked, chosen])]
    assert evidence(*tries) == "observation"
