"""The request and response attributes of HTTP, database, RPC, messaging and model calls."""

import re
from typing import NamedTuple


def keys_like(*patterns: str) -> re.Pattern[str]:
    """A pattern for whole keys, from space-separated names in which `*` stands for anything."""
    names = " ".join(patterns).split()
    return re.compile("|".join(re.escape(name).replace(r"\*", ".*") for name in names), re.DOTALL)


class Protocol(NamedTuple):
    marks: re.Pattern[str]
    request: re.Pattern[str]
    response: re.Pattern[str]


_SERVER = "server.address server.port net.peer.name"

HTTP = Protocol(
    keys_like("http.request.method http.method url.full http.url"),
    keys_like(
        "http.request.method* http.request.header.* http.request.body* http.request.size http.route",
        "http.method http.url http.target http.scheme http.host http.path http.request_content_length* url.*",
        _SERVER,
    ),
    keys_like("http.response* http.status_code http.status_text"),
)
DATABASE = Protocol(
    keys_like("db.system db.system.name db.statement db.query.text"),
    keys_like(
        "db.system* db.statement* db.query.* db.operation* db.namespace db.name db.collection.name",
        "db.sql.table db.mongodb.collection db.stored_procedure.name aws.dynamodb.table_names",
        _SERVER,
    ),
    keys_like("db.response.*"),
)
RPC = Protocol(
    keys_like("rpc.system rpc.system.name rpc.method"),
    keys_like("rpc.system* rpc.service rpc.method rpc.request.* rpc.*.request.metadata.*", _SERVER),
    keys_like("rpc.*status_code rpc.*error_code rpc.*error_message rpc.response.* rpc.*.response.*"),
)
MESSAGING = Protocol(
    keys_like("messaging.system messaging.destination* messaging.operation*"),
    keys_like(
        "messaging.system messaging.destination* messaging.operation* messaging.message.body*",
        "messaging.kafka.message.key messaging.rabbitmq.destination.routing_key celery.task_name",
    ),
    keys_like("celery.state"),
)
MODEL = Protocol(
    keys_like("gen_ai.operation.name gen_ai.request.model gen_ai.system"),
    keys_like("gen_ai.operation.name gen_ai.request.* gen_ai.system gen_ai.provider.name gen_ai.tool.name"),
    keys_like("gen_ai.response.* gen_ai.usage.*"),
)

PROTOCOLS = (HTTP, DATABASE, RPC, MESSAGING, MODEL)

# What a custom span says about its surroundings rather than its input.
CIRCUMSTANCES = keys_like(
    "otel_bridge.* otel.* error error.* exception.* thread.* code.* logfire.* langfuse.* openinference.*",
    "mlflow.* traceloop.* asgi.event.type span.kind internal.span.format input.mime_type output.mime_type",
    "trace_id span_id trace.id span.id",
)
