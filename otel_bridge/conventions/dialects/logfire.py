"""Logfire and pydantic-ai, and the spans that Logfire sends which are not calls."""

from functools import partial
from typing import Any

from msgspec.structs import replace

from otel_bridge.conventions.dialects.dialect import Dialect
from otel_bridge.conventions.dialects.genai import CHOICE
from otel_bridge.counters import Counters, Reason
from otel_bridge.records.canonical import parse_structure
from otel_bridge.spans import CONSUMER, ENDED, RUNNING, SERVER, Attributes, LogRecord, Span

_SPAN_TYPE = "logfire.span_type"
_MARKS = ("logfire.", "pydantic_ai.")


def _events(values: Attributes, *, choices: bool) -> Any:
    """`events` holds the whole exchange: the model's choices are the output, the rest the input."""
    events = values["events"]
    if not isinstance(events, list):
        return None if choices else events
    chosen = [e for e in events if (isinstance(e, dict) and e.get("event.name") == CHOICE) == choices]
    return chosen or None


DIALECTS = (
    Dialect(input=("events",), marks=_MARKS, takes_half=True, combine=partial(_events, choices=False)),
    Dialect(
        input=("prompt", "pydantic_ai.all_messages", "tool_arguments"),
        output=("final_result", "response_data", "tool_response", "return", "all_messages_events"),
        marks=_MARKS,
    ),
    Dialect(output=("events",), marks=_MARKS, takes_half=True, combine=partial(_events, choices=True)),
)
# Beside any other input, this holds little but the model's name.
REQUEST_DATA = Dialect(input=("request_data",), marks=_MARKS)
# Keys that hold a call's input, followed by as much of its output as there was.
TRANSCRIPTS = ("events", "pydantic_ai.all_messages")


def question_in(transcript: Any) -> Any:
    """A transcript without the model's choices, and without what followed the last prompt."""
    messages = parse_structure(transcript)
    if not isinstance(messages, list) or not all(isinstance(message, dict) for message in messages):
        return transcript
    prompts = [position for position, message in enumerate(messages) if _is_prompt(message)]
    asked = messages[: prompts[-1] + 1] if prompts else messages
    return [message for message in asked if message.get("event.name") != CHOICE]


def _is_prompt(message: Attributes) -> bool:
    """Tool results have the user's role too."""
    parts = message.get("parts")
    return (
        message.get("role") == "user"
        and isinstance(parts, list)
        and any(not isinstance(part, dict) or part.get("type") != "tool_call_response" for part in parts)
    )


def sort_out(received: list[Span]) -> tuple[list[Span], list[LogRecord], list[Span | LogRecord]]:
    """The spans and log records that these mean; and again, those of both that were sent as another span."""
    spans: list[Span] = []
    stand_ins = []
    for span in received:
        meaning = _meaning_of(span) if _SPAN_TYPE in span.attributes and span.state == ENDED else span
        if meaning is not span:
            stand_ins.append(meaning)
        if type(meaning) is Span:
            spans.append(meaning)
    return spans, [each for each in stand_ins if isinstance(each, LogRecord)], stand_ins


def count_stand_in(meaning: Span | LogRecord, counters: Counters) -> None:
    is_log = isinstance(meaning, LogRecord)
    counters.spans.leave_out(Reason.LOG_SPAN if is_log else Reason.START_NOTICE)
    counters.logs.received += is_log


def _meaning_of(span: Span) -> Span | LogRecord:
    """A pending span is its parent's start, and a log span is a log record of its parent."""
    span_type = span.attributes[_SPAN_TYPE]
    if span_type == "pending_span" and span.parent_id:
        parent_id = str(span.attributes.get("logfire.pending_parent_id") or "").lower()
        parent_id = parent_id.zfill(16) if parent_id.strip("0") else ""
        own_keys = (_SPAN_TYPE, "logfire.pending_parent_id")
        attributes = {key: value for key, value in span.attributes.items() if key not in own_keys}
        return replace(
            span,
            span_id=span.parent_id,
            parent_id=parent_id,
            # Its flags describe the real span, so only its kind says where that span's parent is.
            parent_is_remote=bool(parent_id) and span.kind in (SERVER, CONSUMER),
            attributes=attributes,
            state=RUNNING,
        )
    if span_type != "log":
        return span
    attributes = {"logfire.span_id": span.span_id} | span.attributes
    for event in span.events:
        attributes = event.attributes | attributes
    level = attributes.get("logfire.level_num")
    return LogRecord(
        span.trace_id,
        span.parent_id,
        span.start_ns,
        attributes.get("logfire.msg", span.name),
        attributes,
        span.origin,
        severity_number=level if type(level) is int else 0,
        arrived=span.arrived,
        weight=span.weight,
        index=span.index,
    )
