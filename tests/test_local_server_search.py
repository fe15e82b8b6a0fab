"""What the list finds, orders and counts, and what a graph's attempts say of their values."""

import random
from datetime import datetime

import pytest

from support.local_server import (
    FIRST,
    ROOT,
    SECOND,
    TRACE,
    closing,
    failed,
    opening,
    serve_fixture,  # noqa: F401
    served_fixture,  # noqa: F401
    step,
    step_open,
    trace_id,
)
from tests.browser.graphs import path, span, with_slots


def test_a_graph_is_found_by_any_of_its_services_until_it_is_removed(served):
    served.send(*with_slots(step(FIRST, trace_id(1)), logs=span(service="billing")))
    served.send(opening(trace_id(1), tags={"service.name": "shop"}))
    served.now += 86400
    lookalike = [{"type": "event", "service": "billing"}]
    served.send(*with_slots(step(trace=trace_id(2)), logs=span(service="shop"), input=lookalike))
    assert served.get("/v1/services") == {"services": ["billing", "shop"]}
    assert (served.listed(service="billing"), served.listed(service="shop")) == ([1], [2, 1])
    served.now += 30 * 86400
    served.send(step(trace=trace_id(3)))
    assert served.get("/v1/services") == {"services": []}


def test_graphs_are_found_by_session_and_by_start(served):
    for n in range(1, 5):
        tags = {"session.id": f'chat "{n % 2}"'}
        served.send(opening(trace_id(n), started_at=f"2025-01-02T0{n}:00:00.000Z", tags=tags))
    assert served.listed(session_id='chat "1"') == [3, 1]
    assert served.listed(since="2025-01-02T02:00:00Z", until="2025-01-02T05:00:00+01:00") == [3, 2]
    assert served.listed(since="2025-01-02T03:00") == [4, 3]


@pytest.mark.parametrize(
    "slots",
    [
        {"input": {"session.id": "7"}},
        {"input": {"gen_ai.conversation.id": 7}},
        {"logs": span(attributes={"langfuse.session.id": "7"})},
        {"logs": span(resource={"session.id": "7"})},
    ],
)
def test_a_graph_is_in_the_session_that_any_of_its_spans_names(served, slots):
    served.send(opening(trace_id(1)), step_open(trace=trace_id(1), name="queued"))
    served.send(*with_slots(step(FIRST, trace_id(1)), **slots))
    others = {"input": {"about": {"session.id": "7"}}, "output": b'{"session.id": "7'}
    served.send(*with_slots(step(trace=trace_id(2), name="Chat 7"), logs=span(work_id="7"), **others))
    assert (served.listed(session_id="7"), served.listed(work_id="7")) == ([1], [2])
    assert (sorted(served.listed(q="7")), served.listed(q="CHAT")) == ([1, 2], [2])
    assert served.get("/v1/totals", q="7")["graphs"] == 2


@pytest.mark.parametrize(
    "query",
    ["traces?since=noon", "traces?sort=name", f"traces?cursor={'9' * 19}_1", "totals?limit=1"],
)
def test_a_bad_parameter_is_named(served, query):
    error = served.http.get(f"/v1/{query}").json()["error"]
    assert error["code"] == "invalid_query"
    assert error["message"].split("`")[1] in query


def test_pages_by_duration_give_each_graph_once(served):
    durations = {1: 7, 2: 2**62 - 1, 3: 7, 4: 0, 5: 7}
    served.send(*[step(trace=trace_id(n), duration_us=us) for n, us in durations.items()])
    served.send(step_open(started_us=5))
    found, cursor = [], ""
    while cursor is not None:
        page = served.get("/v1/traces", sort="duration", limit=1, cursor=cursor)
        found, cursor = [*found, page["traces"][0]["trace_id"]], page["next"]
    assert found == [*map(trace_id, (2, 5, 3, 1)), TRACE, trace_id(4)]


def test_a_graph_with_an_open_step_has_taken_until_now_or_until_its_last_sign_of_life(served):
    served.now = datetime.fromisoformat(opening()["started_at"]).timestamp()
    stuck, died, done, imported = map(trace_id, (1, 2, 3, 4))
    for trace in stuck, died:
        served.send(opening(trace), step_open(trace=trace), step(FIRST, trace, started_us=20))
    served.send(step_open(SECOND, died, started_us=9000), closing(died))
    served.send(opening(done), step(trace=done, duration_us=10_000))
    served.send(opening(imported, started_at="2020-01-02T03:04:05.678Z"), step_open(trace=imported))
    served.now += 1200
    listed = served.get("/v1/traces", sort="duration")["traces"]
    took = [(stuck, 1_200_000_000), (done, 10_000), (died, 9000), (imported, 10)]
    assert [(graph["trace_id"], graph["elapsed_us"]) for graph in listed] == took


