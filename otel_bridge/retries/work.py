"""Ties attempts that are in different traces, by identity alone. With no state, every replica agrees."""

import re
from hashlib import blake2b
from typing import Any

from otel_bridge.conventions.codes import as_text, whole_number
from otel_bridge.conventions.protocols import keys_like
from otel_bridge.records.canonical import dump, pick
from otel_bridge.retries.identities import LIBRARIES, message_ids, scope_of
from otel_bridge.retries.requests import is_incidental
from otel_bridge.spans import CLIENT, CONSUMER, PRODUCER, SERVER, Span

# What a client, or a sender of webhooks, repeats with each try of one request.
REQUEST_KEY = re.compile(
    r"(?i).*(?:idempoten\w+[-_.]key|header\.[\w-]*(?:delivery(?:[-_]id)?|webhook[-_]id))"
)
_OPERATION = keys_like("http.request.method http.method http.route url.path rpc.service rpc.method")
# Each run of a schedule may have the same job id.
_SCHEDULE = re.compile(r"cron|schedul|trigger|interval|recurr|periodic")
# Attributes that show an earlier delivery, each with its value on the first.
_DELIVERIES = (
    (
        re.compile(
            r"(?i)(?!.*max).*(?:(?:deliver\w*?|receive|dequeue)[._-]?count|attempt|[._]try)(?:[._]?number)?"
        ),
        1,
    ),
    (
        re.compile(
            r"(?i)(?!.*max).*(?:redelivered|redelivery|retries|retry[._-]?(?:count|num)|attempts?_?made)"
        ),
        0,
    ),
)


def work_id(span: Span, user_key: str) -> str:
    if identity := user_key or _identity(span):
        operation = None if user_key else [span.name, span.kind]
        return blake2b(dump([span.origin.service, operation, identity]), digest_size=16).hexdigest()
    return ""


def _identity(span: Span) -> Any:
    attributes = span.attributes
    for library in LIBRARIES:
        if library.redelivers and (identity := library.identify(span)):
            return identity
    if keys := [
        attributes[key] for key in sorted(filter(REQUEST_KEY.fullmatch, attributes)) if attributes[key]
    ]:
        return [keys, pick(tuple(filter(_OPERATION.fullmatch, attributes)), attributes)]
    # Spans inside a job may repeat its id, and a server or a client may only be asking about the job.
    is_job = span.kind not in (SERVER, CLIENT, PRODUCER) and (not span.parent_id or span.parent_is_remote)
    if is_job and (ids := message_ids(span)):
        is_one_run = re.search(r"\d", as_text(list(ids.values()))) and not any(
            map(_SCHEDULE.search, attributes)
        )
        return is_one_run and [ids, scope_of(span)]
    if (
        span.kind == CONSUMER
        and len(span.links) == 1
        and attributes.get("messaging.batch.message_count") in (None, 1)
    ):
        # One span may send several messages, so what else this one says of its own must agree too.
        own = (key for key in attributes if not (is_incidental(key) or _first_delivery(key) is not None))
        return [span.links[0].trace_id, span.links[0].span_id, pick(tuple(own), attributes)]
    return None


def is_redelivery(span: Span) -> bool:
    for key, value in span.attributes.items():
        if (first := _first_delivery(key)) is not None:
            written = as_text(value[0] if type(value) is list and value else value)
            if (whole_number(written) or written.lower() == "true") > first:
                return True
    return False


def _first_delivery(key: str) -> int | None:
    return next((first for pattern, first in _DELIVERIES if pattern.fullmatch(key)), None)
