"""The optional Cython module. Without it the same bytes come out, more slowly."""

from contextlib import suppress
from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from otel_bridge.native import _speedups as speedups
else:
    speedups = None
    with suppress(ImportError):
        speedups = import_module("otel_bridge.native._speedups")

IS_BUILT = speedups is not None

__all__ = ["IS_BUILT", "speedups"]
