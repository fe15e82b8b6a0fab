import pytest

from collector.history import sending
from collector.history.sending import ImportSettings, Sender
from otel_bridge.assembly.outbox_entries import OutboxEntry
from otel_bridge.configuration import load
from otel_bridge.errors import BridgeError
from otel_bridge.settings import DeliverySettings
from support.assembly import converted
from support.backend import RESET, Answer
from support.graphs import graphs_of
from support.local_server import serve_fixture, served_fixture  # noqa: F401
from support.otlp import TRACE_ID, request, span
from support.ports import held_port
from support.stored import files_fixture  # noqa: F401

BATCHES = [span(2, 1), span(3, 1)], [span(1), span(1, trace=7)]
BODIES = [request(*batch) for batch in BATCHES]


def send(files, url, *contents, flags=()):
    own = ["--endpoint", url, "--max-backoff", "10ms", "--data-dir", files.folder / "data"]
    return files.run("import", *contents, flags=[*own, *flags])


def test_import_sends_what_convert_writes(files, backend):
    outcome = send(files, backend.url, *BODIES)
    assert (outcome.status, outcome.out) == (0, b"")
    assert f"accepted {len(backend.records)} records" in outcome.err
    expected = graphs_of(converted(*BATCHES))
    assert {k: vars(g) for k, g in backend.graphs().items()} == {k: vars(g) for k, g in expected.items()}


@pytest.mark.parametrize("ids", ["trace", "derived"])
def test_importing_again_changes_nothing(files, served, ids):
    def held():
        return [served.graph(f"{number:032x}") for number in sorted(served.listed())]

    assert send(files, served.server.url, *BODIES, flags=["--ids", ids]).status == 0
    before = held()
    assert send(files, served.server.url, *BODIES[::-1], flags=["--ids", ids]).status == 0
    assert send(files, served.server.url, converted(*BATCHES, ids=ids)).status == 0
    assert (len(before), held()) == (2, before)


def test_rejections_are_reported_and_counted_in_their_graph(files, backend):
    backend.rejects = lambda record: record.get("name") in ("s2", "s3")
    outcome = send(files, backend.url, *BODIES)
    assert (outcome.status, backend.graphs()[TRACE_ID].lost) == (1, 2)
    assert f"2 records rejected, first in graph {TRACE_ID}: invalid_record: unwanted" in outcome.err
    assert "nothing lost" not in outcome.err


def test_a_passing_outage_loses_nothing(files, backend):
    answers = [Answer(503), RESET, Answer(429)]
    backend.fault = lambda *_: answers.pop() if answers else None
    assert send(files, backend.url, *BODIES).status == 0
    assert len(backend.graphs(closed=2)[TRACE_ID].steps) == 3


def test_a_backend_that_stays_away_is_a_clear_failure(files):
    with held_port() as port:
        outcome = send(files, f"http://127.0.0.1:{port}", *BODIES, flags=["--give-up-after", "0"])
    assert outcome.status == 1
    assert "is not ready" in outcome.err.splitlines()[0]
    assert all(words in outcome.err.splitlines()[-1] for words in ("gave up", "cannot connect"))
    assert "accepted 0 records" in outcome.err


@pytest.mark.parametrize("status", [400, 401, 500])
def test_a_backend_that_takes_nothing_is_a_clear_failure(files, backend, status):
    backend.fault = lambda *_: Answer(status)
    outcome = send(files, backend.url, *BODIES, flags=["--give-up-after", "0"])
    assert outcome.status == 1
    assert f"gave up on {backend.url}: it answered {status}" in outcome.err


def test_damaged_input_fails_the_import_after_the_rest_is_sent(files, backend):
    assert send(files, backend.url, *BODIES, '{"resourceSpans": [').status == 1
    assert len(backend.graphs()) == 2


def test_no_more_is_taken_on_while_the_backlog_is_full(backend, monkeypatch):
    monkeypatch.setattr(sending, "MAX_BACKLOG_BYTES", 1)
    backend.fault = lambda *_: Answer(503)
    delivery = load(DeliverySettings, {"endpoint": backend.url}, {})
    sender = Sender(delivery, ImportSettings(give_up_after=0), [].extend)
    entries = [OutboxEntry(TRACE_ID, b"{}\n", 1, False)]
    sender.send(entries)
    with pytest.raises(BridgeError, match="gave up"):
        sender.send(entries)
    sender.close()
