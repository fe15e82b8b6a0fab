"""The attributes in which users and libraries speak of retries."""

RETRYABLE = "otel_bridge.retryable"
RETRY_KEY = "otel_bridge.retry_key"

HTTP_RESEND_COUNTERS = ("http.request.resend_count", "http.resend_count", "http.retry_count")

# A counter on each attempt's span, and the highest value that does not show a retry.
COUNTERS = {
    **dict.fromkeys(HTTP_RESEND_COUNTERS, 0),
    "previous-rpc-attempts": 0,
    "grpc.previous-rpc-attempts": 0,
    "celery.retries": 0,
    "remoulade.retry_count": 0,
    "retry.attempt": 0,
    "retry.count": 0,
    "messaging.gcp_pubsub.message.delivery_attempt": 1,
    "messaging.servicebus.message.delivery_count": 1,
}
# gRPC does not count these, so the counter repeats.
TRANSPARENT_RETRY = "transparent-retry"
# botocore: the retries that one span hides.
HIDDEN_RETRIES = "retry_attempts"
# pydantic-ai puts this on the call that failed; the model then tries again, with other arguments.
RETRY_REQUESTED = "pydantic_ai.tool.retry.attempt"
CELERY_RETRY_REASON = "celery.retry.reason"

RETRY_KEYS = frozenset(
    {RETRYABLE, RETRY_KEY, TRANSPARENT_RETRY, HIDDEN_RETRIES, RETRY_REQUESTED, CELERY_RETRY_REASON, *COUNTERS}
)
