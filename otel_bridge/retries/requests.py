"""What a span asked for, and of whom. Two tries of one call agree on the first, whatever else they record.

A span that follows a convention is compared on its request alone. Only a custom span is compared on
all its attributes, less those about the outcome and the try.
"""

import enum
import re
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

from otel_bridge.conventions.codes import as_text
from otel_bridge.conventions.dialects import ANY_OUTPUT
from otel_bridge.conventions.dialects.dialect import Dialect
from otel_bridge.conventions.protocols import CIRCUMSTANCES, DATABASE, HTTP, MESSAGING, RPC, keys_like
from otel_bridge.records.canonical import parse_structure, pick
from otel_bridge.retries.digests import AttributeDigests, Digests, digest, is_time_within, steady_url
from otel_bridge.spans import CONSUMER, PRODUCER, Attributes, Span


class CallKind(enum.StrEnum):
    """The values are stored in the ledger."""

    CUSTOM = "custom"
    # HTTP, RPC, a query or a message.
    REMOTE = "remote"
    MODEL = "model"
    TOOL = "tool"
    # An agent, chain or function whose input a dialect records.
    FRAMEWORK = "framework"


class Request(NamedTuple):
    kind: CallKind
    asked: Digests
    # The host and the model. If only they differ, it may be a failover.
    target: Digests
    # False if two different calls could look alike, as when a POST's body is not recorded.
    is_whole: bool


# Each line is one part of a request: its name in today's conventions, then older and vendors' names.
_ASKED = """
    http.request.method  http.method
    http.request.body  http.request.body.content  http.request_body
    http.request.body.size  http.request_content_length  http.request.header.content-length
    http.request.header.idempotency-key  http.request.header.idempotency_key
    http.request.header.range
    http.request.header.content-range  http.request.header.content_range
    graphql.document  graphql.source
    graphql.operation.name
    db.query.text  db.statement
    db.query.parameters  db.statement.parameters  db.postgresql.values  db.sql.parameters
    db.operation.name  db.operation
    db.collection.name  db.sql.table  db.mongodb.collection  aws.dynamodb.table_names
    db.stored_procedure.name
    rpc.service
    rpc.method  mcp.method.name
    mcp.resource.uri
    aws.s3.bucket  aws.bucket.name
    aws.s3.key
    aws.s3.part_number
    aws.sqs.queue.url  aws.queue.url  aws.queue_url
    messaging.destination.name  messaging.destination
    messaging.rabbitmq.destination.routing_key  messaging.rabbitmq.routing_key
    messaging.message.id  messaging.message_id
    messaging.kafka.message.key  messaging.kafka.message_key
    messaging.message.body
    messaging.message.body.size  messaging.message.payload_size_bytes  messaging.message_payload_size_bytes
    gen_ai.tool.name  tool.name  ai.toolCall.name
    gen_ai.agent.name
    gen_ai.workflow.name
    gen_ai.prompt.name
"""
_TARGET = """
    server.address  net.peer.name  http.host
    server.port  net.peer.port
    gen_ai.request.model  llm.request.model_name  ai.model.id  langfuse.observation.model.name
"""
MODEL, OPERATION = "gen_ai.request.model", "gen_ai.operation.name"
_URL_KEYS = ("url.full", "http.url", "http.target", "url.path", "http.path")
_URL = re.compile(r"(?:[\w+.-]+://(?:[^/?#@]*@)?(?P<host>[^/?#]*))?(?P<path>[^?#]*)\??(?P<query>[^#]*)")
_ARGUMENT_PREFIXES = ("db.query.parameter.", "db.operation.parameter.", "param.", "args.")
_NEW_ID_ON_EACH_SEND = ("jms", "activemq")
_METHODS_WITHOUT_BODY = ("GET", "HEAD", "OPTIONS", "DELETE")
# A placeholder, a value that the instrumentation hid, or a bare command such as MongoDB's `find`.
_INCOMPLETE_QUERY = re.compile(r"\?|%s|%\(\w+\)s|\$\d|(?<![:\w]):\w|@\w|other arguments|\A\S*\Z")
_HIDDEN_IN_URL = re.compile(r"REDACTED|(?:\A|=)\*")
_NO_CONTENT = re.compile(r"""(?:args|kwargs|inputs|null|[\s"':,(){}\[\]]){0,60}""")

_REMOTE_MARKS = (
    HTTP.marks,
    DATABASE.marks,
    RPC.marks,
    MESSAGING.marks,
    keys_like("mcp.method.name messaging.message*"),
)
_TOOL_MARKS = keys_like("gen_ai.tool.name tool.name ai.toolCall.name")
_MODEL_MARKS = keys_like(
    "gen_ai.request.model llm.request.model_name llm.model_name llm.request.type llm.input_messages.*",
    "ai.model.id langfuse.observation.model.name",
)
_FRAMEWORK_MARKS = keys_like("gen_ai.operation.name gen_ai.system gen_ai.provider.name")
_FRAMEWORK_OPERATION = re.compile("agent|workflow|chain|cycle|task")
_MESSAGE_KINDS = frozenset(
    ["system", "user", "human", "assistant", "ai", "tool", "tool_call", "tool_use", "tool_call_response"]
)
_MESSAGE_BODIES = frozenset({"content", "parts", "arguments", "response"})

