"""What two spans must agree on to be the same call made again.

The collector stores these digests: if they change, a retry after an upgrade misses its earlier attempt.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from hashlib import blake2b
from typing import Any

from otel_bridge.conventions.dialects import logfire
from otel_bridge.conventions.dialects.dialect import Dialect
from otel_bridge.conventions.protocols import CIRCUMSTANCES, DATABASE, HTTP, PROTOCOLS, keys_like
from otel_bridge.conventions.status import as_text
from otel_bridge.records.canonical import dump, pick
from otel_bridge.spans import Attributes

# Attributes that differ between two tries of one call: its outcome, its connection, its timing.
_INCIDENTAL = keys_like(
    "network.peer.* network.local.* network.protocol.* network.connection.* network.transport network.type",
    "net.sock.* net.peer.ip net.peer.port net.host.* peer.address peer.hostname peer.ip* peer.port",
    "client.address client.port client.ip client.socket.* http.client_ip http.flavor",
    "*request_id *request.id *requestId *request-id *.header.*date gen_ai.task.*id gen_ai.task.output",
    *(f"*.{part}.*trace* *.{part}.*b3* *.{part}.baggage" for part in ("header", "request.metadata")),
    "*.header.authorization *.header.amz-sdk-* *.header.*retry* gen_ai.tool.call.id ai.toolCall.id",
    "ai.response.* ai.usage.* metadata",
    "gen_ai.agent.call.id gen_ai.aggregated_usage.* llm.token_count.* llm.usage.* llm.model_name",
    "llm.finish_reason llm.output_messages.* pydantic_ai.tool.* celery.eta sampler.* db.connection_id",
)
_OUTCOME_WORD = re.compile(
    r"(?:^|[._-])(?:attempts?|retry|retries|try|tries|backoff|delay|timeout|duration|elapsed|latency|status"
    r"|result|outcome|success|succeeded|ok|failed|error|timestamp)"
    r"(?:[._-](?:n|no|num|number|count|index|code|ms|s|seconds))?$",
    re.IGNORECASE,
)
_ARGUMENT_PREFIXES = ("db.query.parameter.", "db.operation.parameter.", "param.", "args.")
_LIST_NAME = re.compile(r"(.*?)\.\d+(?:\.|$)")
_URL_KEYS = ("url.full", "url.query", "http.url", "http.target")
_QUERY_PARAMETER = re.compile(r"(?<![^?&])([^=&?]*)=([^&#]*)")
_SIGNING_PARAMETER = re.compile(r"sig|.*signature|.*nonce|x-(?:amz|goog)-date", re.IGNORECASE)
_CLOCK = re.compile(r"\d{10}(?:\.\d+|\d{3}|\d{6}|\d{9})?")
_CLOCK_TOLERANCE_SECONDS = 5
_FRESH_HASHER = blake2b(digest_size=8)
_SQL_PARAMETER = re.compile(r"\?|%s|%\(\w+\)s|\$\d|(?<![:\w]):\w|@\w")


class Inputs:
    """The inputs of the spans that have one set of keys. A flattened list counts as one input."""

    def __init__(self, keys: Collection[str], dialects: Sequence[Dialect]) -> None:
        contents = _keys_of("input", keys, dialects)
        outputs = _keys_of("output", keys, dialects) - contents
        if any(key.startswith("llm.input_messages.") for key in keys):
            outputs.add("input.value")  # It repeats the messages, with fresh ids each time.
        if "gen_ai.agent.call.id" in keys:
            outputs.add("gen_ai.conversation.id")  # pydantic-ai makes one up for each run.
        self._transcripts = [key for key in logfire.TRANSCRIPTS if key in contents]
        groups = defaultdict(list)
        for key in keys:
            if key not in outputs and (key in contents or not _is_incidental(key)):
                in_list = _LIST_NAME.match(key)
                groups[in_list[1] if in_list else key].append(key)
        self._singles = [name for name, members in groups.items() if members == [name]]
        self._lists = {name: tuple(members) for name, members in groups.items() if members != [name]}
        self._url_keys = [key for key in _URL_KEYS if key in groups]
        self._protocols = [p for p in PROTOCOLS if not contents and any(map(p.marks.fullmatch, keys))]
        self._has_arguments = any(key.startswith(_ARGUMENT_PREFIXES) for key in keys)

    def digests(self, attributes: Attributes, kind: int, start_ns: int) -> dict[str, bytes]:
        for key in self._url_keys:
            if type(url := attributes.get(key)) is str:
                attributes = attributes | {key: _steady_url(url, start_ns)}
        for key in self._transcripts:
            attributes = attributes | {key: logfire.question_in(attributes[key])}
        digests = {key: digest(attributes[key]) for key in self._singles}
        for name, keys in self._lists.items():
            digests[name] = digest(pick(keys, attributes))
        digests[""] = digest(kind)
        return digests

    def are_hidden(self, attributes: Attributes) -> bool:
        """Whether two different calls could leave the same attributes, as a POST's body is not recorded."""
        if self._protocols == [HTTP]:
            method = as_text(attributes.get("http.request.method") or attributes.get("http.method")).upper()
            return (
                method not in ("GET", "HEAD", "OPTIONS", "DELETE") and "http.request.body" not in attributes
            )
        if self._has_arguments:
            return False
        query = attributes.get("db.query.text") or attributes.get("db.statement")
        if self._protocols == [DATABASE] and query:
            return _SQL_PARAMETER.search(as_text(query)) is not None
        return bool(self._protocols)


def digest(value: Any) -> bytes:
    hasher = _FRESH_HASHER.copy()  # Half the cost of making one.
    hasher.update(dump(value))
    return hasher.digest()


def _keys_of(slot: str, keys: Collection[str], dialects: Sequence[Dialect]) -> set[str]:
    sources = (dialect.source(slot, keys) for dialect in dialects)
    return {key for source in sources if source for key in source.keys}


def _is_incidental(key: str) -> bool:
    if key.startswith(_ARGUMENT_PREFIXES):
        return False
    patterns = (CIRCUMSTANCES, _INCIDENTAL, *(protocol.response for protocol in PROTOCOLS))
    return any(pattern.fullmatch(key) for pattern in patterns) or _OUTCOME_WORD.search(key) is not None


def _steady_url(url: str, start_ns: int) -> str:
    """The URL without signatures, and without parameters that only say what time it is."""

    def steady(parameter: re.Match[str]) -> str:
        name, value = parameter.groups()
        is_clock = _CLOCK.fullmatch(value) and (
            abs(int(value[:10]) - start_ns // 10**9) <= _CLOCK_TOLERANCE_SECONDS
        )
        return name if is_clock or _SIGNING_PARAMETER.fullmatch(name) else parameter[0]

    return _QUERY_PARAMETER.sub(steady, url)
