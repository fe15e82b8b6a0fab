import json

import pytest

from support.assembly import converted, graph_of
from support.graphs import only_graph
from support.otlp import event, log, request, span

TOOL = {"gen_ai.operation.name": "execute_tool"}


def used(asked, answered):
    return {
        "gen_ai.request.model": "m",
        "gen_ai.usage.input_tokens": asked,
        "gen_ai.usage.output_tokens": answered,
    }


def counted(graph):
    entries = {step["name"]: graph.entry(step) for step in graph.steps.values()}
    assert all(("model" in entry) == ("usage" in entry) for entry in entries.values())
    return {name: tuple(entry["usage"].values()) for name, entry in entries.items() if "usage" in entry}


def response(**usage):
    return json.dumps({"model": "m", "usage": usage})


@pytest.mark.parametrize(
    "attributes",
    [
        used("30", "4") | {"gen_ai.request.model": "asked", "gen_ai.response.model": "m"},
        used(30, 4) | {"gen_ai.usage.cache_read.input_tokens": 20},
        used(10, 4) | {"gen_ai.usage.cache_read_input_tokens": 20},
        used(25, 4) | {"gen_ai.usage.cache_read_input_tokens": 5, "gen_ai.usage.total_tokens": 34},
        {"llm.model_name": "m", "llm.token_count.prompt": 30, "llm.token_count.completion": 4},
        {"ai.model.id": "m", "ai.usage.promptTokens": 30, "ai.usage.completionTokens": 4},
        {"mlflow.llm.model": '"m"', "mlflow.chat.tokenUsage": '{"input_tokens":30,"output_tokens":4}'},
        {"genkit:metadata:subtype": "model", "genkit:output": response(inputTokens=30, outputTokens=4)},
        {"response_data": response(input_tokens=25, cache_read_input_tokens=5, output_tokens=4)},
    ],
)
def test_model_and_usage_in_each_dialect(attributes):
    entry = graph_of(span(1, attributes=attributes)).entry("s1")
    assert (entry["model"], entry["usage"]["input_tokens"], entry["usage"]["output_tokens"]) == ("m", 30, 4)


@pytest.mark.parametrize(
    ("attributes", "usage"),
    [
        (
            {"input_tokens": 12, "output_tokens": 3, "cache_read_tokens": 5, "cache_creation_tokens": 2},
            {"input_tokens": 19, "output_tokens": 3, "cache_read_tokens": 5, "cache_write_tokens": 2},
        ),
        (
            used(20, 100) | {"ai.usage.cachedInputTokens": 9000, "gen_ai.request.max_tokens": 500},
            {"input_tokens": 9020, "output_tokens": 100, "cache_read_tokens": 9000},
        ),
        (
            {"langfuse.observation.usage_details": '{"input":0,"input_modality_1":9,"output_audio":3}'},
            {"input_tokens": 9, "output_tokens": 3},
        ),
        (used(10, 1) | {"gen_ai.usage.total_tokens": 20}, {"input_tokens": 10, "output_tokens": 10}),
        ({"llm.token_count.total": 8}, {"input_tokens": 8, "output_tokens": 0}),
        (
            used(10, 1) | {"llm.cost.prompt": 0.2, "llm.cost.total": 0.25},
            {"input_tokens": 10, "output_tokens": 1, "cost_usd": 0.25},
        ),
    ],
)
def test_counts_are_read_by_their_words_and_reconciled_with_the_total(attributes, usage):
    graph = graph_of(span(1, attributes=attributes | {"gen_ai.request.model": "m"}))
    assert graph.entry("s1")["usage"] == usage


def test_other_tokens_and_usage_are_no_model_call():
    assert counted(graph_of(span(1, attributes={"lexer.total_tokens": 80, "disk.usage.total": 5}))) == {}


def test_an_unknown_framework_is_read_by_its_keys_endings():
    reply = json.dumps(
        {"replies": [{"meta": {"model": "m", "usage": {"prompt_tokens": 7, "completion_tokens": 2}}}]}
    )
    graph = graph_of(
        span(1),
        span(2, 1, attributes={"new.step.input": '{"q": "hi"}', "new.step.output": reply}),
        span(3, 1, attributes={"new.step.input": reply, "new.step.output": reply, "new.tool.error": True}),
    )
    assert (graph.slot("s2", "input"), graph.slot("s2", "output")) == ({"q": "hi"}, json.loads(reply))
    assert (counted(graph), graph.step("s3")["status"]) == ({"s2": (7, 2)}, "error")


def test_messages_in_parts_are_preferred_to_a_printed_object():
    parts = {"llm.input_messages.0.message.role": "user", "llm.input_messages.0.message.content": "hi"}
    graph = graph_of(
        span(1, attributes=parts | {"input.value": """{"messages": ["ChatMessage(role='user')"]}"""})
    )
    assert graph.slot("s1", "input") == [{"message": {"role": "user", "content": "hi"}}]


def test_usage_in_an_event_or_a_log_record():
    spans = span(1), span(2, 1, events=[event("details", 21, used(3, 1))]), span(3, 1)
    assert counted(graph_of(*spans, log(3, None, 31, used(5, 2)))) == {"s2": (3, 1), "s3": (5, 2)}


def test_an_aggregate_is_not_counted_and_a_failed_call_is():
    calls = span(3, 2, attributes=used(3, 1), failed=True), span(4, 2, attributes=used(5, 2))
    assert counted(graph_of(span(1, attributes=used(8, 3)), span(2, 1), *calls)) == {
        "s3": (3, 1),
        "s4": (5, 2),
    }


def test_a_call_that_a_tool_makes_does_not_replace_the_call_above_the_tool():
    spans = span(1, attributes=used(3, 1)), span(2, 1, attributes=TOOL), span(3, 2, attributes=used(5, 2))
    assert counted(graph_of(*spans)) == {"s1": (3, 1), "s3": (5, 2)}


def test_equal_parallel_calls_count_once_each_under_two_instrumentations():
    def calls(numbers, scope):
        return request(*(span(n, 1, start=20, attributes=used(3, 1)) for n in numbers), scope=scope)

    batches = [span(1)], calls((2, 3), "one"), calls((4, 5), "other")
    assert counted(only_graph(converted(*batches))) == {"s2": (3, 1), "s3": (3, 1)}
    assert converted(*batches) == converted(*reversed(batches))


def test_a_filtered_call_is_counted_on_its_parent():
    spans = span(1, attributes=used(3, 1)), span(2, 1, attributes=used(3, 1))
    assert counted(graph_of(*spans, filter_names=["s2"])) == {"s1": (3, 1)}


def test_a_call_that_comes_after_its_aggregate_is_not_counted_again(timeline):
    timeline = timeline()
    for batch in [span(1, end=100, attributes=used(8, 3)), span(2, 1)], [span(3, 2, attributes=used(3, 1))]:
        timeline.send(*batch)
        timeline.wait(60)
    assert (len(timeline.graph.steps), counted(timeline.graph)) == (3, {"s1": (8, 3)})
