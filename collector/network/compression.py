"""Decompresses a request body within a size limit."""

import io
import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import cramjam
import lz4.frame
from isal import igzip, igzip_lib

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

# Told of each piece of the result before the next is made. It raises to stop the work.
Reserve = Callable[[int], None]

_CHUNK_BYTES = 1 << 20
_INPUT_BYTES = 16 << 10
# An empty frame is a few bytes, and costs microseconds.
_MAX_FRAMES = 20_000
_SNAPPY_STREAM = b"\xff\x06\x00\x00sNaPpY"
# lz4 raises RuntimeError.
_DAMAGE = (OSError, EOFError, RuntimeError, igzip_lib.IsalError, zstd.ZstdError, cramjam.DecompressionError)


class _OverLimit(Exception):
    pass


def decompress(encoding: str, body: bytes, limit: int, reserve: Reserve = lambda size: None) -> bytes | None:
    """None if the result is over `limit`. Raises ValueError if the body is not in that encoding."""
    total = 0

    def count(size: int) -> None:
        nonlocal total
        if (total := total + size) > limit:
            raise _OverLimit
        reserve(size)

    try:
        return b"".join(ENCODINGS[encoding](body, count)) if body else b""
    except _OverLimit:
        return None
    except _DAMAGE as error:  # type: ignore[misc]
        raise ValueError(f"the body is not whole {encoding}: {error}") from None


gunzip = partial(decompress, "gzip")


def _gzip(body: bytes, count: Reserve) -> Iterator[bytes]:
    # The standard reader takes many seconds over a body of empty members or padding.
    with igzip.IGzipFile(fileobj=io.BytesIO(body)) as file:  # type: ignore[no-untyped-call]
        while chunk := file.read(_CHUNK_BYTES):
            count(len(chunk))
            yield chunk


def _frames(new_decompressor: Callable[[], Any], body: bytes, count: Reserve) -> Iterator[bytes]:
    source, unread = io.BytesIO(body), b""
    for _ in range(_MAX_FRAMES):
        frame = new_decompressor()
        while not frame.eof:
            if frame.needs_input and not (unread := unread or source.read(_INPUT_BYTES)):
                raise EOFError("it ends early")
            chunk, unread = frame.decompress(unread, _CHUNK_BYTES), b""
            count(len(chunk))
            yield chunk
        if not (unread := frame.unused_data or source.read(_INPUT_BYTES)):
            return
    raise _too_many_frames()


def _snappy(body: bytes, count: Reserve) -> Iterator[bytes]:
    # Older Collectors send the framed format under this name.
    if body.startswith(_SNAPPY_STREAM):
        yield from _framed_snappy(body, count)
    else:
        count(cramjam.snappy.decompress_raw_len(body))
        yield bytes(cramjam.snappy.decompress_raw(body))


def _framed_snappy(body: bytes, count: Reserve) -> Iterator[bytes]:
    """cramjam has no bounded reader, so it is given one frame at a time: a type, a length and 64 KiB."""
    source = io.BytesIO(body)
    for _ in range(_MAX_FRAMES):
        if not (head := source.read(4)):
            return
        frame = head + source.read(int.from_bytes(head[1:], "little"))
        chunk = bytes(cramjam.snappy.decompress(_SNAPPY_STREAM + frame))
        count(len(chunk))
        yield chunk
    raise _too_many_frames()


def _too_many_frames() -> ValueError:
    return ValueError(f"the body has more than {_MAX_FRAMES:,} compressed frames")


_zlib = partial(_frames, partial(igzip_lib.IgzipDecompressor, igzip_lib.DECOMP_ZLIB))

# By Content-Encoding: those that the OpenTelemetry Collector's receiver takes.
ENCODINGS: dict[str, Callable[[bytes, Reserve], Iterator[bytes]]] = {
    "gzip": _gzip,
    "zstd": partial(_frames, zstd.ZstdDecompressor),
    "deflate": _zlib,
    "zlib": _zlib,
    "snappy": _snappy,
    "x-snappy-framed": _framed_snappy,
    "lz4": partial(_frames, lz4.frame.LZ4FrameDecompressor),
}
