"""Bodies that once broke a decoder, held to the fuzz targets' own checks."""

import gzip
import random

import pytest

from collector.otlp import json_reading
from collector.otlp.requests import TRACES
from fuzz import seeds, targets
from support.otlp import TRACE_ID, request, span


def with_members(members):
    one = f'{{"traceId": "{TRACE_ID}", "spanId": "{1:016x}", {members}}}'
    return f'{{"resourceSpans": [{{"scopeSpans": [{{"spans": [{one}]}}]}}]}}'.encode()


def test_the_targets_hold_for_their_seeds_and_some_mutations():
    chance = random.Random(1)
    for body in seeds.protobuf_seeds():
        for _ in range(200):
            at = chance.randrange(len(body))
            for target in (targets.protobuf, targets.repair):
                target(body[:at] + chance.randbytes(1) + body[at + 1 :])
    for body in seeds.json_seeds():
        for _ in range(100):
            targets.json_text(seeds.mutated_json(body, chance))


@pytest.mark.parametrize("members", ['"name": %s', '"kind": %s', '"attributes": [{"key": %s}]'])
def test_nesting_that_only_just_parses_raises_nothing_else(members):
    for depth in range(850, 1000):
        targets.json_text(with_members(members % ("[" * depth + "]" * depth)))


def test_an_integer_of_thousands_of_digits_is_kept_as_text():
    body = with_members(f'"attributes": [{{"key": "k", "value": {{"intValue": {"9" * 5000}}}}}]')
    written = TRACES.request.FromString(json_reading.to_protobuf(TRACES, json_reading.parse_body(body)))
    assert written.resource_spans[0].scope_spans[0].spans[0].attributes[0].value.string_value == "9" * 5000


def test_gzip_of_many_members_is_read_and_damaged_gzip_is_refused(bench):
    collector, body, headers = bench().serve(), request(span(1)), {"Content-Encoding": "gzip"}
    whole = gzip.compress(body[:9]) + gzip.compress(b"") * 100_000 + gzip.compress(body[9:]) + bytes(1000)
    assert collector.post(whole, headers=headers).status_code == 200
    assert collector.counters.spans.received == 1
    packed = gzip.compress(body)
    for damaged in (packed[:1], packed[:12], packed[:-1], packed[:10] + b"\xff" * 50, packed[:-8] + bytes(8)):
        assert collector.post(damaged, headers=headers).status_code == 400
