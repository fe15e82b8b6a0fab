"""Seeded spans with varied values: as plain data for the SDK, and as OTLP requests."""

import json
import random
from collections.abc import Iterator
from itertools import islice
from pydoc_data.topics import topics
from typing import Any, NamedTuple

from support.otlp import EPOCH_NS, pairs, request, span

REQUEST_SPANS = 512
RESOURCE = {
    "service.name": "checkout",
    "service.version": "4.12.0",
    "deployment.environment.name": "production",
    "host.name": "checkout-7d9c5b6f4-x2l8q",
    "telemetry.sdk.language": "python",
    "telemetry.sdk.name": "opentelemetry",
}
_THINGS = ("orders", "carts", "users", "items", "invoices", "stock", "prices", "reviews")
# Python's own manual: real English with code in it, and with words such as "token", "key" and "pass".
_PROSE = "\n".join(topics.values())
INTERNAL, SERVER, CLIENT = 1, 2, 3


class Shape(NamedTuple):
    workload: str = "web"
    trace_spans: int = 20
    # A span's parent is the trace's span number (n - 1) // siblings.
    siblings: int = 4
    # The share of spans that fail.
    failures: float = 0.05


class Call(NamedTuple):
    trace: int
    number: int
    parent: int | None
    name: str
    kind: int
    start_ms: float
    end_ms: float
    attributes: dict[str, Any]
    events: list[tuple[str, dict[str, Any]]]
    failed: bool


