"""Gets an answer for every record of a batch, splitting it where the server refuses it whole."""

import contextlib

from otel_bridge.delivery.protocol import Backend, BatchRefused, Unanswered
from otel_bridge.delivery.receipts import Receipt, Rejection
from otel_bridge.settings import DeliverySettings

_MIN_BATCH_BYTES = 1024
# Each accepted request raises a limit that a 413 lowered, since the 413 may have been transient.
_LIMIT_GROWTH = 1.02
# How many of a batch's records are tried alone, in search of one that the server takes.
_PROBE_TRIES = 8


class BatchSplitter:
    """With `trusts_refusals`, one refusal rejects a record: it is for callers who lose nothing by that."""

    def __init__(self, backend: Backend, settings: DeliverySettings, trusts_refusals: bool = False) -> None:
        self._trusts_refusals = trusts_refusals
        self._backend = backend
        self._settings = settings
        # A record that the server has answered for. Sending it again shows whether the server works.
        self._probe = b""
        self.max_bytes = settings.max_batch_bytes

    def send(self, lines: bytes, count: int) -> Receipt:
        """Raises `Unanswered` unless every record was accepted or rejected."""
        if count > 1 and (len(lines) >= self.max_bytes or count > self._settings.max_batch_records):
            return self._send_halves(lines, count)
        try:
            return self._post(lines, count)
        except BatchRefused as refusal:
            if count > 1 and refusal.status == 413:
                self.max_bytes = max(_MIN_BATCH_BYTES, min(self.max_bytes, len(lines) // 2))
            try:
                if self._trusts_refusals and count == 1:
                    return _rejection(refusal)
                if not (self._probe or self._trusts_refusals):
                    self._find_probe(lines, refusal)
                return (
                    self._confirm_rejection(lines, refusal) if count == 1 else self._send_halves(lines, count)
                )
            except Unanswered as failure:
                # Splitting takes many requests. Under a rate limit, only a smaller batch would finish.
                failure.may_be_content = True
                raise

    def _send_halves(self, lines: bytes, count: int) -> Receipt:
        middle = lines.rfind(b"\n", 0, len(lines) // 2) + 1 or lines.find(b"\n") + 1
        leading = lines.count(b"\n", 0, middle)
        first, second = self.send(lines[:middle], leading), self.send(lines[middle:], count - leading)
        shifted = [r._replace(position=leading + r.position) for r in second.named]
        return Receipt([*first.named, *shifted], first.unnamed + second.unnamed)

    def _post(self, lines: bytes, count: int) -> Receipt:
        receipt = self._backend.post(lines, count)
        self.max_bytes = min(self._settings.max_batch_bytes, int(self.max_bytes * _LIMIT_GROWTH))
        self._probe = lines[lines.rfind(b"\n", 0, -1) + 1 :]
        return receipt

    def _find_probe(self, lines: bytes, refusal: BatchRefused) -> None:
        """An empty batch would not do: a server may take that and nothing else."""
        for record in lines.split(b"\n", _PROBE_TRIES)[:-1]:
            with contextlib.suppress(BatchRefused):
                self._post(record + b"\n", 1)
                return
        raise _refuses_everything(refusal)

    def _confirm_rejection(self, record: bytes, refusal: BatchRefused) -> Receipt:
        """Blames a record only if it is refused between two requests that the server takes.

        A server that refuses everything, for a while or for good, must not cost us the records.
        """
        self._prove_server_works(refusal)
        try:
            return self._post(record, 1)
        except BatchRefused as again:
            self._prove_server_works(again)
            return _rejection(again)

    def _prove_server_works(self, refusal: BatchRefused) -> None:
        try:
            self._backend.post(self._probe, 1)
        except BatchRefused:
            raise _refuses_everything(refusal) from None


def _rejection(refusal: BatchRefused) -> Receipt:
    return Receipt([Rejection(0, "too_large" if refusal.status == 413 else "bad_request", str(refusal))])


def _refuses_everything(refusal: BatchRefused) -> Unanswered:
    return Unanswered(f"{refusal}, whatever is sent", status=refusal.status, may_be_content=True)
