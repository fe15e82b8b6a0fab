"""Retries that no library marks: what was asked, whether the failure could pass, and the run's shape."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.assembly import graph_of
from support.otlp import EPOCH_NS, event, span

CLIENT, SERVER, PRODUCER, CONSUMER = (
    f"SPAN_KIND_{kind}" for kind in ("CLIENT", "SERVER", "PRODUCER", "CONSUMER")
)


def call(attributes, error=None, *, pause=20, name="call", **fields):
    """`error` is a status code, or an exception's message."""
    return {"attributes": attributes, "error": error, "pause": pause, "name": name, "fields": fields}


def http(method, path="/a", host="a.test"):
    return {"http.request.method": method, "url.full": f"https://{host}{path}", "server.address": host}


def sql(statement):
    return {"db.system.name": "postgresql", "db.query.text": statement}


def spans_of(calls, parent=None):
    spans, now = [parent or span(1, start=0, end=10_000)], 0.25
    for number, each in enumerate(calls, 2):
        now, error, attributes, events = now + each["pause"], each["error"], each["attributes"], []
        if type(error) is int:
            attributes = attributes | {"http.response.status_code": error}
        elif error:
            events = [event("exception", now, {"exception.type": "Error", "exception.message": error})]
        fields = {"kind": CLIENT, "events": events, "failed": bool(error)} | each["fields"]
        spans.append(span(number, 1, each["name"], now, now + 5, attributes, **fields))
        now += 5
    return spans


def attempts_of(spans, **settings):
    steps = graph_of(*spans, **settings).by_span_id()
    return [step["attempt"] for _, step in sorted(steps.items())][1:]


def attempts(*calls, parent=None, **settings):
    return attempts_of(spans_of(calls, parent), **settings)


GET, POST, UPDATE = http("GET"), http("POST"), sql("UPDATE t SET n = $1 WHERE id = $2")
AT_ONCE = {"pause": 0.2}


@pytest.mark.parametrize(
    ("error", "visible", "hidden_at_once", "hidden_after_a_pause", "other_host"),
    [
        *((error, 1, 1, 1, 1) for error in (503, 429, 408, 401, "read timed out", "ECONNRESET")),
        *((error, 1, 1, 1, 1) for error in ("ERROR: oops (SQLSTATE 40001)", "Error code: 529", "Throttled")),
        *((error, 0, 0, 0, 0) for error in (404, "NoSuchKey: gone", "Client error '404 Not Found'")),
        *((error, 1, 0, 0, 0) for error in (400, 409, 422, "violates unique constraint", "oops (23505)")),
        ("a call with no response failed in transit, whatever this says", 1, 1, 1, 1),
    ],
)
def test_the_failure_decides(error, visible, hidden_at_once, hidden_after_a_pause, other_host):
    assert attempts(call(GET, error), call(GET, **AT_ONCE)) == [0, visible]
    assert attempts(call(POST, error), call(POST, **AT_ONCE)) == [0, hidden_at_once]
    assert attempts(call(POST, error), call(POST)) == [0, hidden_after_a_pause]
    assert attempts(call(GET, error), call(http("GET", host="b.test"))) == [0, other_host]


def test_an_unknown_failure_needs_a_pause_or_a_visible_request():
    error = "the moon is wrong at https://busy.test/timeout"
    assert attempts(call(UPDATE, error), call(UPDATE, **AT_ONCE)) == [0, 0]
    assert attempts(call(UPDATE, error), call(UPDATE)) == [0, 1]


OK = {"status": {"code": 1}}
ANSWERED = GET | {"http.response.status_code": 200}


def test_a_503_is_a_failure_under_a_status_of_ok():
    assert attempts(call(GET | {"http.response.status_code": 503}, **OK), call(ANSWERED, **OK)) == [0, 1]


def test_a_call_that_was_abandoned_and_made_again():
    graph = graph_of(*spans_of([call(GET), call(ANSWERED)]))
    assert [(step["attempt"], step["status"]) for step in graph.steps.values()][1:] == [
        (0, "error"),
        (1, "ok"),
    ]
    assert attempts(call({"status.interrupted": True}, **OK), call({}, **OK)) == [0, 1]
    assert attempts(call(GET), call(GET), call(GET, 503)) == [0, 0, 0], "only failures record a status here"
    assert attempts(call(GET), call(ANSWERED, pause=-4)) == [0, 0], "it lost a race"


