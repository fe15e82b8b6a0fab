"""The read routes."""

import pytest

from support.local_server import (
    FIRST,
    GRANDCHILD,
    ROOT,
    SECOND,
    TRACE,
    closing,
    failed,
    handle,
    opening,
    serve_fixture,  # noqa: F401
    served_fixture,  # noqa: F401
    step,
    step_open,
    trace_id,
    value,
)

ROOT_SLOTS = f"/v1/traces/{TRACE}/steps/AAAA/attempts/0/slots"


def test_a_graph_reads_as_a_summary_and_steps_in_depth_first_order(served):
    served.send(
        closing(records_lost=3),
        step(SECOND, name="pay", declared_retryable=True),
        step_open(GRANDCHILD, name="<script>\0"),
        step(FIRST, name="fetch", attempt=1, continues_retry=True, started_us=200, duration_us=50),
        failed(FIRST, name="fetch"),
        step(name="checkout", started_us=4, duration_us=100),
        opening(tags={"service.name": "shop"}),
    )
    graph = served.graph()
    steps = graph.pop("steps")
    assert served.get("/v1/traces") == {"traces": [graph], "next": None}
    assert graph == {
        "trace_id": TRACE,
        "name": "checkout",
        "started_at": "2025-01-02T03:04:05.678Z",
        "duration_us": 246,
        "elapsed_us": 250,
        "format_version": 2,
        "tags": {"service.name": "shop"},
        "service": "shop",
        "status": "ok",
        "step_count": 4,
        "attempt_count": 5,
        "retry_count": 1,
        "error_count": 1,
        "failed_step_count": 0,
        "in_flight": True,
        "closed": True,
        "records_lost": 3,
        "truncated": False,
        "last_record_at": "2027-01-15T08:00:00.000Z",
        "revision": 1,
    }
    keys = ("path", "parent_path", "depth", "name", "attempt_grouping")
    assert [(*map(one.get, keys), [each["status"] for each in one["attempts"]]) for one in steps] == [
        ("AAAA", None, 0, "checkout", "single", ["ok"]),
        ("AAAAAAA", "AAAA", 1, "fetch", "observed_retry", ["error", "ok"]),
        ("AAAAAAAAAA", "AAAAAAA", 2, "<script>\0", "single", ["in_flight"]),
        ("AAAAAAI", "AAAA", 1, "pay", "declared", ["ok"]),
    ]


def test_a_graph_without_its_opening_or_any_step_is_readable(served):
    served.send(value(b"early"))
    graph = served.graph()
    assert [graph[key] for key in ("name", "started_at", "duration_us", "steps")] == [None, None, None, []]


@pytest.mark.parametrize(
    "captured", [value(b'{"a":1}', "json"), value("é\0😀".encode()), value(b""), value(b"\xff\0", "base64")]
)
def test_a_slot_is_missing_until_its_value_arrives(served, captured):
    served.send(step(slots={"output": handle(captured, state="truncated")}))
    about = {"encoding": captured["encoding"], "size_bytes": 7}
    for state, text in [("missing", None), ("truncated", captured["value"])]:
        assert served.graph()["steps"][0]["attempts"][0]["slots"] == {"output": about | {"state": state}}
        assert served.get(ROOT_SLOTS + "/output") == about | {"state": state, "value": text}
        served.send(captured)


def test_equal_bytes_keep_each_handles_encoding_and_stay_in_their_graph(served):
    text, binary, foreign = value(b"1"), value(b"1", "base64"), value(b"secret", trace=trace_id(1))
    slots = {"input": handle(text), "output": handle(binary), "error": handle(foreign)}
    served.send(text, binary, foreign, step(slots=slots))
    assert [served.get(f"{ROOT_SLOTS}/{slot}")["value"] for slot in slots] == ["1", "MQ==", None]


