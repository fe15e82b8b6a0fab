"""POST /v1/records: validation, merging and the request's limits."""

import gzip
import itertools
import json
import random

import pytest

from collector.local import ingest
from collector.local.schema import MIGRATIONS
from collector.local.validation import validate
from collector.storage.database import Database
from support.local_server import (
    FIRST,
    GRANDCHILD,
    ROOT,
    SECOND,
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

HELLO = value(b"hello")


def without(record, key):
    return {name: item for name, item in record.items() if name != key}


INVALID = [
    (7, "object"),
    (step(kind="span"), "kind"),
    (without(step(), "kind"), "kind"),
    (step(trace="AB" * 16), "trace_id"),
    (step(trace="ab" * 16 + "\n"), "trace_id"),
    (opening(started_at="2025-01-02T03:04:05Z"), "started_at"),
    (opening(started_at="2025-02-30T03:04:05.000Z"), "started_at"),
    (opening(format_version=True), "format_version"),
    (without(opening(), "format_version"), "format_version"),
    (opening(tags={"a": 1}), "tags"),
    (opening(tags={"a": "x" * 257}), "tags"),
    (step(format_version=2), "format_version"),
    (step(attempt_grouping="single"), "attempt_grouping"),
    (step("000000"), "path"),
    (step("0000" * 1025), "path"),
    (step(attempt=-1), "attempt"),
    (step(attempt=True), "attempt"),
    (step(started_us=1.5), "started_us"),
    (step(duration_us=2**63), "duration_us"),
    (step(name=""), "name"),
    (step(parent_name="above the root"), "parent_name"),
    (without(step(FIRST), "parent_name"), "parent_name"),
    (step(status="in_flight"), "status"),
    (step(status="error"), "error_class"),
    (step(error_class="Timeout"), "error_class"),
    (step(continues_retry=0), "continues_retry"),
    (step(slots={"extra": handle(HELLO)}), "slots"),
    (step(slots={"input": handle(HELLO, state="missing")}), "state"),
    (step(slots={"input": without(handle(HELLO), "content_id")}), "content_id"),
    (step_open(duration_us=0), "duration_us"),
    (step_open(status=None), "status"),
    (step_open(error_class=""), "error_class"),
    (step_open(continues_retry=False), "continues_retry"),
    (step_open(slots={}), "slots"),
    (HELLO | {"value": "other"}, "content_id"),
    (HELLO | {"value": {}}, "value"),
    (HELLO | {"encoding": "base64", "value": "aGVsbG8"}, "not valid base64"),
    (value(b"aGk=") | {"encoding": "base64"}, "content_id"),
    (closing(records_lost=-1), "records_lost"),
    (without(closing(), "truncated"), "truncated"),
]


def test_each_invalid_record_is_rejected_by_itself_with_its_cause(served):
    reply = served.offer(step(SECOND), *(record for record, _ in INVALID), closing())
    assert [rejection["index"] for rejection in reply["rejected"]] == list(range(1, len(INVALID) + 1))
    for rejection, (record, cause) in zip(reply["rejected"], INVALID, strict=True):
        assert rejection["code"] == "invalid_record", record
        assert cause in rejection["message"], record
    assert reply["accepted"] == 2
    assert served.graph()["attempt_count"] == 1


@pytest.mark.parametrize(
    ("odd", "cause"),
    [
        (rb'"\ud800 and more"', "hex escape"),
        (rb'"\udc00x"', "surrogate"),
        (b"NaN", "invalid character"),
        (b"[" * 1_000_000 + b"]" * 1_000_000, "nests too deeply"),
    ],
    ids=["high surrogate", "low surrogate", "NaN", "deep"],
)
def test_json_that_does_not_parse_refuses_the_request_and_names_the_cause(served, odd, cause):
    response = served.post(json.dumps([step(), step(FIRST, name="ODD")]).encode().replace(b'"ODD"', odd))
    error = response.json()["error"]
    assert (response.status_code, error["code"], served.listed()) == (400, "invalid_body", [])
    assert cause in error["message"]


def slot_value(served, slot):
    graph = served.graph()
    return served.get(
        f"/v1/traces/{graph['trace_id']}/steps/{graph['steps'][0]['path']}/attempts/0/slots/{slot}"
    )


def test_json_that_was_cut_anywhere_is_taken(served):
    cut = value(b'{"text": "and th', "json")
    served.send(cut, step(slots={"input": handle(cut, state="truncated")}))
    assert slot_value(served, "input")["value"] == '{"text": "and th'


@pytest.mark.parametrize("together", [True, False])
def test_one_content_id_may_come_under_several_encodings(served, together):
    forms = {"input": value(b"[1]", "base64"), "output": value(b"[1]", "json"), "logs": value(b"[1]")}
    records = [*forms.values(), step(slots={slot: handle(form) for slot, form in forms.items()})]
    for batch in [records] if together else [[record] for record in records]:
        served.send(*batch)
    for slot, form in forms.items():
        read = slot_value(served, slot)
        assert (read["encoding"], read["value"]) == (form["encoding"], form["value"])


def test_millions_of_commas_in_one_value_are_not_taken_for_records(served):
    served.send(step(), value(b"0," * 2_100_000))


@pytest.mark.parametrize(
    "odd", [b'"\xff"', b"9" * 5000, b"1e999"], ids=["bad UTF-8", "long integer", "huge float"]
)
@pytest.mark.parametrize("key", ["name", "started_us", "status", "attempt_grouping"])
def test_one_odd_record_never_fails_the_batch(served, key, odd):
    tricky = 'a "],{[" \\'
    body = json.dumps([step(name=tricky), step(FIRST, **{key: "ODD"}), closing()]).encode()
    reply = served.post(body.replace(b'"ODD"', odd)).json()
    assert (reply["accepted"], [rejection["index"] for rejection in reply["rejected"]]) == (2, [1])
    assert served.graph()["name"] == tricky


def test_versions_1_and_2_are_accepted_and_no_other(served):
    assert served.get("/v1/capabilities")["limits"]["record_format_versions"] == [1, 2]
    served.send(opening(format_version=1), step(), step_open(FIRST), closing())
    assert (served.graph()["format_version"], served.graph()["step_count"]) == (1, 2)
    reply = served.offer(opening(trace_id(1), format_version=3))
    assert reply["rejected"][0]["code"] == "unsupported_format_version"


@pytest.mark.parametrize("together", [True, False])
def test_the_completion_wins_in_either_order_and_declarations_merge(served, together):
    for number, order in enumerate([1, -1]):
        trace = trace_id(number)
        records = [
            step_open(FIRST, trace, name="early", parent_name="guess", started_us=1, declared_retryable=True),
            failed(FIRST, trace, name="final"),
        ][::order]
        for batch in [records] if together else [records[:1], records[1:]]:
            served.send(*batch)
        graph = served.graph(trace)
        assert (graph["in_flight"], graph["error_count"], graph["duration_us"]) == (False, 1, 5)
        assert graph["steps"][0]["attempt_grouping"] == "declared"
        assert graph["steps"][0]["attempts"] == [
            {
                "attempt": 0,
                "name": "final",
                "parent_name": "work",
                "started_us": 10,
                "duration_us": 5,
                "status": "error",
                "error_class": "Timeout",
                "declared_retryable": True,
                "continues_retry": False,
                "slots": {},
            }
        ]


def test_order_batching_and_duplicates_do_not_change_the_graph(served):
    records = [
        opening(tags={"service.name": "shop"}),
        HELLO,
        failed(name="first try"),
        step_open(attempt=1, name="second try"),
        step_open(FIRST, declared_retryable=True),
        failed(FIRST, slots={"input": handle(HELLO)}),
        step(FIRST, attempt=1, continues_retry=True, started_us=90),
        step_open(GRANDCHILD),
        step(SECOND, started_us=2),
        closing(records_lost=2),
        closing(records_lost=1, truncated=True),
    ]
    served.send(*records)
    unique = {"trace_id": None, "revision": None}
    expected = served.graph() | unique
    assert (expected["name"], expected["records_lost"], expected["truncated"]) == ("second try", 2, True)
    for seed in range(25):
        chance = random.Random(seed)
        pending = [record | {"trace_id": trace_id(seed)} for record in records + chance.sample(records, 4)]
        chance.shuffle(pending)
        while pending:
            size = chance.randint(1, 5)
            served.send(*pending[:size])
            del pending[:size]
        assert served.graph(trace_id(seed)) | unique == expected


def test_resending_changes_nothing(served):
    records = [opening(tags={"b": "1", "a": "2"}), HELLO, step_open(), step(), closing()]
    served.send(*records)
    before = served.graph()
    served.send(*records, opening(tags={"a": "2", "b": "1"}))
    assert served.graph() == before


def test_a_contradiction_is_rejected_and_replaces_nothing(served):
    served.send(opening(), step())
    before = served.graph()
    reply = served.offer(failed(declared_retryable=True), 7, opening(tags={"new": "tag"}))
    codes = [rejection["code"] for rejection in reply["rejected"]]
    assert (reply["accepted"], codes) == (0, ["conflicting_record", "invalid_record", "conflicting_record"])
    assert served.graph() == before


@pytest.mark.parametrize("body", [b"", b"{}", b'"[]"', b"[{", b"[{}]]", b"[{},]", b"[] []", b'["]', b"[[]"])
def test_a_body_that_is_not_an_array_is_refused(served, body):
    response = served.post(body)
    assert (response.status_code, response.json()["error"]["code"]) == (400, "invalid_body")


def test_gzip(served):
    packed = gzip.compress(json.dumps([step()]).encode())
    assert served.post(packed[:-6], **{"Content-Encoding": "gzip"}).status_code == 400
    assert served.post(packed, **{"Content-Encoding": "br"}).status_code == 415
    assert served.post(packed, **{"Content-Encoding": "gzip"}).json() == {"accepted": 1, "rejected": []}


def test_a_request_over_a_stated_limit_gets_413(served):
    limits = served.get("/v1/capabilities")["limits"]
    at_limit = b"[]".ljust(limits["max_request_bytes"])
    assert served.post(at_limit).json() == {"accepted": 0, "rejected": []}
    for response in [
        served.post(at_limit + b" "),
        served.post(iter([at_limit, b" "])),
        served.post(gzip.compress(at_limit + b" ", 1), **{"Content-Encoding": "gzip"}),
        served.post(json.dumps([0] * (limits["max_request_records"] + 1))),
        served.post(b"[" + b"{}," * 10_000_000 + b"{}]"),
    ]:
        assert (response.status_code, response.json()["error"]["code"]) == (413, "request_too_large")
    served.send(step())


def test_a_full_disk_is_a_retryable_refusal_that_keeps_nothing_of_the_request(served):
    database = served.server._store._database
    database.connection.execute(f"PRAGMA max_page_count = {database.pragma('page_count')}")
    records = [step(), value(b"x" * 500_000)]
    response = served.post(json.dumps(records))
    assert (response.status_code, response.headers["Retry-After"]) == (503, "5")
    assert served.listed() == []
    database.connection.execute("PRAGMA max_page_count = 100000")
    served.send(*records)


def test_the_work_of_a_write_does_not_grow_with_its_graph(tmp_path):
    database = Database(tmp_path / "records.db", MIGRATIONS, durable=False)

    def instructions(numbers):
        records = [step(f"{ROOT}{number:04x}") for number in numbers]
        records += [step(attempt=number) for number in numbers]
        records += [value(b"%d" % number) for number in numbers]
        ticks = itertools.count()
        database.connection.set_progress_handler(lambda: next(ticks) < 0, 100)
        with database.transaction() as sql:
            ingest.write(sql, validate([json.dumps(record).encode() for record in records])[0], 0)
        return next(ticks)

    instructions(range(10))
    early = instructions(range(10, 110))
    instructions(range(110, 9000))
    assert instructions(range(9000, 9100)) < 1.5 * early
    database.close()
