"""Tries a backend one layer at a time, and says in plain words where it fails."""

import ssl
from collections.abc import Iterator
from typing import NamedTuple

import httpx

from collector.doctor.probe import NAME, Trial, probe_graph
from otel_bridge.delivery.protocol import Backend, BatchRefused, Unanswered
from otel_bridge.delivery.receipts import EXPECTED_SHAPE, Receipt, Rejection
from otel_bridge.errors import SettingError
from otel_bridge.records.kinds import FORMAT_VERSION, as_lines
from otel_bridge.settings import DeliverySettings

OK, NOTE, FAILED = "ok", "note", "FAILED"
_REFUSED = "refused"
_TRANSPORT = f'"Transport": a 2xx reply is empty, or {EXPECTED_SHAPE}'


class Finding(NamedTuple):
    verdict: str
    topic: str
    detail: str
    advice: tuple[str, ...] = ()


def examine(backend: Backend, settings: DeliverySettings) -> Iterator[Finding]:
    try:
        yield from _findings_of_file(backend) if backend.file else _findings(backend, settings)
    except Unanswered as failure:
        yield _diagnosis(failure, settings)


def _findings_of_file(backend: Backend) -> Iterator[Finding]:
    """It gets no probe, which a report on the file would count."""
    try:
        backend.post(b"", 0)
        yield Finding(OK, "file", f"{backend.file} can be written")
    except Unanswered as failure:
        yield Finding(FAILED, "file", f"{backend.file}: {failure}")


def _findings(backend: Backend, settings: DeliverySettings) -> Iterator[Finding]:
    try:
        versions = backend.format_versions()
    except Unanswered as failure:
        if not failure.may_be_content:
            raise
        # As in delivery: the route may be broken while records are taken.
        yield Finding(NOTE, "version", f"/v1/capabilities did not answer: {failure}")
    else:
        yield Finding(OK, "connection", f"{backend.name} answers")
        if backend.name.startswith("https:"):
            yield Finding(OK, "TLS", "its certificate is trusted")
        yield (finding := _version(versions))
        if finding.verdict == FAILED:
            return

    trials = probe_graph()
    receipt = _send(backend, trials)
    yield Finding(OK, "key", "it lets us send" + ("" if _has_credentials(settings) else " without one"))
    if reply := backend.unfamiliar_reply:
        reading = "records count as accepted unless a reply reports a rejection or an error"
        yield Finding(NOTE, "reply", f"its shape is unfamiliar: {reply}", (reading, _assumed(_TRANSPORT)))
    for index, code, message in sorted(receipt.named):
        assumed = (_assumed(assumption) for assumption in trials[index].assumptions)
        yield Finding(
            FAILED, "record", f"it rejected the {trials[index].description}: {code}: {message}", (*assumed,)
        )
    if receipt.unnamed:
        yield Finding(FAILED, "record", f"it rejected {receipt.unnamed}, and did not say which")
    rejected = len(receipt.named) + receipt.unnamed
    accepted = f"it accepted {len(trials) - rejected} of {len(trials)} records"
    graph = f'graph {trials[0].record.trace_id}, named "{NAME}"'
    yield Finding(FAILED if rejected else OK, "probe", f"{accepted} of {graph}")


def _version(versions: list[int] | None) -> Finding:
    if versions is None:
        return Finding(NOTE, "version", f"/v1/capabilities lists none, so we send version {FORMAT_VERSION}")
    if FORMAT_VERSION in versions:
        return Finding(OK, "version", f"it accepts format version {FORMAT_VERSION}")
    detail = f"it accepts format versions {versions[:10]}, and we write only {FORMAT_VERSION}"
    return Finding(FAILED, "version", detail, ('no probe was sent; see docs/format.md, "Version"',))


def _send(backend: Backend, trials: list[Trial]) -> Receipt:
    """If the answer does not say which records are at fault, each is tried alone."""
    try:
        receipt = backend.post(as_lines([trial.record for trial in trials]), len(trials))
    except BatchRefused as refusal:
        rejections = _send_singly(backend, trials)
        if [rejection.code for rejection in rejections] == [_REFUSED] * len(trials):
            raise refusal
        return Receipt(rejections)
    if receipt.unnamed:
        rejections = _send_singly(backend, trials)
        if len(rejections) == len(receipt.named) + receipt.unnamed:
            return Receipt(rejections)
    return receipt


def _send_singly(backend: Backend, trials: list[Trial]) -> list[Rejection]:
    rejections = []
    for position, trial in enumerate(trials):
        try:
            answers = backend.post(as_lines([trial.record]), 1).named
        except BatchRefused as refusal:
            answers = [Rejection(0, _REFUSED, str(refusal))]
        rejections += [answer._replace(position=position) for answer in answers]
    return rejections


def _diagnosis(failure: Unanswered, settings: DeliverySettings) -> Finding:
    causes = list(_causes(failure))
    if any(isinstance(cause, ssl.SSLCertVerificationError) for cause in causes):
        topic, advice = "TLS", "check the host's name, and give --ca-file if its authority is a private one"
    elif any(isinstance(cause, ssl.SSLError) for cause in causes):
        topic, advice = "TLS", "check that this port speaks https, and whether it wants --client-cert"
    elif any(isinstance(cause, SettingError) for cause in causes):
        topic, advice = "key", "check --api-key-file"
    elif any(isinstance(cause, httpx.HTTPError | OSError) for cause in causes):
        topic, advice = "connection", "check the endpoint's scheme, host and port, and any proxy"
    elif failure.status in (401, 403) and _has_credentials(settings):
        topic, advice = "key", _assumed('"Transport": the key is a bearer token; --headers sends any other')
    elif failure.status in (401, 403):
        topic, advice = "key", "none was given: set OTEL_BRIDGE_API_KEY or --api-key-file"
    elif failure.status == 429 or failure.status >= 500:
        topic, advice = "backend", "it is busy or failing: look in its log, and try again"
    elif isinstance(failure, BatchRefused):
        topic, advice = "request", _assumed('"Transport": the body is a JSON array, as application/json')
    elif failure.status:
        topic, advice = "endpoint", "records go to /v1/records below the endpoint, which is not an OTLP one"
    else:
        topic, advice = "reply", _assumed(_TRANSPORT)
    return Finding(FAILED, topic, str(failure), (advice,))


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error := error and (error.__cause__ or error.__context__):
        yield error


def _has_credentials(settings: DeliverySettings) -> bool:
    in_url = settings.endpoint and settings.endpoint.userinfo
    return bool(settings.api_key or settings.api_key_file or settings.headers or in_url)


def _assumed(assumption: str) -> str:
    return f"we assume (docs/format.md) {assumption}"