def test_running_graphs_do_not_slip_between_pages(served):
    for n in range(1, 5):
        served.send(step_open(trace=trace_id(n)))
        served.now += 1
    first = served.get("/v1/traces", sort="duration", limit=2)
    served.now += 60
    assert served.listed(sort="duration", cursor=first["next"]) == [3, 4]


def test_totals_count_what_the_filters_match(served):
    one, two, three = map(trace_id, (1, 2, 3))
    served.send(
        *(opening(one, tags={"sampling.reason": "retry"}), failed(trace=one), step(trace=one, attempt=1)),
        *(opening(two, tags={"note": '"sampling.reason":'}), failed(trace=two), closing(two, records_lost=1)),
        step(trace=three, name="other"),
    )
    counts = {"with_errors": 2, "with_failed_steps": 1, "with_retries": 1, "with_loss": 1, "sampled": 1}
    assert served.get("/v1/totals") == {"graphs": 3} | counts
    assert served.get("/v1/totals", name="other") == {"graphs": 1} | dict.fromkeys(counts, 0)


def random_step(chance, trace, at, clock, is_last_try):
    """Yields each record, and whether it is a failure that nothing retried."""
    tries, children = chance.choice([1, 1, 2, 3]), 0
    for attempt in range(tries):
        outcome, is_last = chance.choice([step, failed]), is_last_try and attempt == tries - 1
        yield outcome(at, trace, attempt=attempt, started_us=next(clock)), is_last and outcome is failed
        for _ in range(chance.randrange(3) if len(at) < 16 else 0):
            yield from random_step(chance, trace, f"{at}{children:04x}", clock, is_last)
            children += 1


def test_failed_steps_are_those_that_no_retry_followed_in_any_order_of_arrival(served):
    chance, records, expected = random.Random(1), [], {}
    for trace in map(trace_id, range(1, 41)):
        made = list(random_step(chance, trace, ROOT, iter(range(10**6)), True))
        records += [record for record, _ in made]
        expected[trace] = sum(stands for _, stands in made)
    chance.shuffle(records)
    for start in range(0, len(records), 40):
        served.send(*records[start : start + 40])
    assert {g["trace_id"]: g["failed_step_count"] for g in served.get("/v1/traces")["traces"]} == expected
    assert set(map(trace_id, served.listed(has_failed_steps="true"))) == {t for t in expected if expected[t]}


def test_an_attempt_has_its_spans_notes_and_its_errors_message_once_they_arrive(served):
    notes = {"service": "bot", "model": "m", "usage": {"input_tokens": 3}, "hidden_retries": 2}
    *values, record = with_slots(failed(), logs=span(**notes), error={"message": "é" * 1001})
    served.send(record)
    before = served.graph()
    served.send(*values)
    [after] = served.graph(since=before["revision"])["steps"][0]["attempts"]
    added = {key: after[key] for key in after.keys() - before["steps"][0]["attempts"][0].keys()}
    assert added == notes | {"error_message": "é" * 1000}


@pytest.mark.parametrize(
    "odd",
    [b"[", b"\0", [], [1], span(service=1), span(usage="x"), span(model="\ud800"), {"message": "\ud800"}],
)
def test_values_of_another_shape_give_no_notes_and_do_no_harm(served, odd):
    served.send(
        *with_slots(failed(), logs=odd, error=odd), *with_slots(step(path(0)), logs=span(service="a"))
    )
    root, child = (each["attempts"][0] for each in served.graph()["steps"])
    assert not root.keys() & {"service", "model", "usage"}
    assert child["service"] == "a"


def test_an_attempt_says_whether_its_input_changed(served):
    for attempt, asked in enumerate([b"a", b"a", b"b"]):
        served.send(*with_slots(failed(attempt=attempt), input=asked))
    served.send(step_open(attempt=3))
    attempts = served.graph()["steps"][0]["attempts"]
    assert [each.get("input_changed") for each in attempts] == [None, False, True, None]