def test_a_fresh_credential_after_a_401():
    def get(query, error=None):
        return call(http("GET", f"/a?{query}"), error)

    assert attempts(get("id=1&access_token=old", 401), get("id=1&access_token=new")) == [0, 1]
    assert attempts(get("id=1&access_token=old", 401), get("id=2&access_token=new")) == [0, 0]
    assert attempts(get("id=1&access_token=old", 503), get("id=1&access_token=new")) == [0, 0]


def test_a_new_version_after_a_conflict_and_a_fresh_read():
    def update(item, version, error=None):
        return [call(http("GET", f"/{item}"), name="get"), call(http("PUT", f"/{item}?v={version}"), error)]

    assert attempts(*update(1, 4, 409), *update(1, 5)) == [0, 0, 0, 1]
    assert attempts(*update(1, 4, 409), *update(2, 5)) == [0, 0, 0, 0]
    assert attempts(*update(1, 4, 400), *update(1, 5)) == [0, 0, 0, 0]
    assert attempts(*update(1, 4, 409), update(1, 5)[1]) == [0, 0, 0]


def test_a_custom_span_with_no_attributes_hides_its_input():
    assert attempts(call({}, "oops"), call({}, **AT_ONCE)) == [0, 0]
    assert attempts(call({}, "oops"), call({})) == [0, 1]
    assert attempts(call({"sku": 7}, "oops"), call({"sku": 7}, **AT_ONCE)) == [0, 1]


def test_a_permanent_failure_and_a_repair_make_no_retry_but_a_token_refresh_does():
    between = call(http("PUT"), name="PUT")
    assert attempts(call(GET, 409), between, call(GET)) == [0, 0, 0]
    assert attempts(call(GET, 401), between, call(GET)) == [0, 0, 1]


def test_a_client_that_is_backing_off_retries_a_conflict_too():
    assert attempts(call(POST, 500), call(POST, 409, pause=50), call(POST, pause=100)) == [0, 1, 2]
    assert attempts(call(POST, 500), call(POST, 409, pause=50), call(POST, pause=50)) == [0, 1, 0]


def test_a_throttle_with_a_400_is_transient():
    throttled = POST | {"http.response.status_code": 400}
    assert attempts(call(throttled, "ThrottlingException: Rate exceeded"), call(POST)) == [0, 1]


def test_under_one_client_call_equal_requests_are_attempts_whatever_the_failure():
    sdk = span(1, start=0, end=999, attributes={"rpc.system": "aws-api", "rpc.method": "Put"}, kind=CLIENT)
    assert attempts(call(POST, 400), call(POST, 404), call(POST), parent=sdk) == [0, 1, 2]


def chat(model, text="hello", **members):
    messages = json.dumps([{"role": "user", "content": text, **members}])
    attributes = {"gen_ai.request.model": model, "gen_ai.input.messages": messages}
    return {"attributes": attributes, "name": f"chat {model}"}


def test_a_failover_to_another_model_is_a_retry_if_the_messages_are_the_same():
    assert attempts(call(**chat("large", id="1"), error=529), call(**chat("small", id="2"))) == [0, 1]
    assert attempts(call(**chat("large"), error=529), call(**chat("small", "goodbye"))) == [0, 0]


def test_openinference_messages_are_compared_and_not_the_whole_request():
    def asked(model, text):
        return {"input.value": json.dumps({"model": model}), "llm.input_messages.0.message.content": text}

    assert attempts(call(asked("a", "x"), 500), call(asked("b", "x"))) == [0, 1]
    assert attempts(call(asked("a", "x"), 500), call(asked("a", "y"))) == [0, 0]


@pytest.mark.parametrize("pace", [0.2, 100])
@pytest.mark.parametrize("request_", [GET, POST])
@pytest.mark.parametrize("failing", [0, 1, 2])
def test_a_loop_keeps_its_pace_and_a_retry_breaks_it(pace, request_, failing):
    def run(pause):
        pauses = {failing + 1: pause}
        return attempts(
            *(call(request_, (n == failing and 503) or None, pause=pauses.get(n, pace)) for n in range(4))
        )

    assert run(pace) == [0, 0, 0, 0]
    assert run(20) == [int(n == failing + 1) for n in range(4)]