def calls(shape: Shape, seed: int = 1) -> Iterator[list[Call]]:
    """Endless traces, each with its root first."""
    draw = random.Random(seed)
    while True:
        trace, start = draw.getrandbits(128) | 1, draw.uniform(0, 1e6)
        made = [_call(draw, shape, trace, number, start) for number in range(shape.trace_spans)]
        if shape.workload == "incident":
            made[len(made) // 2 :] = map(_failed_try, made[len(made) // 2 :])
        yield made


def _failed_try(call: Call) -> Call:
    """The same request as its siblings', to a service that is down."""
    name, kind, attributes = _http(random.Random(f"{call.trace} {call.parent}"))
    attributes["http.response.status_code"] = 503
    return call._replace(name=name, kind=kind, attributes=attributes, end_ms=call.start_ms + 1, failed=True)


def _call(draw: random.Random, shape: Shape, trace: int, number: int, start: float) -> Call:
    name, kind, attributes = (_server if number == 0 else draw.choice((_http, _query, _custom)))(draw)
    failed, events = draw.random() < shape.failures, []
    if draw.random() < 0.1:
        events.append(
            ("cache miss", {"cache.key": f"{draw.getrandbits(48):x}", "cache.size": draw.randrange(9999)})
        )
    if failed:
        frames = (
            f'  File "/app/{draw.choice(_THINGS)}.py", line {draw.randrange(900)}, in handle'
            for _ in range(8)
        )
        raised = {"type": "TimeoutError", "message": f"no answer in {draw.randrange(5000)} ms"}
        raised["stacktrace"] = "Traceback (most recent call last):\n" + "\n".join(frames)
        events.append(("exception", {f"exception.{key}": value for key, value in raised.items()}))
    if shape.workload == "llm":
        attributes["gen_ai.input.messages"] = _messages(draw, ("system", "user", "assistant", "user"), 4096)
        attributes["gen_ai.output.messages"] = _messages(draw, ("assistant",), 1024)
    if shape.workload == "varied keys":
        attributes[f"item.{draw.getrandbits(64):x}.price"] = attributes.popitem()[1]
    begin = start + number * 3 + draw.random()
    parent = (number - 1) // shape.siblings if number else None
    return Call(
        trace, number, parent, name, kind, begin, begin + draw.expovariate(0.2), attributes, events, failed
    )


def _messages(draw: random.Random, roles: tuple[str, ...], size: int) -> str:
    def message(role: str) -> dict[str, Any]:
        length = size // len(roles) - 70
        start = draw.randrange(len(_PROSE) - length)
        return {"role": role, "parts": [{"type": "text", "content": _PROSE[start : start + length]}]}

    return json.dumps([message(role) for role in roles], ensure_ascii=False)


def _server(draw: random.Random) -> tuple[str, int, dict[str, Any]]:
    thing = draw.choice(_THINGS)
    return f"GET /{thing}/{{id}}", SERVER, {
        "http.request.method": "GET",
        "http.route": f"/{thing}/{{id}}",
        "url.path": f"/{thing}/{draw.randrange(10**7)}",
        "url.scheme": "https",
        "http.response.status_code": draw.choice((200, 200, 200, 304, 404)),
        "client.address": f"10.{draw.randrange(256)}.{draw.randrange(256)}.{draw.randrange(256)}",
        "user_agent.original": f"Mozilla/5.0 (X11; Linux x86_64) Firefox/{draw.randrange(120, 140)}.0",
        "server.address": "shop.example.com",
        "network.protocol.version": "1.1",
        "user.id": f"u{draw.randrange(10**6)}",
    }  # fmt: skip


def _http(draw: random.Random) -> tuple[str, int, dict[str, Any]]:
    thing, method = draw.choice(_THINGS), draw.choice(("GET", "GET", "POST"))
    return method, CLIENT, {
        "http.request.method": method,
        "url.full": f"http://{thing}.internal:8080/v2/{thing}/{draw.randrange(10**7)}?page={draw.randrange(9)}",
        "server.address": f"{thing}.internal",
        "server.port": 8080,
        "http.response.status_code": draw.choice((200, 200, 201, 204)),
        "http.response.body.size": draw.randrange(50_000),
        "network.peer.address": f"10.2.{draw.randrange(16)}.{draw.randrange(256)}",
        "network.peer.port": 8080,
        "network.protocol.version": "1.1",
        "thread.id": draw.randrange(64),
    }  # fmt: skip


def _query(draw: random.Random) -> tuple[str, int, dict[str, Any]]:
    thing = draw.choice(_THINGS)
    return f"SELECT {thing}", CLIENT, {
        "db.system.name": "postgresql",
        "db.namespace": "shop",
        "db.collection.name": thing,
        "db.operation.name": "SELECT",
        "db.query.text": f"SELECT id, state, updated_at FROM {thing} WHERE owner = $1 "
        f"LIMIT {draw.randrange(200)}",
        "db.response.returned_rows": draw.randrange(200),
        "server.address": f"db-{draw.randrange(4)}.internal",
        "server.port": 5432,
        "network.peer.address": f"10.3.0.{draw.randrange(256)}",
        "thread.id": draw.randrange(64),
    }  # fmt: skip


def _custom(draw: random.Random) -> tuple[str, int, dict[str, Any]]:
    name = f"{draw.choice(('price', 'validate', 'render'))} {draw.choice(_THINGS)}"
    return name, INTERNAL, {
        "code.function.name": name.replace(" ", "_"),
        "code.line.number": draw.randrange(900),
        "order.id": f"{draw.getrandbits(64):016x}",
        "order.total": round(draw.uniform(1, 900), 2),
        "order.items": draw.randrange(1, 30),
        "order.currency": draw.choice(("EUR", "USD", "JPY")),
        "customer.tier": draw.choice(("free", "plus", "business")),
        "cache.hit": draw.random() < 0.7,
        "feature.flags": draw.sample(("new-cart", "fast-tax", "dark", "beta"), 2),
        "thread.id": draw.randrange(64),
    }  # fmt: skip


def requests(shape: Shape, spans: int, request_spans: int = REQUEST_SPANS, seed: int = 1) -> list[bytes]:
    """Children come before their parents, and traces run over from one request to the next."""
    draw = random.Random(seed)

    def stream() -> Iterator[Any]:
        for trace in calls(shape, seed):
            ids = [draw.getrandbits(64) | 1 for _ in trace]
            yield from (_encoded(call, ids) for call in reversed(trace))

    remaining = islice(stream(), spans)
    return [
        request(*batch, resource=RESOURCE)
        for batch in iter(lambda: list(islice(remaining, request_spans)), [])
    ]


def _encoded(call: Call, ids: list[int]) -> Any:
    when = EPOCH_NS + int(call.end_ms * 1e6)
    events = [
        {"name": name, "time_unix_nano": when, "attributes": pairs(fields)} for name, fields in call.events
    ]
    parent = 0 if call.parent is None else ids[call.parent]
    given = ids[call.number], parent, call.name, call.start_ms, call.end_ms, call.attributes
    return span(*given, failed=call.failed, trace=call.trace, kind=call.kind, events=events, flags=0x100)
