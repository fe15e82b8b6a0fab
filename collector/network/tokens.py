"""Checks a bearer token."""

import hmac


def bears_token(authorization: str | None, token: str) -> bool:
    scheme, _, offered = (authorization or "").partition(" ")
    matches = hmac.compare_digest(offered.strip().encode(errors="replace"), token.encode())
    return matches and scheme.lower() == "bearer"