# On a custom span: attributes about its connection, its outcome, or which try it is.
_INCIDENTAL = keys_like(
    "network.peer.* network.local.* network.protocol.* network.connection.* network.transport network.type",
    "net.sock.* net.peer.ip net.peer.port net.host.* peer.address peer.hostname peer.ip* peer.port",
    "client.address client.port client.ip client.socket.* sampler.* db.connection_id metadata @jaeger@*",
    "*request_id *request.id *requestId *request-id *call_id *call.id *invocation_id *delivery_tag",
    "*.worker.id worker.id *.response.* response.* *.error.* *.usage.*",
)
_OUTCOME_WORD = re.compile(
    r"(?:^|[._-])(?:attempts?|retry|retries|backoff)(?:$|[._-])"
    r"|(?:^|[._-])(?:try|tries|delay|timeout|duration|elapsed|latency|status|result|outcome|success|succeeded"
    r"|ok|failed|error|timestamp)(?:[._-](?:n|no|num|number|count|index|code|ms|s|seconds))?$",
    re.IGNORECASE,
)


def _sources(table: str, keys: Collection[str]) -> dict[str, str]:
    """For each part that these keys have, the key that holds it."""
    rows = map(str.split, table.strip().splitlines())
    return {row[0]: key for row in rows for key in reversed(row) if key in keys}


def model_key(keys: Collection[str]) -> str | None:
    return _sources(_TARGET, keys).get(MODEL)


def model_call_test(keys: Collection[str]) -> Callable[[Attributes], bool]:
    """Whether a span with these keys calls a model. An agent's span may name a model too."""
    if any(map(_TOOL_MARKS.fullmatch, keys)):
        return lambda _: False
    if any(map(_MODEL_MARKS.fullmatch, keys)):
        return lambda attributes: not _FRAMEWORK_OPERATION.search(str(attributes.get(OPERATION)))
    return lambda attributes: attributes.get(OPERATION) in ("chat", "text_completion", "generate_content")


class RequestReader:
    """For the spans that have one set of attribute keys."""

    def __init__(
        self, all_keys: Collection[str], dialects: Sequence[Dialect], is_ignored: Callable[[str], bool]
    ) -> None:
        keys = dict.fromkeys(key for key in all_keys if not is_ignored(key))
        self._is_ignored = is_ignored
        self._content_keys = _content_keys("input", keys, dialects)
        if messages := [key for key in keys if key.startswith("llm.input_messages.")]:
            self._content_keys = dict.fromkeys(messages)  # `input.value` repeats them, among other things.
        self._kind = _kind_of(all_keys, bool(_content_keys("input", all_keys, dialects)))
        self._is_model_call = model_call_test(all_keys)
        self._is_messaging = any(map(MESSAGING.marks.fullmatch, keys))
        self._asked, self._target = _sources(_ASKED, keys), _sources(_TARGET, keys)
        self._url_key = next((key for key in _URL_KEYS if key in keys), None)
        self._has_query = "url.query" in keys
        self._arguments = tuple(key for key in keys if key.startswith(_ARGUMENT_PREFIXES))
        outputs = _content_keys("output", keys, dialects)
        self._custom_keys = [
            key
            for key in keys
            if not (key in outputs or ANY_OUTPUT.fullmatch(key)) and not is_incidental(key)
        ]
        self._digests = AttributeDigests(
            self._custom_keys if self._kind is CallKind.CUSTOM else self._content_keys
        )

    def read(self, span: Span, attributes: Attributes) -> Request:
        """`attributes` are the span's, with the content of its events and log records."""
        read = self._custom if self._kind is CallKind.CUSTOM else self._conventional
        request = read(span, attributes)
        # A retry may link to the attempt before it, so only a consumer's links in this trace count.
        is_consumer = span.kind == CONSUMER or self._is_messaging
        links = sorted(link.span_id for link in span.links if is_consumer or link.trace_id != span.trace_id)
        request.asked[""] = digest(span.kind)
        if span.origin.service is not None:
            request.target["service.name"] = digest(span.origin.service)
        if links and not self._is_ignored("links"):
            request.asked["links"] = digest(links)
            return request._replace(is_whole=True)
        return request

    def source_of(self, part: str) -> str:
        """A part's name as a user would look for it among the span's attributes."""
        if part in ("url.path", "url.query") and self._url_key in ("url.full", "http.url", "http.target"):
            return f"{part} (in {self._url_key})"
        return self._asked.get(part) or self._target.get(part) or part or "the span kind"

    def _custom(self, span: Span, attributes: Attributes) -> Request:
        asked = self._digests.read(attributes, span.start_ns)
        for key in self._custom_keys:
            if is_time_within(attributes[key], span.start_ns, span.end_ns):
                asked.pop(key, None)
        return Request(CallKind.CUSTOM, asked, {}, bool(asked))

    def _conventional(self, span: Span, attributes: Attributes) -> Request:
        # Libraries write an empty value, or a size of 0, for what they have not seen.
        parts = {part: as_text(attributes[key]) for part, key in self._asked.items() if attributes[key]}
        if span.kind == PRODUCER and attributes.get("messaging.system") in _NEW_ID_ON_EACH_SEND:
            parts.pop("messaging.message.id", None)
        target = {part: as_text(attributes[key]) for part, key in self._target.items()}
        if self._url_key and (url := _URL.match(as_text(attributes[self._url_key]))):
            query = url["query"] or (as_text(attributes["url.query"]) if self._has_query else "")
            parts["url.path"] = url["path"] or "/"
            if not self._is_ignored("url.query"):
                parts["url.query"] = steady_url(query.removeprefix("?"), span.start_ns)
            if url["host"]:
                target["url.host"] = url["host"]
        asked = {part: digest(value) for part, value in parts.items() if not self._is_ignored(part)}
        if self._arguments:
            asked[self._arguments[0].rpartition(".")[0]] = digest(pick(self._arguments, attributes))
        content = {key: _steady_content(attributes[key]) for key in self._content_keys}
        asked |= self._digests.read(content, span.start_ns)

        kind: CallKind = CallKind.FRAMEWORK if self._kind is CallKind.MODEL else self._kind
        kind = CallKind.MODEL if self._is_model_call(attributes) else kind
        is_whole = bool(self._arguments) or _is_whole(parts) or any(map(_is_content, content.items()))
        return Request(kind, asked, {part: digest(value) for part, value in target.items()}, is_whole)


