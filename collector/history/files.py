"""Finds the files that the operands name, and opens each as decompressed bytes."""

import gzip
import io
import os
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from collector.otlp.requests import Undecodable
from otel_bridge.errors import BridgeError

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

# The most that is held at once: one JSON document, or one protobuf message.
MAX_DOCUMENT = 256 << 20
ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
_GZIP_MAGIC = b"\x1f\x8b"
_HEAD_BYTES = 4096


class InputFile(NamedTuple):
    # None for standard input.
    path: Path | None
    # A file that was only found in a folder need not hold traces.
    is_named: bool

    @property
    def name(self) -> str:
        return str(self.path or "standard input")

    @property
    def size(self) -> int | None:
        return self.path.stat().st_size if self.path and self.path.is_file() else None


def find_sources(operands: Iterable[str]) -> list[InputFile]:
    """Each file once, in an order that does not depend on the order of the operands."""
    found: dict[str, InputFile] = {}
    for operand in operands:
        if operand == "-":
            found[""] = InputFile(None, True)
        elif os.path.isdir(operand):
            for file in _files_below(operand):
                found.setdefault(os.path.realpath(file), InputFile(file, False))
        elif os.path.exists(operand):
            found[os.path.realpath(operand)] = InputFile(Path(operand), True)
        else:
            raise BridgeError(f"{operand}: no such file or folder")
    return [found[key] for key in sorted(found)]


def _files_below(top: str) -> Iterator[Path]:
    def fail(error: OSError) -> None:
        raise BridgeError(f"{error.filename}: {error.strerror}")

    visited = set()
    for folder, folders, names in os.walk(top, onerror=fail, followlinks=True):
        visited.add(os.path.realpath(folder))
        folders[:] = [
            name
            for name in folders
            if not name.startswith(".") and os.path.realpath(Path(folder, name)) not in visited
        ]
        files = (Path(folder, name) for name in names if not name.startswith("."))
        # A pipe would block. A broken link stays in, to be reported.
        yield from (file for file in files if file.is_file() or not file.exists())


class Content(io.RawIOBase):
    """Bytes whose `head` can be looked at first. A failure ends them, so that what came before is kept."""

    def __init__(self, read: Callable[[int], bytes], on_read: Callable[[int], None] | None = None) -> None:
        self._read = read
        self._on_read = on_read
        self.failure: str | None = None
        self.head = b""
        while len(self.head) < _HEAD_BYTES and (more := self._next(_HEAD_BYTES)):
            self.head += more
        self._unread = self.head

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data, self._unread = self._unread[: len(buffer)], self._unread[len(buffer) :]
        data = data or self._next(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def _next(self, size: int) -> bytes:
        try:
            data = b"" if self.failure else self._read(size)
        except EOFError:
            self.failure = "the compressed data is cut short"
            return b""
        except (OSError, zlib.error, zstd.ZstdError) as error:
            self.failure = f"cannot read to the end: {error}"
            return b""
        if self._on_read:
            self._on_read(len(data))
        return data


@contextmanager
def opened(source: InputFile, on_read: Callable[[int], None]) -> Iterator[Content]:
    """`on_read` is given the sizes read from the file itself, before decompression."""
    with ExitStack() as stack:
        file: Any = stack.enter_context(source.path.open("rb")) if source.path else sys.stdin.buffer
        content = Content(file.read1, on_read)
        if content.head.startswith(_GZIP_MAGIC):
            content = Content(stack.enter_context(gzip.open(io.BufferedReader(content))).read1)
        elif content.head.startswith(ZSTD_MAGIC):
            content = Content(stack.enter_context(zstd.ZstdFile(io.BufferedReader(content))).read1)
        yield content


def decompressed(body: bytes) -> bytes:
    """The Collector's file exporter compresses each message by itself."""
    if not body.startswith(ZSTD_MAGIC):
        return body
    decompressor = zstd.ZstdDecompressor()
    try:
        plain = decompressor.decompress(body, MAX_DOCUMENT)
    except zstd.ZstdError as error:
        raise Undecodable(str(error)) from None
    if not decompressor.eof:
        raise Undecodable(f"a compressed message is cut short, or holds over {MAX_DOCUMENT >> 20} MiB")
    return plain