def test_polling_gives_only_the_steps_that_changed(served):
    late = value(b"late")
    served.send(
        step_open(name="root"),
        step_open(FIRST, name="a"),
        step(SECOND, name="b", slots={"logs": handle(late)}),
    )
    revision = served.graph()["revision"]
    for record, changed in [
        (step(FIRST, name="a"), ["a"]),
        (late, ["b"]),
        (late, []),
        (step_open(name="root", declared_retryable=True), ["root"]),
        (closing(), []),
    ]:
        served.send(record)
        update = served.graph(since=revision)
        assert [one["name"] for one in update["steps"]] == changed
        revision = update["revision"]
    assert update["closed"]


def test_ten_thousand_steps_come_back_in_order(served):
    served.send(*(step(f"{ROOT}{number:04x}", name=str(number)) for number in reversed(range(9999))), step())
    graph = served.graph()
    assert graph["step_count"] == 10_000
    assert [one["name"] for one in graph["steps"]] == ["work", *map(str, range(9999))]


def test_pages_run_newest_first_and_are_not_shifted_by_new_graphs(served):
    seconds = {1: 30, 2: 10, 3: 20, 4: 20, 5: 20}
    for number, second in seconds.items():
        served.send(opening(trace_id(number), started_at=f"2025-01-01T00:00:{second}.000Z"))
    pages, cursor = [], ""
    while cursor is not None:
        page = served.get("/v1/traces", limit=2, cursor=cursor)
        pages.append([int(summary["trace_id"], 16) for summary in page["traces"]])
        cursor = page["next"]
        served.send(step(trace=trace_id(100 + len(pages))))
    assert pages == [[1, 5], [4, 3], [2]]


def test_filters(served):
    one, two, three = map(trace_id, (1, 2, 3))
    served.send(
        opening(one, tags={"service.name": "shop", "otel.trace_id": TRACE}),
        step(trace=one, name="GET /Straße"),
        failed(FIRST, one),
        step(FIRST, one, attempt=1),
        opening(two, tags={"service.name": "bank", "otel.trace_id": TRACE}),
        failed(trace=two, name="100% off"),
        closing(two, records_lost=1),
        opening(three, tags={"service.name": "shop"}),
        step_open(trace=three, name="GET /cart"),
    )
    for query, found in [
        ({"name": "get /"}, [3, 1]),
        ({"name": "STRASSE"}, [1]),
        ({"name": "%"}, [2]),
        ({"name": "", "status": ""}, [3, 2, 1]),
        ({"service": "shop"}, [3, 1]),
        ({"status": "error"}, [2]),
        ({"status": "in_flight"}, [3]),
        ({"has_retries": "true"}, [1]),
        ({"has_errors": "true"}, [2, 1]),
        ({"has_loss": "true"}, [2]),
        ({"has_loss": "false"}, [3, 1]),
        ({"otel_trace_id": TRACE.upper()}, [2, 1]),
        ({"otel_trace_id": TRACE, "service": "shop"}, [1]),
    ]:
        assert served.listed(**query) == found, query
    assert served.get("/v1/services") == {"services": ["bank", "shop"]}


def test_bad_reads_get_json_errors(served):
    served.send(step())
    for route, status, code in [
        ("/v1/traces?limit=0", 400, "invalid_query"),
        ("/v1/traces?status=fine", 400, "invalid_query"),
        ("/v1/traces?cursor=" + "9" * 30 + "_1", 400, "invalid_query"),
        ("/v1/traces?servce=shop", 400, "invalid_query"),
        (f"/v1/traces/{TRACE}?since=x", 400, "invalid_query"),
        (f"/v1/traces/{trace_id(9)}", 404, "not_found"),
        ("/v1/traces/%ff", 404, "not_found"),
        (f"/v1/traces/{TRACE}/steps/é/attempts/0/slots/input", 404, "not_found"),
        (f"/v1/traces/{TRACE}/steps/AAAA/attempts/1/slots/input", 404, "not_found"),
        (ROOT_SLOTS + "/input", 404, "not_found"),
        ("/v1/nothing", 404, "not_found"),
        ("/v1/records", 405, "method_not_allowed"),
    ]:
        response = served.http.get(route)
        assert (response.status_code, response.json()["error"]["code"]) == (status, code), route