def test_a_fan_out_to_several_hosts_is_no_failover():
    first, *others = (http("GET", host=host) for host in "abc")
    assert attempts(call(first, "refused"), *(call(each, **AT_ONCE) for each in others)) == [0, 0, 0]


def test_after_the_last_retry_the_next_item_comes_at_once():
    assert attempts(call(POST, 503), call(POST, 503), call(POST, **AT_ONCE)) == [0, 1, 0]


def statements(text):
    """`U!` is an UPDATE that deadlocks, and `U?` one that times out."""
    names = {"B": "BEGIN", "C": "COMMIT", "R": "ROLLBACK", "S": "SELECT n FROM t WHERE id = $1"}
    errors = {"!": "deadlock detected", "?": "lock timeout"}
    return [
        call(
            sql(names[word[0]]) if word[0] in names else UPDATE, errors.get(word[1:2]), name="db", pause=pause
        )
        for word, pause in ((word.lstrip("_"), 20 if word[0] == "_" else 0.2) for word in text.split())
    ]


@pytest.mark.parametrize(
    ("run", "retry"),
    [
        ("B U U! R B U U C", 6),
        ("B U U? R _B U U C", 6),
        ("B S U S U! R B S U S U C", 10),
        ("U U! _U U", 3),
        ("S U U! S U U", 5),
        ("B U C B U! R B U C B U C", 7),
        ("B U U C! B U U C", 7),
        ("U U? _U U", 2),
        ("S U? _U S U", 2),
    ],
)
def test_the_statement_at_the_same_position_is_the_next_attempt(run, retry):
    assert attempts(*statements(run)) == [int(n == retry) for n in range(len(run.split()))]


def test_batches_are_told_apart_by_their_links_in_any_order():
    def batch(*ids, error=None):
        links = [{"trace_id": bytes(15) + b"\1", "span_id": n.to_bytes(8)} for n in ids]
        return call({"messaging.system": "kafka"}, error, kind=CONSUMER, links=links)

    assert attempts(batch(1, 2, error="unavailable"), batch(3, 4), batch(2, 1)) == [0, 0, 1]


def test_a_tool_whose_arguments_are_not_recorded_is_not_retried_by_a_model():
    tool = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "find"}
    turn = call({"gen_ai.operation.name": "chat", "gen_ai.request.model": "m"}, name="chat m")
    assert attempts(call(tool, "timed out"), turn, call(tool)) == [0, 0, 0]
    assert attempts(call(tool, "timed out"), call(tool)) == [0, 1]
    recorded = tool | {"gen_ai.tool.call.arguments": '{"id": 1}'}
    assert attempts(call(recorded, "timed out"), turn, call(recorded)) == [0, 0, 1]


@pytest.mark.parametrize(("path", "attempt"), [("/a", 1), ("/b", 0)])
def test_the_calls_inside_tell_two_bare_spans_apart(path, attempt):
    inner = span(4, 2, "GET", 21, 22, GET, failed=True), span(5, 3, "GET", 46, 47, http("GET", path))
    assert attempts_of([*spans_of([call({}, "gave up"), call({})]), *inner])[1] == attempt


def test_a_loop_that_moved_on_is_seen_in_the_calls_between():
    reads = [call(http("GET", f"/{n}"), name="GET") for n in range(2)]
    assert attempts(reads[0], call(POST, 503), reads[1], call(POST)) == [0, 0, 0, 0]
    assert attempts(reads[0], call(POST, 503), reads[0], call(POST)) == [0, 0, 0, 1]


@pytest.mark.parametrize(
    "identity",
    [
        lambda n: {"messaging.system": "rabbitmq", "messaging.message.id": f"m{n}"},
        lambda n: {"messaging.system": "kafka", "messaging.kafka.offset": n},
        lambda n: {"bullmq.job.id": n},
        lambda n: {"message_id": f"m{n}"},
        lambda n: {"worker.task.id": f"t{n}"},
    ],
)
def test_a_message_that_is_delivered_again_is_the_next_attempt_whatever_its_status(identity):
    deliveries = [call(identity(n) | {"tag": tag}, kind=CONSUMER) for tag, n in enumerate((0, 1, 0))]
    assert attempts(*deliveries) == [0, 0, 1]


