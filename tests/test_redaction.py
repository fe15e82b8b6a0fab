import json

import pytest

from support.assembly import converted, graph_of
from support.graphs import only_graph
from support.otlp import event, log, pairs, request, span

SECRET = "hunter2"


def everywhere(attributes, text):
    link = {"trace_id": b"\1" * 16, "span_id": b"\1" * 8, "attributes": pairs(attributes)}
    nested = {"input.value": json.dumps({"outer": [json.dumps(attributes)]})}
    own = span(
        1,
        name=f"call {text}",
        attributes=attributes | nested | {"user.id": text},
        events=[event(text, 11, attributes), event("exception", 12, {"exception.message": text})],
        links=[link],
        status={"code": 2, "message": text},
    )
    resource = attributes | {"service.name": text}
    return request(own, span(2, 1), resource=resource), [log(1, attributes, 11, attributes), log(1, text, 12)]


def assert_redacted(batches, **settings):
    assert SECRET.encode() in converted(*batches, redact_defaults=False)
    lines = converted(*batches, **settings)
    assert SECRET.encode() not in lines
    assert len(only_graph(lines).steps) == 2  # Reading checks each hash against the redacted bytes.


@pytest.mark.parametrize(
    "attributes",
    [
        {"http.request.header.authorization": [f"Bearer {SECRET}"]},
        {"http.response.header.set-cookie": [f"id={SECRET}"]},
        {"headers": {"Cookie": SECRET}},
        {"url.full": f"https://me:{SECRET}@example.com/"},
        {"db.connection_string": f"postgres://me:{SECRET}@db/app"},
        {"url.query": f"page=2&X-Amz-Signature={SECRET}"},
        {"message": f"sent {{'Authorization': 'Basic {SECRET}'}}"},
    ],
)
def test_credentials_are_redacted_by_default(attributes):
    assert_redacted(everywhere(attributes, f"https://me:{SECRET}@example.com/"))


def test_redaction_by_key():
    assert_redacted(everywhere({"db.Password": SECRET}, "plain"), redact_keys="password")


def test_redaction_by_expression():
    assert_redacted(everywhere({"note": f"is {SECRET}", SECRET: 1}, SECRET), redact_patterns=r"hunter\d")


def test_an_escaped_secret_in_json_text_is_found():
    graph = graph_of(span(1, attributes={"input.value": '{"a": "hunter\\u0032"}'}), redact_patterns=SECRET)
    assert graph.slot("s1", "input") == {"a": "[REDACTED]"}


def test_what_is_no_secret_is_left_alone():
    attributes = {
        "url.full": "https://example.com/@me?page=2",
        "mail": "a@example.com",
        "note": "I like cookies",
    }
    graph = graph_of(span(1, attributes=attributes))
    assert graph.slot("s1", "input") | graph.entry("s1")["attributes"] == attributes


def test_inputs_that_differ_only_in_a_secret_hash_alike_but_are_not_one_call():
    calls = [span(n, 1, "call", attributes={"card": f"c{n}"}, failed=True) for n in (2, 3)]
    graph = graph_of(span(1), *calls, redact_keys="card")
    first, second = (graph.steps[path, 0] for path in ("00000000", "00000001"))
    assert first["slots"]["input"] == second["slots"]["input"]


def test_with_no_content_only_the_structure_is_left():
    attributes = {"input.value": SECRET, "note": SECRET, "http.response.status_code": 500}
    raised = event("exception", 11, {"exception.type": "Boom", "exception.message": SECRET})
    items = [span(1, attributes=attributes, events=[raised, event(SECRET)]), log(1, SECRET, 11, attributes)]
    lines = converted(items, capture_content=False)
    step = only_graph(lines).step("s1")
    assert SECRET.encode() not in lines
    assert (step["error_class"], sorted(step["slots"])) == ("Boom", ["error", "logs"])


@pytest.mark.parametrize(
    "text",
    [
        '{"user": "kept", "password": "a \\" hunter2", "cut by the SDK',
        '{"user": "kept", "password": "hunter2',
        '{"password": {"old": ["]", "hunter2"]}, "user": "kept", "score": NaN}',
        "{'password': b'hunter2', 'user': 'kept'}",
        "Login(password='hunter2', user='kept')",
        '"{\\"password\\": \\"hunter2\\", \\"user\\": \\"kept\\"}"',
        'sent {"password": 2222, "user": "kept"}',
    ],
)
def test_a_key_is_redacted_in_text_that_is_not_quite_json(text):
    lines = converted([span(1, attributes={"input.value": text})], redact_keys=["password"])
    assert (b"hunter2" in lines, b" 2222" in lines, b"kept" in lines) == (False, False, True)


def test_a_key_covers_the_items_of_its_flattened_list():
    assert b"hunter2" not in converted([span(1, attributes={"a.token.0": "hunter2"})], redact_keys=["token"])


@pytest.mark.parametrize(
    "text",
    [
        '[{"name": "Authorization", "value": "hunter2"}]',
        'body: {\\"Authorization\\": \\"hunter2\\"}',
        "Client(authorization='Bearer hunter2')",
        "Server=db;Password=hunter2;",
    ],
)
def test_default_secrets_in_other_spellings(text):
    assert b"hunter2" not in converted([span(1, attributes={"note": text})])
