import hashlib
import json
import math

import pytest

from support.assembly import converted, graph_of
from support.graphs import only_graph
from support.otlp import event, log, request, span

RAISED = {"exception.type": "KeyError", "exception.message": "sku", "exception.stacktrace": "line 1"}


def slots(attributes, *logs, events=(), **settings):
    graph = graph_of(span(1, attributes=attributes, events=events), *logs, **settings)
    return graph.slot("s1", "input"), graph.slot("s1", "output")


@pytest.mark.parametrize(
    ("fields", "error_class"),
    [
        ({"failed": True}, "Error"),
        (
            {"failed": True, "events": [event("exception", 11, RAISED)], "attributes": {"error.type": "x"}},
            "KeyError",
        ),
        ({"attributes": {"error.type": "timeout"}}, "timeout"),
        ({"attributes": {"http.status_code": "502"}}, "502"),
        ({"attributes": {"rpc.grpc.status_code": 14}}, "UNAVAILABLE"),
        ({"attributes": {"celery.state": "FAILURE"}}, "Error"),
        ({"attributes": {"http.response.status_code": 404}}, None),
        ({"attributes": {"error.type": "timeout"}, "status": {"code": 1}}, None),
        ({"events": [event("exception", 11, RAISED)]}, None),
    ],
)
def test_status_and_error_class(fields, error_class):
    step = graph_of(span(1, **fields)).step("s1")
    assert (step["status"], step.get("error_class")) == ("error" if error_class else "ok", error_class)
    assert ("error" in step["slots"]) == bool(error_class)


def test_the_error_slot_comes_from_an_event_a_log_record_or_the_status():
    expected = {"type": "KeyError", "message": "sku", "stacktrace": "line 1"}
    assert (
        graph_of(span(1, failed=True, events=[event("exception", 11, RAISED)])).slot("s1", "error")
        == expected
    )
    assert graph_of(span(1, failed=True), log(1, None, 11, RAISED)).slot("s1", "error") == expected
    said = graph_of(span(1, status={"code": 2, "message": "no"}))
    assert said.slot("s1", "error") == {"type": "Error", "message": "no"}


def test_protocol_attributes_are_divided_between_input_output_and_the_span_entry():
    asked, answered = (
        {"http.request.method": "GET", "url.full": "http://a/b"},
        {"http.response.status_code": 200},
    )
    graph = graph_of(span(1, attributes=asked | answered | {"team": "pay"}))
    assert (graph.slot("s1", "input"), graph.slot("s1", "output")) == (asked, answered)
    assert graph.entry("s1")["attributes"] == {"team": "pay"}
    query = {"db.system.name": "postgresql", "db.query.text": "SELECT 1"}
    assert slots(query) == (query, None)


def test_equal_inputs_share_one_value():
    lines = converted([span(1, attributes={"a": 1, "b": 2}), span(2, 1, attributes={"b": 2, "a": 1.0})])
    graph = only_graph(lines)
    assert graph.step("s1")["slots"]["input"] == graph.step("s2")["slots"]["input"]
    assert lines.count(b'"kind":"value"') == 3


def test_odd_values_are_kept():
    given = {"nan": math.nan, "inf": -math.inf, "big": 2**63 - 1, "raw": b"\0\xff", "none": None, "empty": ""}
    assert slots(given)[0] == given | {"nan": "NaN", "inf": "-Infinity", "raw": "AP8="}
    assert slots({"input.value": b"\0\xff"})[0] == b"\0\xff"


def test_invalid_utf8_in_one_string_costs_only_those_bytes():
    body = request(span(1, attributes={"text": "caf??"}), span(2, 1)).replace(b"caf??", b"caf\xff\xc3")
    graph = only_graph(converted(body))
    assert graph.slot("s1", "input") == {"text": "caf\ufffd\ufffd"}
    assert len(graph.steps) == 2


def test_a_blank_or_endless_name_is_replaced_and_kept():
    assert graph_of(span(1, name=" ")).outline() == ["0 (unnamed)"]
    graph = graph_of(span(1, name="n" * 2000))
    [step] = graph.steps.values()
    assert (len(step["name"]), graph.entry(step)["name"]) == (1024, "n" * 2000)


