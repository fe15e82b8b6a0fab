"""The calls that failed before the upgrade and are tried again after it.

The stored ledgers hold digests of these attributes, so they can never change. `format-1/write.py` reads
this file under the released code, so it imports nothing of ours.
"""

from typing import NamedTuple

INTERNAL, CLIENT, CONSUMER = 1, 3, 5


class Call(NamedTuple):
    trace: int
    name: str
    kind: int
    request: dict
    # What only the failed attempt carries, and what only the next one does.
    failure: dict
    retry: dict
    # Whether its spans say that it may be retried.
    declared: bool = False


def get(path):
    return {"http.request.method": "GET", "url.full": f"https://shop.test{path}"}


UNAVAILABLE = {"http.response.status_code": 503, "error.type": "503"}
OK = {"http.response.status_code": 200}
TIMEOUT = {"error.type": "TimeoutError"}

_POST = {"http.request.method": "POST", "url.full": "https://shop.test/orders"}
_QUERY = {"db.system.name": "postgresql", "db.query.text": "UPDATE stock SET n = n - 1 WHERE id = 7"}
_DEADLOCK = {"error.type": "DeadlockDetected", "db.response.status_code": "40P01"}
_CHAT = {
    "gen_ai.operation.name": "chat",
    "gen_ai.request.model": "small",
    "gen_ai.input.messages": '[{"role":"user","parts":[{"type":"text","content":"Where is order 7?"}]}]',
}
_RATE_LIMITED = {"error.type": "RateLimitError"}
_ANSWERED = {"gen_ai.response.model": "small-1", "gen_ai.usage.output_tokens": 12}
_RESENT = OK | {"http.request.resend_count": 1}
_TASK = {"celery.action": "run", "celery.task_name": "mail", "messaging.message.id": "task-7"}
_ACTIVITY = {"temporalRunID": "run-7", "temporalActivityID": "1"}
_KEYED = {"otel_bridge.retry_key": "order-7"}
_TOOL = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "find"}
_ASKS_AGAIN = {"gen_ai.tool.call.arguments": '{"id":"x"}', "pydantic_ai.tool.retry.attempt": 1}

CALLS = {
    "get": Call(0x101, "GET", CLIENT, get("/stock?item=7"), UNAVAILABLE, OK),
    "post": Call(0x102, "POST", CLIENT, _POST, UNAVAILABLE, OK),
    "statement": Call(0x103, "UPDATE stock", CLIENT, _QUERY, _DEADLOCK, {}),
    "model": Call(0x104, "chat small", CLIENT, _CHAT, _RATE_LIMITED, _ANSWERED),
    "custom": Call(0x105, "reserve", INTERNAL, {"order.id": 7, "items": ["a", "b"]}, TIMEOUT, {}),
    "counter": Call(0x106, "GET", CLIENT, get("/price"), UNAVAILABLE, _RESENT, True),
    "celery": Call(0x107, "run/mail", CONSUMER, _TASK, TIMEOUT, {}, True),
    "temporal": Call(0x108, "RunActivity:ship", INTERNAL, _ACTIVITY, TIMEOUT, {}, True),
    "key": Call(0x109, "charge", INTERNAL, _KEYED, TIMEOUT | {"bank": "a"}, {"bank": "b"}, True),
    "tool": Call(
        0x10A, "execute_tool find", INTERNAL, _TOOL, _ASKS_AGAIN, {"gen_ai.tool.call.arguments": "7"}, True
    ),
}

# The other traces. `format-1/write.py` shows what is stored of each.
MANY_FAILURES, OTHER_REQUEST, SUCCEEDED, REDIRECTED, RESENT_TWICE = range(0x201, 0x206)
PLACEHOLDER, RUNNING, FILTERED, DROPPED = range(0x301, 0x305)
CLOSE_BUILT, CLOSE_PENDING, UNSENT = range(0x401, 0x404)
WAITS_FOR_ROOT, WAITS_FOR_SILENCE, OVERSIZED = range(0x501, 0x504)
FROM_KAFKA, STAGED = 0x601, 0x602
# In `format-2/large.db`.
SPLIT, INDEXED, SAMPLED_OUT, MODEL_CALLS, UNDELIVERED, INHERITED = range(0x701, 0x707)
