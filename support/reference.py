"""Real captures, public trace files and an independent checker, which are kept outside the repository."""

import os
from pathlib import Path

import pytest

from support.program import REPOSITORY

REFERENCE = Path(os.environ.get("REFERENCE_DATA", REPOSITORY.parent / "shared"))
CAPTURES, PUBLIC, TOOLS = REFERENCE / "corpus/captures", REFERENCE / "corpus/public", REFERENCE / "tools"

CAPTURE_FOLDERS = sorted(REFERENCE.glob("corpus/*captures/*/"))
CASE_FOLDERS = [REFERENCE / "corpus/cases", *sorted(REFERENCE.glob("corpus/more-cases/*/"))]

# With REQUIRE_REFERENCE set, as in CI, the tests run and fail.
needs_reference = pytest.mark.skipif(
    not (CAPTURES.is_dir() or os.environ.get("REQUIRE_REFERENCE")),
    reason="needs the reference traces and checker: set REFERENCE_DATA to their folder",
)
