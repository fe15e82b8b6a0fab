"""Keeps the spans and log records of a trace that could not be placed, as OTLP files that `import` reads."""

from collections.abc import Sequence
from pathlib import Path

from collector.otlp.envelope import Envelope
from collector.otlp.requests import SIGNALS, unpack_groups
from collector.storage.budget import DiskBudget
from collector.storage.checksums import checksum
from collector.storage.rejected import UNPLACED_FOLDER, kept_bytes, write_privately
from collector.storage.traces import SpanChunk


def keep_unplaced(directory: Path, budget: DiskBudget, trace_id: bytes, chunks: Sequence[SpanChunk]) -> Path:
    """The folder, once the files are on disk. Raises OSError."""
    folder, files = directory / UNPLACED_FOLDER, {}
    for signal in SIGNALS:
        if body := b"".join(_request(chunk) for chunk in chunks if chunk.signal == signal.number):
            # Named after its content, so that trying again leaves no second copy.
            files[folder / f"{trace_id.hex()}-{checksum(b'', body):08x}.{signal.subject}.pb"] = body
    size, (rejected, unplaced) = sum(map(len, files.values())), kept_bytes(directory)
    if unplaced + size > min(budget.unplaced, budget.rejected - rejected):
        raise OSError("max-disk has no room to keep it")
    folder.mkdir(mode=0o700, exist_ok=True)
    for file, body in files.items():
        write_privately(file, [body], draft=folder / ".draft")
    return folder


def _request(chunk: SpanChunk) -> bytes:
    request = Envelope()
    for group in unpack_groups(chunk.body):
        resource, resource_schema_url, scope, scope_schema_url = group.origin
        scopes = request.resources.add(resource=[resource], schema_url=resource_schema_url).scopes
        scopes.add(scope=[scope], schema_url=scope_schema_url, items=group.items)
    return bytes(request.SerializeToString())