def test_the_resource_is_written_where_it_differs_from_the_parents():
    other = {"service.name": "stock"}
    graph = only_graph(converted([span(1), span(2, 1)], request(span(3, 2), resource=other)))
    resources = [graph.entry(name).get("resource") for name in ("s1", "s2", "s3")]
    assert resources == [{"service.name": "app"}, None, other]


def test_events_and_log_records_follow_the_span_entry_in_time_order():
    graph = graph_of(span(1, events=[event("c", 13), event("a", 11)]), log(1, "b", 12))
    assert [entry.get("name") or entry["body"] for entry in graph.slot("s1", "logs")[1:]] == ["a", "b", "c"]


def test_tags():
    resource = {"service.name": "shop", "service.version": "2", "deployment.environment.name": "prod"}
    body = request(
        span(1), span(2, 1, attributes={"session.id": "s" * 300, "enduser.id": 7}), resource=resource
    )
    graph = only_graph(converted(body))
    assert graph.opening["tags"] == {
        "otel.trace_id": graph.id,
        "service.name": "shop",
        "service.version": "2",
        "deployment.environment": "prod",
        "session.id": "s" * 256,
        "user.id": "7",
    }


@pytest.mark.parametrize(
    ("input_key", "output_key"),
    [
        ("langfuse.observation.input", "langfuse.observation.output"),
        ("langfuse.trace.input", "langfuse.trace.output"),
        ("ai.prompt.messages", "ai.response.object"),
        ("ai.toolCall.args", "ai.toolCall.result"),
        ("ai.prompt", "ai.result.toolCalls"),
        ("request_data", "response_data"),
        ("tool_arguments", "tool_response"),
        ("pydantic_ai.all_messages", "final_result"),
        ("mlflow.spanInputs", "mlflow.spanOutputs"),
        ("traceloop.entity.input", "traceloop.entity.output"),
        ("input.value", "output.value"),
        ("gen_ai.input.messages", "gen_ai.output.messages"),
        ("gen_ai.tool.call.arguments", "gen_ai.tool.call.result"),
    ],
)
def test_each_dialects_json_text_is_parsed_into_the_slots(input_key, output_key):
    attributes = {input_key: '[{"b": 1.0, "a": "q"}]', output_key: '{ "x": 2 }', "logfire.msg": "m"}
    assert slots(attributes) == ([{"a": "q", "b": 1}], {"x": 2})


def test_indexed_keys_are_rebuilt_as_lists():
    flat = {f"gen_ai.prompt.{n}.content": f"m{n}" for n in range(11)}
    flat["gen_ai.completion.0.tool_calls.0.name"] = "look"
    assert slots(flat) == ([{"content": f"m{n}"} for n in range(11)], [{"tool_calls": [{"name": "look"}]}])


def test_a_plain_text_mime_type_and_broken_json_stay_text():
    attributes = {"input.value": "[1]", "input.mime_type": "text/plain", "output.value": '{"cut": "o'}
    assert slots(attributes) == ("[1]", '{"cut": "o')


def test_the_users_keys_come_before_any_dialect():
    attributes = {"ask": "q", "reply": "a", "input.value": "other"}
    assert slots(attributes, input_keys="ask", output_keys="reply") == ("q", "a")


def test_genai_content_is_the_same_from_attributes_events_and_log_records():
    def message(role, text):
        return {"role": role, "parts": [{"type": "text", "content": text}]}

    asked = [message("system", "Be brief"), message("user", "Hi")]
    answered = [message("assistant", "Hello") | {"finish_reason": "stop"}]
    structured = {"gen_ai.input.messages": asked, "gen_ai.output.messages": answered}
    as_text = {key: json.dumps(value) for key, value in structured.items()}
    apart = as_text | {"gen_ai.system_instructions": "Be brief", "gen_ai.input.messages": asked[1:]}
    details = "gen_ai.client.inference.operation.details"
    each = [
        ("gen_ai.system.message", {"content": "Be brief"}),
        ("gen_ai.user.message", {"content": "Hi"}),
        ("gen_ai.choice", {"finish_reason": "stop", "message": {"content": "Hello"}}),
    ]
    model = {"gen_ai.operation.name": "chat"}
    for found in (
        slots(model | structured),
        slots(model | as_text),
        slots(model | apart),
        slots(model, events=[event(details, 11, as_text)]),
        slots(model, log(1, None, 11, structured, event_name=details)),
        slots(model, events=[event(name, 11, fields) for name, fields in each]),
        slots(model, *(log(1, fields, 11, event_name=name) for name, fields in each)),
        slots(model, *(log(1, fields, 11, {"event.name": name}) for name, fields in each)),
    ):
        assert found == (asked, answered)


