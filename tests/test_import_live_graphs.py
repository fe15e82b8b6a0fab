"""An import over a period in which the same traces also went to the backend directly."""

import json

import pytest

from support.assembly import converted
from support.backend import Answer
from support.local_server import serve_fixture, served_fixture  # noqa: F401
from support.otlp import TRACE_ID, request, span
from support.stored import files_fixture  # noqa: F401

LIVE = [span(1), span(2, 1), span(3, 1)]


def make_live(served, spans=LIVE):
    served.send(*map(json.loads, converted(spans).splitlines()))
    return served.graph(TRACE_ID)


def send(files, url, *contents):
    return files.run("import", *contents, flags=["--endpoint", url, "--data-dir", files.folder / "data"])


def changed(spans, index):
    """As a store that rewrites names gives them back."""
    copies = [type(each).FromString(each.SerializeToString()) for each in spans]
    copies[index].name += " as stored"
    return copies


@pytest.mark.parametrize("index", [0, 2])
@pytest.mark.parametrize("as_records", [False, True])
def test_a_live_graph_is_left_alone_and_named(files, served, index, as_records):
    before, spans = make_live(served), [*changed(LIVE, index), span(1, trace=7)]
    outcome = send(files, served.server.url, converted(spans) if as_records else request(*spans))
    assert (outcome.status, served.graph(TRACE_ID), len(served.listed())) == (0, before, 2)
    assert f"graph {TRACE_ID} is already live" in outcome.err
    assert all(words in outcome.err for words in ("left alone 1 live graph", "delivered 1 attempt\n"))
    assert "rejected" not in outcome.err
    assert not list(files.folder.glob("data/rejected*"))


def test_a_live_graph_with_fewer_attempts_is_incomplete(files, served):
    before = make_live(served, LIVE[:2])
    outcome = send(files, served.server.url, request(*changed(LIVE, 0)))
    assert (outcome.status, served.graph(TRACE_ID)) == (1, before)
    assert (
        f"incomplete: graph {TRACE_ID}: it is already live, with 2 of the input's 3 attempts" in outcome.err
    )
    assert "nothing lost" not in outcome.err


def test_a_span_that_the_input_lacks_is_no_loss_to_a_live_graph(files, served):
    make_live(served)
    outcome = send(files, served.server.url, request(*LIVE, span(5, 4)))
    assert (served.graph(TRACE_ID)["records_lost"], "already live" in outcome.err) == (0, True)


def test_a_new_graph_keeps_its_own_loss(files, served):
    for _ in range(2):
        outcome = send(files, served.server.url, request(*LIVE, span(5, 4)))
        assert (outcome.status, served.graph(TRACE_ID)["records_lost"]) == (0, 1)
        assert "already" not in outcome.err


def test_a_backend_that_cannot_be_read_shows_a_live_graph_by_a_conflict(files, backend):
    conflict = {"rejected": [{"index": 0, "code": "CONFLICT", "message": ""}]}
    backend.fault = lambda *_: Answer(200, json.dumps(conflict).encode())
    outcome = send(files, backend.url, request(*LIVE))
    assert (outcome.status, len(backend.posts), "already live" in outcome.err) == (0, 1, True)


def test_a_failing_read_route_stops_nothing(files, backend, monkeypatch):
    monkeypatch.setattr("collector.history.live_graphs._READ_SECONDS", 0.01)
    backend.capabilities = Answer(500)
    outcome = send(files, backend.url, request(*LIVE, span(5, 4)))
    assert (outcome.status, backend.graph().lost, "cannot read graphs back" in outcome.err) == (0, 1, True)
