"""Errors for a whole request, and for one record of it."""

import msgspec


class Refusal(Exception):
    """Ends a request with an HTTP status and a JSON error."""

    def __init__(self, status: int, code: str, message: str, headers: dict[str, str] | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.code = code
        self.headers = headers or {}


class RejectedItem(msgspec.Struct, gc=False):
    index: int
    code: str
    message: str
