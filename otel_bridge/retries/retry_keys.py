"""The attributes in which users and libraries speak of retries."""

import re
from typing import NamedTuple

RETRYABLE = "otel_bridge.retryable"
RETRY_KEY = "otel_bridge.retry_key"


class AttemptCounter(NamedTuple):
    # Its value on a first attempt.
    first: int = 0
    # Whether libraries also put it on one span that covers all the attempts.
    may_be_total: bool = False


HTTP_RESEND_COUNTERS = ("http.request.resend_count", "http.resend_count", "http.retry_count")
COUNTERS = {
    **dict.fromkeys(HTTP_RESEND_COUNTERS, AttemptCounter(may_be_total=True)),
    "previous-rpc-attempts": AttemptCounter(),
    "grpc.previous-rpc-attempts": AttemptCounter(),
    "celery.retries": AttemptCounter(),
    "remoulade.retry_count": AttemptCounter(),
    "retry.attempt": AttemptCounter(),
    "retry.count": AttemptCounter(may_be_total=True),
    "messaging.gcp_pubsub.message.delivery_attempt": AttemptCounter(first=1),
    "messaging.servicebus.message.delivery_count": AttemptCounter(first=1),
}
# On a custom span, a key like this is taken to number the tries, from 0 or from 1.
TRY_NUMBER = re.compile(
    r"(?!.*max)(?:.*[._-])?(?:attempt|retry|try)(?:[._-]?(?:n|no|num|number|count|index))?", re.I
)
# gRPC does not count these, so the counter repeats.
TRANSPARENT_RETRY = "transparent-retry"
# botocore: the retries that one span hides.
HIDDEN_RETRIES = "retry_attempts"
# pydantic-ai puts this on the call that failed; the model then tries again, with other arguments.
RETRY_REQUESTED = "pydantic_ai.tool.retry.attempt"
CELERY_RETRY_REASON = "celery.retry.reason"
# A proxy's span around one attempt, which leaves its status unset.
ATTEMPT_NAMES = frozenset({"Retry", "retry"})

RETRY_KEYS = frozenset(
    {RETRYABLE, RETRY_KEY, TRANSPARENT_RETRY, HIDDEN_RETRIES, RETRY_REQUESTED, CELERY_RETRY_REASON, *COUNTERS}
)
