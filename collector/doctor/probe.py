"""The small graph that `doctor` sends, and the assumptions of docs/format.md that each record rests on."""

import secrets
import time
from typing import NamedTuple

from msgspec import UNSET, UnsetType

from otel_bridge.records import paths
from otel_bridge.records.kinds import Handle, Record, Slot, Step, StepOpen, TraceClose, Value, trace_open
from otel_bridge.records.values import capture

NAME = "otel-bridge doctor"
_PATHS = '"Path": the root is 0000, and each child adds two bytes'
_STEPS = '"Kinds" and "step": a completion has the kind step, and the keys path and name'
_HANDLES = '"Handle": a slot is {state, content_id, encoding, size_bytes}'
_VALUES = '"value": content_id is 64 lower-case hex digits, and a value comes before its step'


class Trial(NamedTuple):
    record: Record
    description: str
    assumptions: tuple[str, ...]


def probe_graph() -> list[Trial]:
    # A new id each time, so that one probe never meets the records of another.
    graph_id, child = secrets.token_hex(16), paths.child(paths.ROOT, 0)
    tags = {"service.name": "otel-bridge-doctor", "otel_bridge.probe": "true"}
    contents = {
        "JSON": capture({"note": "a probe, safe to delete", "text": "caf\u00e9"}, 1024),
        "an error": capture({"type": "ProbeError", "message": "failed on purpose"}, 1024),
        "log entries": capture([{"type": "log", "body": "probe"}], 1024),
        "bytes": capture(b"\x00\xff", 1024),
        "text": capture("kept, and then cut", 4),
    }
    request, error, logs, raw, cut = (handle for handle, _ in contents.values())

    def attempt(number: int, error_class: str | UnsetType, slots: dict[Slot, Handle]) -> Step:
        position = graph_id, child, number, "probe", 100 + 1000 * number, 500
        return Step(*position, "error" if error_class else "ok", True, number > 0, slots, NAME, error_class)

    return [
        Trial(
            trace_open(graph_id, time.time_ns() // 1_000_000, tags),
            "trace-open",
            ('"Kinds": a trace_id is 32 hex digits', '"trace-open": tags is an object of strings'),
        ),
        Trial(
            StepOpen(graph_id, paths.ROOT, 0, NAME, 0, False),
            "step-open",
            ('"step-open": it has path, attempt, name, started_us and declared_retryable', _PATHS),
        ),
        *(
            Trial(
                Value(graph_id, handle.content_id, handle.encoding, text.decode()),
                f"value with {what}",
                (_VALUES,),
            )
            for what, (handle, text) in contents.items()
        ),
        Trial(
            attempt(0, "ProbeError", {"input": request, "error": error, "logs": logs}),
            "step that failed",
            (_STEPS, _PATHS, _HANDLES),
        ),
        Trial(
            attempt(1, UNSET, {"input": raw, "output": cut, "logs": logs}),
            "step that retries, with a truncated slot",
            (_STEPS, _PATHS, '"Handle": a cut slot has the state truncated, and its size before the cut'),
        ),
        Trial(
            Step(graph_id, paths.ROOT, 0, NAME, 0, 2000, "ok", False, False, {"logs": logs}),
            "step at the root",
            (_STEPS, '"step": both retry flags are written even when false', _PATHS, _HANDLES),
        ),
        Trial(
            TraceClose(graph_id, 0, False),
            "trace-close",
            ('"trace-close": it has records_lost and truncated, and comes once',),
        ),
    ]
