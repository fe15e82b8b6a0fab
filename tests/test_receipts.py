"""Replies of shapes that we did not design."""

import json
import threading

import pytest

from otel_bridge.assembly.outbox_entries import Closing, OutboxEntry
from otel_bridge.configuration import load
from otel_bridge.delivery.dispatcher import Dispatcher
from otel_bridge.delivery.outbox import MemoryOutbox
from otel_bridge.delivery.protocol import Backend
from otel_bridge.delivery.receipts import NotAReceipt, read_receipt
from otel_bridge.log import ThrottledLog
from otel_bridge.settings import DeliverySettings
from support.backend import Answer
from support.otlp import span

FAMILIAR = ["", "{}", '{"accepted":4}', '{"accepted":4,"rejected":[],"took":1}', '{"rejected":null}']
ACCEPTING = [
    *('{"ok":true}', '{"status":"ok"}', '{"rejected":0}', '{"errors":[]}', '{"error":null}', '{"error":""}'),
    *("[]", "true", '"OK"', "OK", "null", "404", '{"accepted":true}', '{"code":0,"message":"no errors"}'),
    *('{"errors":false,"items":[]}', '{"partialSuccess":{}}', '{"status":202,"id":"failed-1"}'),
    *('{"ok":true,"result":"0 failed"}', '{"status":"no failures"}', '"stored with 0 errors"'),
    *('{"ok":true,"status":"450 records stored"}', '{"code":"partial-index-built"}'),
    *('[{"ok":true},{"status":201},"stored",true]', '{"failed":{"count":0}}', "[400,401,402,403]"),
]
ERRORS = [
    *('{"ok":false}', '{"success":false}', '{"status":"error"}', '{"error":"full"}', "false", '"FAILED"'),
    *(
        '{"errors":[{"message":"no"}]}',
        '{"ok":false,"accepted":0}',
        '{"code":503}',
        '{"error":1}',
        '{"ok":0}',
    ),
    *('{"data":{"success":false}}', '{"status":"partial"}', '{"errorMessage":"crash"}', '[{"error":"key"}]'),
    *('{"rejected":true}', '{"accepted":false}', '{"ok":false,"rejected":0}'),
]
# Of four records: the positions that are named, and the number that are only counted.
REJECTING = {
    '{"rejected":3}': ([], 3),
    '{"accepted":3}': ([], 1),
    '{"accepted":1,"duplicates":2}': ([], 1),
    '{"accepted":0}': ([0, 1, 2, 3], 0),
    '{"rejected":99}': ([0, 1, 2, 3], 0),
    '{"rejected":[1,3]}': ([1, 3], 0),
    '{"rejected":["id-1"]}': ([], 1),
    '{"rejected":[{"index":1},{"index":4}]}': ([], 2),
    '{"rejected":[{"index":1},{"index":1}]}': ([1], 0),
    '{"accepted":1,"rejected":[{"index":2}]}': ([2], 2),
    '{"ok":false,"rejected_count":1,"errors":[{"index":2,"reason":"no"}]}': ([2], 0),
    '{"accepted":2,"errors":["a","b"]}': ([], 2),
    '{"partialSuccess":{"rejectedRecords":"2","errorMessage":"no"}}': ([], 2),
    '[{"ok":true},{"ok":false},{"status":400},{"error":null}]': ([1, 2], 0),
    '{"results":["ok","ok","rejected","ok"]}': ([2], 0),
    '[{"index":3,"code":"invalid_record"}]': ([3], 0),
}


@pytest.mark.parametrize("body", FAMILIAR + ACCEPTING)
def test_a_reply_that_reports_nothing_wrong_accepts_all(body):
    receipt = read_receipt(body.encode(), 4)
    assert (list(receipt.named), receipt.unnamed, receipt.is_familiar) == ([], 0, body in FAMILIAR)


@pytest.mark.parametrize("body", [*ERRORS, "<html>", '{"ok":tr', "Sign in"])
def test_an_error_or_a_page_is_no_answer(body):
    with pytest.raises(NotAReceipt) as raised:
        read_receipt(body.encode(), 4)
    assert raised.value.reports_error == (body in ERRORS)


@pytest.mark.parametrize("body", REJECTING)
def test_rejections_are_named_only_where_the_reply_shows_which(body):
    receipt = read_receipt(body.encode(), 4)
    assert ([rejection.position for rejection in receipt.named], receipt.unnamed) == REJECTING[body]


def replying(backend, reply):
    """Returns the `records_lost` that each graph's close carried, by the graph's number."""
    losses = {}

    def answer(records, _):
        losses.update({int(r["trace_id"], 16): r["records_lost"] for r in records if "records_lost" in r})
        return Answer(200, json.dumps(reply(records)).encode())

    backend.fault = answer
    return losses


def deliver(collector, *spans):
    collector.offer(*spans)
    collector.advance(100)
    collector.deliver()
    return collector.counters.records


def count_bad(records):
    return sum(record.get("name") == "bad" for record in records)


def test_an_unfamiliar_reply_delivers_once_and_is_mentioned_once(bench, backend, caplog):
    replying(backend, lambda _: {"ok": True})
    collector = bench()
    for trace in (1, 2):
        records = deliver(collector, span(1, trace=trace))
    assert records.delivered == records.queued == sum(post["records"] for post in backend.posts)
    assert caplog.text.count("unfamiliar shape") == 1


@pytest.mark.parametrize("key", ["rejected", "accepted"])
def test_counted_rejections_are_loss_in_their_own_graphs(bench, backend, key):
    losses = replying(
        backend, lambda sent: {key: count_bad(sent) if key == "rejected" else len(sent) - count_bad(sent)}
    )
    bad = [span(2, 1, "bad", trace=3), span(3, 1, "bad", trace=3), span(2, 1, "bad", trace=8)]
    collector = bench()
    records = deliver(collector, *(span(1, trace=n) for n in range(1, 10)), *bad)
    assert losses == dict.fromkeys(range(1, 10), 0) | {3: 2, 8: 1}
    assert (records.rejected, records.delivered) == (3, records.queued - 3)
    kept = [json.loads(line) for line in (collector.directory / "rejected.jsonl").read_text().splitlines()]
    assert {(e["code"], int(e["record"]["trace_id"], 16)) for e in kept} == {
        ("possibly_rejected", 3),
        ("possibly_rejected", 8),
    }


def test_no_graph_is_blamed_when_the_counts_do_not_add_up(bench, backend, caplog):
    losses = replying(backend, lambda sent: {"rejected": int(sent[0]["kind"] != "trace-close")})
    records = deliver(bench(), span(1, trace=1), span(1, trace=2))
    assert (records.rejected, losses) == (1, {1: 0, 2: 0})
    assert "1 rejected records are in no records_lost" in caplog.text


def test_in_memory_too_and_with_no_thread_before_the_first_wake(backend):
    losses = replying(backend, lambda sent: {"rejected": count_bad(sent)})
    settings, outbox = load(DeliverySettings, {"endpoint": backend.url}, {}), MemoryOutbox()
    before = set(threading.enumerate())
    dispatcher = Dispatcher(outbox, Backend(settings), settings, ThrottledLog(), start=False)
    assert set(threading.enumerate()) <= before
    outbox.add([OutboxEntry(f"{1:032x}", b'{"name":"bad"}\n{}\n', 2, True, Closing(0, False))])
    dispatcher.wake()
    assert dispatcher.drain(20)
    dispatcher.stop()
    assert (losses, outbox.counters.rejected) == ({1: 1}, 1)
