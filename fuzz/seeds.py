"""Where the fuzzer starts, and how it changes JSON without breaking its syntax."""

import json
import random
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from google.protobuf import json_format

import otel_bridge.conventions
from collector.otlp.requests import LOG_RECORDS, TRACES
from support import otlp
from support.secrets import LAYOUTS, SECRET, wrapped

_VALUES = {"text": "é", "int": 2**63 - 1, "real": 0.5, "bytes": b"\xff", "list": [True, None, {"k": "v"}]}
_ODD: list[Any] = [
    *(None, True, 0, -1, 2, 503, 2**31, 2**63, 2**64, 10**400, 1e21, 1e400, -0.0, float("nan")),
    *("", "0", "-1", "1e99", "NaN", "٣", "²", "\ud800", "\0", "AQ==", "00" * 8, "01" * 8, "01" * 16),
    *("pending_span", "log", "application/json", '{"a":[1e999,"\\ud800"]}', "[" * 2000, "[{}]", "http://[@"),
    *([], [[]], [None], {}, {"values": [{}]}, {"values": {}}, {"key": "k"}),
]
_KINDS = [f"{kind}Value" for kind in ("string", "bool", "int", "double", "bytes", "array", "kvlist")]
# The attribute keys that translation knows, so that its branches are reached too.
_KEYS = sorted(
    {
        key
        for file in Path(otel_bridge.conventions.__file__).parent.rglob("*.py")
        for key in re.findall(r'"([a-zA-Z][\w.-]{3,})"', file.read_text())
    }
)


def protobuf_seeds() -> list[bytes]:
    failure = otlp.event("exception", 1, {"exception.type": "Timeout", "exception.message": "late"})
    call = {"http.request.method": "GET", "url.full": "https://user:word@shop.test/?token=1"}
    link = {"trace_id": bytes(range(16)), "span_id": bytes(range(8)), "attributes": otlp.pairs({"k": 1})}
    spans = otlp.request(
        otlp.span(1, attributes=_VALUES, links=[link], trace_state="a=b"),
        otlp.span(2, 1, "GET", attributes=call, failed=True, events=[failure]),
        otlp.span(3, 1, "GET", attributes=call | {"http.request.resend_count": 1}),
        otlp.span(4, 9, attributes={"gen_ai.input.messages": '[{"role":"user"}]'}, flags=otlp.REMOTE_PARENT),
    )
    logs = otlp.request(
        otlp.log(1, _VALUES, attributes={"k": "v"}, event_name="gen_ai.choice"), otlp.log(0, "")
    )
    return [spans, logs]


def text_seeds() -> list[bytes]:
    """Each layout of a secret, as a first line and as what is repeated after it."""
    texts = (
        wrapped(layout.replace("§", SECRET), stack)
        for layout in LAYOUTS
        for stack in ((), ("percent",), ("JSON",))
    )
    return [form.encode() for text in texts for form in (text.replace(SECRET, "\n"), f"\n{text}")]


def json_seeds() -> list[bytes]:
    spans, logs = (
        json_format.MessageToDict(signal.request.FromString(body))
        for signal, body in zip((TRACES, LOG_RECORDS), protobuf_seeds(), strict=True)
    )
    return [json.dumps(document).encode() for document in (spans, logs, spans | logs)]


def mutated_json(body: bytes, chance: random.Random) -> bytes:
    """Raises ValueError or RecursionError if `body` is no JSON object or array with something in it."""
    document = json.loads(body)
    if not (places := list(_places(document))):
        raise ValueError("nothing to change")
    holder, key = chance.choice(places)
    donor, donor_key = chance.choice(places)
    value = chance.choice(
        [chance.choice(_ODD), chance.choice(_KEYS), json.loads(json.dumps(donor[donor_key]))]
    )
    attribute_lists = [h[k] for h, k in places if k == "attributes" and isinstance(h[k], list)]
    move = chance.randrange(6)
    if move < 2 and attribute_lists:
        name = chance.choice(_KEYS) + chance.choice(("", "", "", ".0.role", ".0", ".99999999999.x"))
        chance.choice(attribute_lists).append({"key": name, "value": {chance.choice(_KINDS): value}})
    elif move == 2:
        del holder[key]
    elif move == 3 and isinstance(holder, list):
        holder.append(holder[key])
    elif move == 4:
        # Around our own limit, and around Python's, which `json.dumps` could not write.
        depth = chance.choice((1, 29, 30, 31, chance.randrange(950, 1000)))
        nested, holder[key] = "[" * depth + json.dumps(holder[key]) + "]" * depth, "<here>"
        return json.dumps(document).replace('"<here>"', nested, 1).encode()
    else:
        holder[key] = value
    return json.dumps(document).encode()


def _places(document: Any) -> Iterator[tuple[Any, Any]]:
    holders = [document]
    for holder in holders:
        if isinstance(holder, dict | list):
            for key in list(holder) if isinstance(holder, dict) else range(len(holder)):
                holders.append(holder[key])
                yield holder, key