def _kind_of(keys: Collection[str], has_content: bool) -> CallKind:
    def has(marks: re.Pattern[str]) -> bool:
        return any(map(marks.fullmatch, keys))

    if has(_TOOL_MARKS):
        return CallKind.TOOL
    if has(_MODEL_MARKS):
        return CallKind.MODEL
    if any(map(has, _REMOTE_MARKS)):
        return CallKind.REMOTE
    return CallKind.FRAMEWORK if has_content or has(_FRAMEWORK_MARKS) else CallKind.CUSTOM


def _content_keys(slot: str, keys: Collection[str], dialects: Sequence[Dialect]) -> dict[str, None]:
    sources = (dialect.source(slot, keys) for dialect in dialects)
    return {key: None for source in sources if source for key in source.keys}


def is_incidental(key: str) -> bool:
    if key.startswith(_ARGUMENT_PREFIXES):
        return False
    return bool(CIRCUMSTANCES.fullmatch(key) or _INCIDENTAL.fullmatch(key) or _OUTCOME_WORD.search(key))


def _is_whole(parts: dict[str, str]) -> bool:
    if parts.keys() & {"http.request.body", "messaging.message.id", "messaging.message.body"}:
        return True
    if parts.keys() & {"http.request.header.idempotency-key", "db.query.parameters", "mcp.resource.uri"}:
        return True
    if "db.query.text" in parts:
        return not _INCOMPLETE_QUERY.search(parts["db.query.text"])
    has_no_body = parts.get("http.request.method", "").upper() in _METHODS_WITHOUT_BODY
    return has_no_body and "url.path" in parts and not _HIDDEN_IN_URL.search(parts.get("url.query", ""))


def _is_content(attribute: tuple[str, Any]) -> bool:
    key, value = attribute
    is_empty = not value or (type(value) is str and _NO_CONTENT.fullmatch(value))
    return not is_empty and key != "gen_ai.system_instructions"


def _steady_content(value: Any) -> Any:
    """Without the model's name, and without the ids and times that frameworks give messages on each try."""
    if type(value) is str and not ('"id"' in value or '"model"' in value or '"timestamp"' in value):
        return value
    value = parse_structure(value)
    if type(value) is dict and "messages" in value:
        value = {key: member for key, member in value.items() if key != "model"}
    return _without_message_ids(value)


def _without_message_ids(value: Any) -> Any:
    if type(value) is list:
        return [_without_message_ids(item) for item in value]
    if type(value) is not dict:
        return value
    is_message = (
        str(value.get("role") or value.get("type")) in _MESSAGE_KINDS and value.keys() & _MESSAGE_BODIES
    )
    per_try = ("id", "timestamp") if is_message else ()
    return {key: _without_message_ids(member) for key, member in value.items() if key not in per_try}
