"""A name means one thing."""

import re
from collections import Counter

from support.program import REPOSITORY


def test_no_two_public_classes_have_one_name():
    files = (
        file for package in ("otel_bridge", "collector") for file in (REPOSITORY / package).rglob("*.py")
    )
    names = Counter(
        name for file in files for name in re.findall(r"(?m)^class ([A-Z]\w*)", file.read_text("utf-8"))
    )
    assert len(names) > 100 and [name for name, uses in names.items() if uses > 1] == []
