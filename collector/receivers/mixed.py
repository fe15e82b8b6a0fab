"""Stores a request whose sender carries the spans of several tenants, so that none waits for another."""

import threading
from collections.abc import Mapping
from concurrent.futures import Future
from typing import Any

from collector.otlp.requests import ParsedRequest, TooLarge
from collector.pipeline.admission import PartialSuccess
from collector.pipeline.backpressure import Busy
from collector.pipeline.tenants import TOP, Pipelines
from otel_bridge.counters import Reason

Answer = Future[PartialSuccess]


def tenant_named_by(attribute: str, pipelines: Pipelines, resource: Any) -> str:
    name = next((pair.value.string_value for pair in resource.attributes if pair.key == attribute), TOP)
    return name if name in pipelines else TOP


def submit_mixed(parts: Mapping[str, ParsedRequest], pipelines: Pipelines, *, is_shared: bool) -> Answer:
    """A part that is refused is dropped and counted, since its retries would hold up the other parts.

    With no part taken, the request is refused; unless it `is_shared`, and others may queue behind it.
    """
    answers, whole, lock = {}, Answer(), threading.Lock()
    whole.set_running_or_notify_cancel()
    for name, part in parts.items():
        try:
            answers[name] = pipelines[name].requests.submit(part, first=True)  # Ahead of that tenant's flood.
        except (Busy, TooLarge) as refusal:
            answers[name] = Answer()
            answers[name].set_exception(refusal)

    def answer_if_last(_: Answer) -> None:
        if not all(map(Future.done, answers.values())) or not lock.acquire(blocking=False):
            return
        refusals = {name: error for name, answer in answers.items() if (error := answer.exception())}
        serves_others = len(refusals) < len(parts) or (is_shared and not refusal_of_all(pipelines))
        is_stopping = any(pipelines[name].requests.is_closed for name in refusals)
        if refusals and (is_stopping or not serves_others):
            whole.set_exception(next(iter(refusals.values())))
            return
        results = [answer.result() for name, answer in answers.items() if name not in refusals]
        for name, refusal in refusals.items():
            pipeline, lost = pipelines[name], parts[name].received
            pipeline.admission.dropped.add(
                parts[name], Reason.DAMAGED if pipeline.store.damage else Reason.QUOTA
            )
            pipeline.log.warn("dropped", "dropping its part of requests that others share: %s", refusal)
            results.append(PartialSuccess(lost, f"{lost} of {name or 'the top level'} refused: {refusal}"))
        rejected, messages = zip(*results, strict=True)
        whole.set_result(PartialSuccess(sum(rejected), "; ".join(filter(None, messages))))

    for answer in answers.values():
        answer.add_done_callback(answer_if_last)
    return whole


def refusal_of_all(pipelines: Pipelines) -> str | None:
    """Why no tenant can be served; None if one can."""
    return (
        pipelines[TOP].backpressure.refusal
        if all(p.backpressure.refusal for p in pipelines.values())
        else None
    )
