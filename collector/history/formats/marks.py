"""The marks by which a store says that its reply is not whole."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from collector.otlp.requests import ParsedRequest

# Jaeger's other warnings, such as those of clock skew, are about spans that are there.
_TRUNCATION = re.compile(r"trace has more than \d+ spans(?:, showing first \d+ spans only)?")
_WARNINGS_ATTRIBUTE = b"@jaeger@warnings"


class Incomplete(NamedTuple):
    """What was read is sound, but the store has more."""

    reason: str
    # Empty where the mark is on a whole reply.
    trace_id: bytes = b""

    def __str__(self) -> str:
        return f"trace {self.trace_id.hex()}: {self.reason}" if self.trace_id else self.reason


def of_reply(reply: dict[str, Any]) -> Iterator[Incomplete]:
    """The marks on the object that a store wraps its traces in."""
    if "trace" in reply and reply.get("status") in ("PARTIAL", 1):
        yield Incomplete(f"Tempo marked the trace PARTIAL: {reply.get('message') or 'it gave no reason'}")
    if (
        reply.keys() >= {"data", "errors"}
        and reply["errors"]
        and (type(reply["data"]) is list or "total" in reply)
    ):
        yield Incomplete(f"Jaeger answered with errors: {json.dumps(reply['errors'], ensure_ascii=False)}")


def of_warnings(warnings: Iterable[Any], trace_id: bytes) -> Iterator[Incomplete]:
    for warning in warnings:
        if match := _TRUNCATION.search(str(warning)):
            yield Incomplete(f"Jaeger truncated it: {match[0]}", trace_id)


def of_request(request: ParsedRequest) -> Iterator[Incomplete]:
    """In OTLP, Jaeger's warnings are a span attribute. It is found without decoding the spans."""
    for trace_id, groups in request.by_trace.items():
        for group in groups:
            for item in group.items:
                if _WARNINGS_ATTRIBUTE in item:
                    yield from of_warnings([item.partition(_WARNINGS_ATTRIBUTE)[2]], trace_id)
