"""Reads the model and the token counts that a span reports, in any dialect."""

import re
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

from otel_bridge.records.canonical import parse, parse_structure, well_formed
from otel_bridge.spans import Attributes, LogRecord, Span

# The model that answered comes before the one that was asked for.
_MODEL_KEYS = (
    *("gen_ai.response.model", "ai.response.model", "llm.response.model", "llm.model_name"),
    *("embedding.model_name", "langfuse.observation.model.name", "mlflow.llm.model"),
    *("gen_ai.request.model", "ai.model.id", "llm.request.model", "llm.model"),
)
_RESPONSE_ID_KEYS = ("gen_ai.response.id", "ai.response.id")
# What follows one of these prefixes is the name of a count.
_COUNT_PREFIXES = ("gen_ai.usage.", "ai.usage.", "llm.token_count.", "llm.usage.", "gen_ai.response.")
_COUNT_KEY = re.compile("|".join(map(re.escape, _COUNT_PREFIXES)))
# JSON that is a usage object, or a model's response with one inside.
_JSON_KEYS = (
    *("langfuse.observation.usage_details", "mlflow.chat.tokenUsage", "llm.token.counts", "lk.llm_metrics"),
    *("gcp.vertex.agent.llm_response", "response_data"),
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

_USAGE_MEMBERS = ("usage", "usage_metadata", "usageMetadata", "token_usage")
_MODEL_MEMBERS = ("model", "model_version", "modelVersion")
# The names of counts, without case, separators and the words "token", "count" and "details".
_NOISE = re.compile(r"[._]|tokens?|count|details")
_INPUT, _OUTPUT = ("input", "prompt", ""), ("output", "completion", "candidates")
_CACHE_READ = ("cachereadinput", "promptcacheread", "inputcacheread", "inputcached", "cachedinput")
_CACHE_WRITE = ("cachecreationinput", "cachewriteinput", "promptcachewrite", "inputcachecreation")
_REASONING = ("thoughts", "outputreasoning", "reasoningoutput", "completionreasoning", "reasoning")
_DIGITS = re.compile(r"[0-9]{1,15}")
_MAX_MODEL_CHARACTERS = 256


class Usage(NamedTuple):
    """Cached tokens are part of the input, and reasoning tokens of the output."""

    input_tokens: int
    output_tokens: int


class CallReport(NamedTuple):
    """What a span says of a model call, which may be its own or a descendant's."""

    model: str
    # The attribute that named the model, for redaction.
    model_key: str
    usage: Usage | None
    response_id: str
    is_tool: bool


def may_report(keys: Collection[str]) -> bool:
    return not _KEYS.isdisjoint(keys) or any(map(_COUNT_KEY.match, keys))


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
    usage = _flat_usage(attributes)
    model_key = next((key for key in _MODEL_KEYS if _text(attributes.get(key))), "")
    model = _text(attributes.get(model_key)) if model_key else ""
    if not (usage and model):
        responses = [_RESPONSE_KEYS_BY_KIND_KEY[key] for key, kind in kinds.items() if kind in _MODEL_KINDS]
        for key in (*_JSON_KEYS, *responses, "request_data"):
            if key in attributes and isinstance(document := parse_structure(attributes[key]), dict):
                usage = usage or _json_usage(document, is_usage=key in _JSON_KEYS)
                if not model:
                    model, model_key = _text(_first(document, _MODEL_MEMBERS)), key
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


def _flat_usage(attributes: Attributes) -> Usage | None:
    keys = sorted(key for key in attributes if key.startswith(_COUNT_PREFIXES))
    for prefix in _COUNT_PREFIXES if keys else ():
        counts = {key.removeprefix(prefix): attributes[key] for key in keys if key.startswith(prefix)}
        if usage := _usage(counts):
            return usage
    return None


def _json_usage(document: Attributes, is_usage: bool) -> Usage | None:
    counts = _first(document, _USAGE_MEMBERS) or (document if is_usage else None)
    if not isinstance(counts, dict):
        return None
    # Anthropic's own usage object has no total, and leaves cached tokens out of its input.
    is_anthropic = {"input_tokens", "cache_read_input_tokens"} <= counts.keys()
    return _usage(counts, cache_is_apart=is_anthropic and "total_tokens" not in counts)


def _usage(written: Attributes, cache_is_apart: bool = False) -> Usage | None:
    counts = {
        _NOISE.sub("", name.lower()): int(value)
        for name, value in written.items()
        if type(value) in (int, str) and _DIGITS.fullmatch(str(value))
    }
    asked, answered, reasoning = (_first(counts, names) or 0 for names in (_INPUT, _OUTPUT, _REASONING))
    cached = sum(_first(counts, names) or 0 for names in (_CACHE_READ, _CACHE_WRITE))
    # Libraries differ in whether these parts are already included; the total, or a part that is
    # larger than its whole, shows that they are not.
    unexplained = counts.get("total", 0) - asked - answered
    if cache_is_apart or cached > asked or unexplained in (cached, cached + reasoning):
        asked += cached
    if unexplained in (reasoning, cached + reasoning):
        answered += reasoning
    return Usage(asked, answered) if asked or answered else None


def _first(members: Attributes, names: Sequence[str]) -> Any:
    return next(filter(None, map(members.get, names)), None)


def _text(value: Any) -> str:
    if type(value) is not str or len(value) > _MAX_MODEL_CHARACTERS:
        return ""
    # MLflow writes every value as JSON.
    return well_formed(str(parse(value)) if value.startswith('"') else value)