def test_subscribers_that_consume_one_message_side_by_side_are_no_attempts():
    message = {"messaging.system": "nats", "messaging.message.id": "m1"}
    first = call(message, "boom", kind=CONSUMER)
    assert attempts(first, call(message, kind=CONSUMER, pause=-4)) == [0, 0]
    assert attempts(first, call(message, kind=CONSUMER)) == [0, 1]


@pytest.mark.parametrize(("system", "attempt"), [("jms", 1), ("rabbitmq", 0)])
def test_an_id_that_the_broker_gives_on_each_send_hides_no_retry(system, attempt):
    sends = [{"messaging.system": system, "messaging.message.id": f"m{n}"} for n in range(2)]
    failed = call(sends[0], "connection reset", kind=PRODUCER)
    assert attempts(failed, call(sends[1], kind=PRODUCER)) == [0, attempt]


@pytest.mark.parametrize(
    "error", ["TransactionConflictException", "OptimisticLockException: row was updated"]
)
def test_a_conflict_between_transactions_may_pass_even_with_a_400(error):
    refused = call(POST | {"http.response.status_code": 400}, error)
    assert attempts(refused, call(POST)) == [0, 1]


def test_a_replica_that_is_not_ready_is_a_reason_to_fail_over():
    on = [UPDATE | {"server.address": host} for host in "ab"]
    assert attempts(call(on[0], "READONLY You can't write against a replica"), call(on[1])) == [0, 1]


def test_a_message_with_no_id_is_known_by_the_span_that_sent_it_alone():
    queue = {"messaging.system": "rabbitmq"}
    deliveries = [call(queue, kind=CONSUMER), call(queue, kind=CONSUMER)]
    assert attempts(*deliveries, parent=span(1, attributes=queue, kind=PRODUCER)) == [0, 1]
    batch = span(1, attributes=queue | {"messaging.batch.message_count": 2}, kind=PRODUCER)
    assert attempts(*deliveries, parent=batch) == attempts(*deliveries) == [0, 0]


@pytest.mark.parametrize(("sent_again", "attempt"), [("m1", 1), ("m2", 0)])
def test_a_job_that_sends_its_own_message_again_is_retried_under_that_send(sent_again, attempt):
    def send(number, parent, message_id):
        return span(number, parent, "send", attributes={"messaging.message.id": message_id}, kind=PRODUCER)

    first = span(2, 1, "run", 20, 35, {"worker.retry.reason": "no answer"}, kind=CONSUMER)
    graph = graph_of(send(1, 0, "m1"), first, send(3, 2, sent_again), span(4, 3, "run", kind=CONSUMER))
    runs = [step for _, step in sorted(graph.by_span_id().items()) if step["name"] == "run"]
    assert [(step["attempt"], step["status"]) for step in runs] == [(0, "error"), (attempt, "ok")]


def test_a_counter_never_joins_a_success_and_then_counts_hidden_retries():
    resent = [call(POST | {"http.request.resend_count": n}) for n in (1, 2)]
    graph = graph_of(*spans_of([call(POST), *resent]))
    steps = [step for _, step in sorted(graph.by_span_id().items())][1:]
    assert [(s["attempt"], graph.entry(s).get("hidden_retries")) for s in steps] == [
        (0, None),
        (0, 1),
        (0, 2),
    ]


@pytest.mark.parametrize("first", [call(GET, 503), call(GET | {"http.response.status_code": 302})])
def test_a_counter_that_a_sibling_explains_hides_nothing(first):
    graph = graph_of(*spans_of([first, call(GET | {"http.request.resend_count": 1})]))
    assert not any("hidden_retries" in graph.entry(step) for step in graph.steps.values())


def test_botocores_total_is_hidden_retries():
    assert graph_of(span(1, attributes={"retry_attempts": 2})).entry("s1")["hidden_retries"] == 2


def test_a_servers_refusal_can_be_continued_though_it_is_no_error():
    refused = call(GET | {"http.response.status_code": 401}, kind=SERVER)
    assert attempts(refused, call(GET, kind=SERVER)) == [0, 1]


