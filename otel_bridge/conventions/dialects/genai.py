"""The OpenTelemetry GenAI conventions: content in attributes, span events or log records.

The older one-event-a-message form is rewritten as the current list of messages with parts, so a
call has the same input and output whichever way it was recorded.
"""

from collections.abc import Sequence
from typing import Any

from otel_bridge.conventions.dialects.dialect import Dialect
from otel_bridge.records.canonical import parse_structure
from otel_bridge.spans import Attributes

INPUT, OUTPUT, INSTRUCTIONS = "gen_ai.input.messages", "gen_ai.output.messages", "gen_ai.system_instructions"
CHOICE = "gen_ai.choice"
_ARGUMENTS, _RESULT = "gen_ai.tool.call.arguments", "gen_ai.tool.call.result"
_ROLES = {f"gen_ai.{role}.message": role for role in ("system", "developer", "user", "assistant", "tool")}
_CONTENT_KEYS = (INPUT, OUTPUT, INSTRUCTIONS, _ARGUMENTS, _RESULT, "gen_ai.prompt", "gen_ai.completion")


def _instructions_first(values: Attributes) -> Any:
    if INSTRUCTIONS not in values:
        return next(iter(values.values()))
    messages = values.get(INPUT, [])
    if not isinstance(messages, list):
        return {"system_instructions": values[INSTRUCTIONS], "messages": messages}
    return [{"role": "system", "parts": _parts(values[INSTRUCTIONS])}, *messages]


DIALECT = Dialect(
    input=(_ARGUMENTS, f"{INSTRUCTIONS} + {INPUT}"),
    output=(OUTPUT, _RESULT),
    combine=_instructions_first,
    whole=(INPUT, OUTPUT, _ARGUMENTS, _RESULT),
)


def content_of(entries: Sequence[dict[str, Any]]) -> Attributes:
    """The attributes that a span would have if it held what its events and log records do."""
    found: Attributes = {}
    inputs, outputs = [], []
    for entry in entries:
        attributes = entry.get("attributes", {})
        name = str(entry.get("name") or attributes.get("event.name"))
        if name in _ROLES:
            inputs.append(_message(_ROLES[name], _fields(entry)))
        elif name == CHOICE:
            outputs.append(_choice(_fields(entry)))
        elif name.startswith("gen_ai."):
            fields = attributes | _fields(entry)
            found |= {key: fields[key] for key in _CONTENT_KEYS if key in fields}
    if not (inputs or outputs):
        return found
    return {key: messages for key, messages in ((INPUT, inputs), (OUTPUT, outputs)) if messages} | found


def _fields(entry: dict[str, Any]) -> Attributes:
    attributes: Attributes = entry.get("attributes", {})
    payload = entry.get("body", attributes.get("gen_ai.event.content"))
    if payload is None or payload == "":
        return attributes
    fields = parse_structure(payload)
    return fields if isinstance(fields, dict) else {"content": payload}


def _choice(fields: Attributes) -> Attributes:
    flattened = {key.removeprefix("message."): value for key, value in fields.items()}
    body = parse_structure(fields.get("message", flattened))
    body = body if isinstance(body, dict) else {"content": body}
    # One version of the conventions has the tool calls beside the message.
    message = _message("assistant", {"tool_calls": fields.get("tool_calls")} | body)
    return message | {key: fields[key] for key in ("finish_reason",) if key in fields}


def _message(role: str, fields: Attributes) -> Attributes:
    content = fields.get("content")
    if isinstance(inner := fields.get("message"), dict) and content is None:
        return _message(role, inner)
    if role == "tool":
        parts = [{"type": "tool_call_response", "id": fields.get("id"), "response": content}]
    else:
        parts = _parts(fields.get("parts") if content is None else content)
    calls = parse_structure(fields.get("tool_calls"))
    parts += map(_tool_call, calls if isinstance(calls, list) else ())
    return {"role": fields.get("role", role), "parts": parts}


def _parts(content: Any) -> list[Any]:
    if isinstance(content, list):
        return list(content)
    return [] if content is None else [{"type": "text", "content": content}]


def _tool_call(call: Any) -> Any:
    function = call.get("function") if isinstance(call, dict) else None
    if not isinstance(function, dict):
        return call
    arguments = parse_structure(function.get("arguments"))
    return {"type": "tool_call", "id": call.get("id"), "name": function.get("name"), "arguments": arguments}
