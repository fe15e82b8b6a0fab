"""Graphs for the viewer to show, as records."""

import json

from support.local_server import ROOT, TRACE, closing, failed, handle, opening, step, value


def path(*ordinals):
    return ROOT + "".join(f"{ordinal:04x}" for ordinal in ordinals)


def timed(start_ms, duration_ms):
    return {"started_us": round(start_ms * 1000), "duration_us": round(duration_ms * 1000)}


def with_slots(record, **contents):
    """The record after its values. Bytes are sent as text, and anything else as JSON."""
    trace = record["trace_id"]
    values = {
        slot: value(content, "text", trace)
        if isinstance(content, bytes)
        else value(json.dumps(content).encode(), "json", trace)
        for slot, content in contents.items()
    }
    slots = {slot: handle(each, size_bytes=len(each["value"].encode())) for slot, each in values.items()}
    return [*values.values(), record | {"slots": slots}]


def span(**keys):
    """A `logs` slot with only the span entry."""
    return [{"type": "span", **keys}]


def checkout():
    """`charge` takes three attempts, each with a child of its own."""
    records = [
        opening(tags={"service.name": "shop", "otel.trace_id": TRACE}),
        step(name="checkout", **timed(0, 100)),
        step(path(0), name="load cart", **timed(1, 8)),
        step(path(2), name="send receipt", **timed(80, 15)),
        closing(),
    ]
    for attempt, outcome in enumerate([failed, failed, step]):
        start = 10 + 20 * attempt
        charge = outcome(path(1), name="charge", attempt=attempt, continues_retry=attempt > 0)
        records += with_slots(charge | timed(start, 10), input={"try": attempt})
        records.append(step(path(1, attempt), name=f"POST {attempt}", **timed(start + 1, 5)))
    return records


def ten_thousand_steps():
    """A root, and 99 batches of 100 items. The last item fails."""
    records = [opening(), step(name="import", **timed(0, 9900)), closing()]
    for batch in range(99):
        records.append(step(path(batch), name=f"batch {batch}", **timed(batch * 100, 100)))
        for item in range(100):
            number = batch * 100 + item
            outcome = failed if number == 9899 else step
            record = outcome(path(batch, item), name=f"item {number}", **timed(number, 1))
            records += with_slots(record, input={"item": number})
    return records


def many_attempts(attempts):
    tries = [
        (failed if number < attempts - 1 else step)(
            path(0), name="poll", attempt=number, **timed(number, 0.5)
        )
        for number in range(attempts)
    ]
    after = step(path(1), name="after", **timed(attempts, 1))
    return [opening(), step(name="wait", **timed(0, attempts + 1)), *tries, after, closing()]


def chain(depth):
    steps = [step(path(*[0] * n), name=f"level {n + 1}", **timed(n, 2 * (depth - n))) for n in range(depth)]
    return [opening(), *steps, closing()]