@pytest.mark.parametrize(
    ("key", "values"),
    [
        ("@jaeger@warnings", (["a"], ["b"])),
        ("step.began", (EPOCH_NS // 10**6, EPOCH_NS // 10**6 + 25)),
        ("step.began", ("2025-06-15T15:06:40Z", "2025-06-15T15:06:41Z")),
        ("llm.call_id", ("a", "b")),
    ],
)
def test_a_custom_span_is_not_compared_on_what_is_new_each_try(key, values):
    assert attempts(call({"order": 7, key: values[0]}, "no"), call({"order": 7, key: values[1]})) == [0, 1]


def test_a_time_that_is_not_now_is_input():
    assert attempts(call({"day": "2020-01-01T00:00:00Z"}, "no"), call({"day": "2020-01-02T00:00:00Z"})) == [
        0,
        0,
    ]


@pytest.mark.parametrize(
    ("first", "second", "ignored"),
    [
        ({"order": 7, "lease": 1}, {"order": 7, "lease": 2}, "lea*"),
        (http("GET", "/?n=1"), http("GET", "/?n=2"), "url.query"),
    ],
)
def test_the_user_can_leave_attributes_out_of_the_comparison(first, second, ignored):
    calls = call(first, 503), call(second)
    assert (attempts(*calls), attempts(*calls, retry_ignore_keys=ignored)) == ([0, 0], [0, 1])


OLD_NAMES = {
    "http.request.method": "http.method",
    "url.full": "http.url",
    "http.response.status_code": "http.status_code",
    "server.address": "net.peer.name",
    "db.system.name": "db.system",
    "db.query.text": "db.statement",
    "rpc.system.name": "rpc.system",
    "messaging.destination.name": "messaging.destination",
    "messaging.message.id": "messaging.message_id",
}
_hosts = st.sampled_from(["a.test", "b.test"])
_requests = st.one_of(
    st.builds(http, st.sampled_from(["GET", "POST"]), st.sampled_from(["/a", "/a?n=1"]), _hosts),
    st.builds(sql, st.sampled_from(["SELECT 1", "UPDATE t SET n = $1"])),
    st.builds(lambda host: {"rpc.system.name": "grpc", "rpc.method": "Get", "server.address": host}, _hosts),
    st.builds(
        lambda n: {"messaging.destination.name": "q", "messaging.message.id": n}, st.sampled_from("xy")
    ),
)
_errors = st.sampled_from([None, None, 503, 404, 400, 401, "deadlock", "strange"])
_runs = st.lists(_requests, min_size=1, max_size=2).flatmap(
    lambda requests: st.lists(
        st.builds(call, st.sampled_from(requests), _errors, pause=st.sampled_from([-2, 0.2, 20, 90])),
        min_size=2,
        max_size=7,
    )
)


def changed(calls, change):
    spans = spans_of(calls)
    for number, each in enumerate(spans[1:]):
        change(number, each.attributes)
    return attempts_of(spans)


@settings(max_examples=60)
@given(_runs, st.from_regex(r"(acme|http\.request\.header|db|rpc|messaging)\.x[a-z_.]{0,9}", fullmatch=True))
def test_an_unknown_attribute_that_is_new_on_each_try_changes_no_grouping(calls, key):
    assert changed(calls, lambda n, pairs: pairs.add(key=key, value={"int_value": n})) == attempts(*calls)


@settings(max_examples=60)
@given(_runs)
def test_renaming_every_host_alike_changes_no_grouping(calls):
    def rename(_, pairs):
        for pair in pairs:
            if pair.value.string_value:
                pair.value.string_value = pair.value.string_value.replace(".test", "-busy.example:8443")

    assert changed(calls, rename) == attempts(*calls)


@settings(max_examples=60)
@given(_runs, st.sets(st.integers(0, 6), min_size=1))
def test_old_convention_names_on_any_of_the_spans_change_no_grouping(calls, old):
    def rename(number, pairs):
        for pair in pairs if number in old else ():
            pair.key = OLD_NAMES.get(pair.key, pair.key)

    assert changed(calls, rename) == attempts(*calls)
