"""Reads the model and the token counts that a span reports, in any dialect."""

import re
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

from otel_bridge.conventions.dialects import ANY_INPUT, ANY_OUTPUT
from otel_bridge.conventions.tokens import Usage, flattened, is_count, usage_of
from otel_bridge.records.canonical import dump, parse, parse_structure, well_formed
from otel_bridge.spans import Attributes, LogRecord, Span

# The model that answered comes before the one that was asked for.
_MODEL_KEYS = (
    *("gen_ai.response.model", "ai.response.model", "llm.response.model", "llm.model_name"),
    *("embedding.model_name", "langfuse.observation.model.name", "mlflow.llm.model"),
    *("gen_ai.request.model", "ai.model.id", "llm.request.model", "llm.model"),
)
_RESPONSE_ID_KEYS = ("gen_ai.response.id", "ai.response.id")
# JSON that is a usage object, or a model's response with one inside.
_JSON_KEYS = (
    *("langfuse.observation.usage_details", "mlflow.chat.tokenUsage", "llm.token.counts", "lk.llm_metrics"),
    *(
        "gcp.vertex.agent.llm_response",
        "response_data",
        "langfuse.observation.cost_details",
        "mlflow.llm.cost",
    ),
)
# Keys that say what a span does. Each has the key that holds the response, if the span is a model call.
_RESPONSE_KEYS_BY_KIND_KEY = {
    "gen_ai.operation.name": "",
    "openinference.span.kind": "output.value",
    "langfuse.observation.type": "langfuse.observation.output",
    "mlflow.spanType": "mlflow.spanOutputs",
    "genkit:metadata:subtype": "genkit:output",
    "traceloop.span.kind": "",
    "ai.operationId": "",
    "spring.ai.kind": "",
}
_MODEL_KINDS = frozenset({"llm", "generation", "chat_model", "model", "embedding"})
_TOOL_KINDS = frozenset({"execute_tool", "tool", "tool_call", "ai.toolcall"})
_AGENT_KINDS = frozenset({"invoke_agent", "create_agent", "invoke_workflow", "agent", "chain", "workflow"})
_KEYS = frozenset({*_MODEL_KEYS, *_JSON_KEYS, *_RESPONSE_KEYS_BY_KIND_KEY})

_OF_MODELS = ("gen_ai.", "ai.", "llm.", "langfuse.", "mlflow.")
_USAGE_MEMBERS = ("usage", "usage_metadata", "usageMetadata", "token_usage")
_MODEL_MEMBERS = ("model", "model_version", "modelVersion")
_MAX_MODEL_CHARACTERS = 256


class CallReport(NamedTuple):
    """What a span says of a model call, which may be its own or a descendant's."""

    model: str
    # The attribute that named the model, for redaction.
    model_key: str
    usage: Usage | None
    response_id: str
    is_tool: bool


def may_report(keys: Collection[str]) -> bool:
    return not _KEYS.isdisjoint(keys) or any(is_count(key) or ANY_OUTPUT.fullmatch(key) for key in keys)


def report_of(span: Span, logs: Sequence[LogRecord], has_own_keys: bool) -> CallReport | None:
    """`has_own_keys` is what `may_report` says of the span's attributes."""
    attributes = span.attributes
    for fields in _fields_of(span, logs):
        if may_report(fields):
            attributes = fields | attributes
    if attributes is span.attributes and not has_own_keys:
        return None
    kinds = {
        key: str(attributes[key]).strip('"').lower()
        for key in _RESPONSE_KEYS_BY_KIND_KEY
        if key in attributes
    }
    counts = {key: attributes[key] for key in filter(is_count, attributes)}
    usage = usage_of(counts)
    model_key = next((key for key in _MODEL_KEYS if _text(attributes.get(key))), "")
    model = _text(attributes.get(model_key)) if model_key else ""
    if not (usage and model):
        responses = [_RESPONSE_KEYS_BY_KIND_KEY[key] for key, kind in kinds.items() if kind in _MODEL_KINDS]
        for key in (*_JSON_KEYS, *responses, "request_data"):
            if key in attributes and isinstance(document := parse_structure(attributes[key]), dict):
                inside = _first(document, _USAGE_MEMBERS) or (document if key in _JSON_KEYS else None)
                counts = dict(flattened(inside, "cost" if "cost" in key else "usage")) | counts
                if not model:
                    model, model_key = _text(_first(document, _MODEL_MEMBERS)), key
        usage = usage or usage_of(counts)
    if not (usage or kinds) and (replies := _new_replies(attributes)):
        model, model_key = model or _text(_first(replies[-1], _MODEL_MEMBERS)), model_key or "model"
        usages = [usage_of(dict(flattened(_first(reply, _USAGE_MEMBERS), "usage"))) for reply in replies]
        usage = Usage(*map(sum, zip(*filter(None, usages), strict=True))) if any(usages) else None
    # Tokens may also be a parser's or a rate limiter's, and usage a disk's.
    if usage and not (
        model or kinds or all(usage[:2]) or any(key.startswith(_OF_MODELS) for key in attributes)
    ):
        usage = None
    if not model and kinds.get("genkit:metadata:subtype") == "model":
        model, model_key = _text(attributes.get("genkit:name")), "genkit:name"
    is_tool = not _TOOL_KINDS.isdisjoint(kinds.values())
    if not usage and (is_tool or not _AGENT_KINDS.isdisjoint(kinds.values())):
        model = ""
    if not (model or usage or is_tool):
        return None
    return CallReport(model, model_key, usage, _text(_first(attributes, _RESPONSE_ID_KEYS)), is_tool)


def _fields_of(span: Span, logs: Sequence[LogRecord]) -> Iterator[Attributes]:
    """Latest first, since a stream's counts grow."""
    for event in reversed(span.events):
        yield event.attributes
    for log in reversed(logs):
        yield log.attributes
        if isinstance(log.body, dict):
            yield log.body


def _new_replies(attributes: Attributes) -> list[Attributes]:
    """The objects with a usage in the span's output, less those that it only passes on from its input."""

    def replies(value: Any) -> Iterator[Attributes]:
        if type(value) is dict and type(_first(value, _USAGE_MEMBERS)) is dict:
            yield value
        elif type(value) in (dict, list):
            for member in value.values() if type(value) is dict else value:
                yield from replies(member)

    def under(pattern: re.Pattern[str]) -> list[Attributes]:
        values = (attributes[key] for key in filter(pattern.fullmatch, attributes))
        return list(replies([parse_structure(value) for value in values if "usage" in str(value)]))

    answered = under(ANY_OUTPUT)
    given = {dump(_first(reply, _USAGE_MEMBERS)) for reply in under(ANY_INPUT)} if answered else ()
    return [reply for reply in answered if dump(_first(reply, _USAGE_MEMBERS)) not in given]


def _first(members: Attributes, names: Sequence[str]) -> Any:
    return next(filter(None, map(members.get, names)), None)


def _text(value: Any) -> str:
    if type(value) is not str or len(value) > _MAX_MODEL_CHARACTERS:
        return ""
    # MLflow writes every value as JSON.
    return well_formed(str(parse(value)) if value.startswith('"') else value)
