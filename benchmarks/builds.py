"""Other builds of otel-bridge to measure beside this one. Each is a folder to run the program from."""

import shutil
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

from support.program import REPOSITORY

RELEASED = "8c51651"
_scratch = tempfile.TemporaryDirectory(prefix="otel-bridge-builds-")


@cache
def released() -> Path:
    """The latest release, with its native module."""
    source, installed = Path(_scratch.name, "source"), Path(_scratch.name, "released")
    subprocess.run(["git", "clone", "--quiet", "--no-checkout", REPOSITORY, source], check=True)
    subprocess.run(["git", "-C", source, "checkout", "--quiet", RELEASED], check=True)
    install = "-m", "pip", "install", "--quiet", "--no-deps", "--target", installed, source
    subprocess.run([sys.executable, *install], check=True)
    if not any(installed.glob("otel_bridge/native/*.so")):
        raise SystemExit("the release was built without its native module: install a C compiler")
    return installed


@cache
def without_native() -> Path:
    folder = Path(_scratch.name, "without-native")
    for package in ("collector", "otel_bridge"):
        shutil.copytree(REPOSITORY / package, folder / package, ignore=shutil.ignore_patterns("*.so"))
    return folder


def variables(build: Path) -> dict[str, str]:
    """They make Python import the product from `build`, and the rest from this checkout."""
    return {"PYTHONPATH": f"{build}:{REPOSITORY}", "PYTHONSAFEPATH": "1"}
