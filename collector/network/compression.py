"""Decompresses a request body within a size limit."""

import io
from collections.abc import Callable

from isal import igzip, isal_zlib

_CHUNK_BYTES = 1 << 20


def gunzip(body: bytes, limit: int, reserve: Callable[[int], None] = lambda size: None) -> bytes | None:
    """None if the result is over `limit`. Raises ValueError if the body is not gzip."""
    chunks, size = [], 0
    try:
        # The standard reader takes many seconds over a body of empty members or padding.
        with igzip.IGzipFile(fileobj=io.BytesIO(body)) as file:  # type: ignore[no-untyped-call]
            while chunk := file.read(_CHUNK_BYTES):
                size += len(chunk)
                if size > limit:
                    return None
                reserve(len(chunk))
                chunks.append(chunk)
    except (OSError, EOFError, isal_zlib.error) as error:  # type: ignore[misc]
        raise ValueError(f"the body is not whole gzip: {error}") from None
    return b"".join(chunks)