def test_messages_come_before_logfires_request_data():
    messages = [{"role": "user", "parts": [{"type": "text", "content": "hello"}]}]
    attributes = {"logfire.msg": "chat", "request_data": '{"model": "m"}'}
    assert slots(attributes | {"gen_ai.input.messages": json.dumps(messages)})[0] == messages


@pytest.mark.parametrize("other", ["response_data", "langfuse.observation.input"])
def test_an_exchange_that_fills_one_slot_only_is_kept_whole(other):
    events = json.dumps([{"event.name": "gen_ai.user.message"}, {"event.name": "gen_ai.choice"}])
    graph = graph_of(span(1, attributes={"logfire.msg": "chat", "events": events, other: "x"}))
    assert graph.entry("s1")["attributes"]["events"] == events


def test_a_json_null_fills_its_slot():
    graph = graph_of(span(1, attributes={"mlflow.spanOutputs": "null"}))
    assert graph.values[graph.step("s1")["slots"]["output"]["content_id"]] == b"null"


def test_a_vercel_tool_result_is_json_even_when_it_is_a_string():
    assert slots({"ai.toolCall.args": "{}", "ai.toolCall.result": '"sunny"'}) == ({}, "sunny")


def test_an_image_does_not_push_the_question_out_of_the_slot():
    prompt = json.dumps([{"image": "A" * 20_000}, {"text": "Which bird?"}])
    image, question = slots({"gen_ai.input.messages": prompt}, max_slot=4096)[0]
    assert (image["image"][-7:], question) == ("A…[cut]", {"text": "Which bird?"})


@pytest.mark.parametrize(
    ("input_key", "output_key"),
    [
        ("genkit:input", "genkit:output"),
        ("gcp.vertex.agent.llm_request", "gcp.vertex.agent.llm_response"),
        ("mastra.agent_run.input", "mastra.agent_run.output"),
        ("spring.ai.tool.call.arguments", "spring.ai.tool.call.result"),
        ("gen_ai.request.messages", "gen_ai.response.tool_calls"),
        ("llm.openai.messages", "llm.openai.choices"),
        ("llm.anthropic.messages", "llm.anthropic.content"),
    ],
)
def test_content_under_a_frameworks_own_keys(input_key, output_key):
    assert slots({input_key: '["asked"]', output_key: '["answered"]'}) == (["asked"], ["answered"])


@pytest.mark.parametrize(
    "blank",
    [
        {"output.value": ""},
        {"output.value": "assistant: None"},
        {"langfuse.observation.output": "null", "traceloop.entity.output": "{}"},
        {"gen_ai.completion.0.role": "assistant", "gen_ai.completion.0.content": ""},
    ],
)
def test_a_blank_answer_does_not_hide_the_tool_calls(blank):
    graph = graph_of(span(1, attributes=blank | {"gen_ai.output.messages": '[{"name":"get_stock"}]'}))
    assert graph.slot("s1", "output") == [{"name": "get_stock"}]
    assert graph.entry("s1")["attributes"] == blank


def test_a_blank_attribute_does_not_hide_tool_calls_beside_a_choices_message():
    calls = [{"id": "c", "function": {"name": "get_stock", "arguments": "{}"}}]
    choice = log(1, {"message": {}, "tool_calls": calls}, 11, event_name="gen_ai.choice")
    [message] = slots({"gen_ai.output.messages": "[]"}, choice)[1]
    assert message["parts"] == [{"type": "tool_call", "id": "c", "name": "get_stock", "arguments": {}}]


def test_the_same_bytes_are_sent_once_for_each_encoding():
    values = ["[1]", [1], b"[1]", "[1]"]
    spans = [
        span(n, 1, attributes={"asked": value, "input.mime_type": "x"}) for n, value in enumerate(values, 2)
    ]
    spans[0] = span(2, 1, attributes={"input.value": "[1]", "input.mime_type": "text/plain"})
    records = map(json.loads, converted([span(1), *spans], input_keys="asked").splitlines())
    content_id = hashlib.sha256(b"[1]").hexdigest()
    assert [r["encoding"] for r in records if r.get("content_id") == content_id] == ["text", "json", "base64"]
