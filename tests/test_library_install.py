"""The library installs as docs/exporter.md says, and the docs' examples run on the oldest SDK."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import tomllib

import pytest

from support.program import REPOSITORY, environment


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (REPOSITORY / page).read_text(), re.DOTALL)


LIBRARY, DEPENDENCIES = map(shlex.split, blocks("docs/exporter.md", "sh")[0].splitlines())
README_EXAMPLE = f"""
from opentelemetry.sdk.trace import TracerProvider
provider = TracerProvider()
{blocks("README.md", "python")[0]}
provider.get_tracer("app").start_span("work").end()
"""
LOGS_EXAMPLE = f"""
{blocks("docs/exporter.md", "python")[0].replace("…", "k3y")}
import logging
from opentelemetry.sdk._logs import LoggingHandler
logging.getLogger("app").addHandler(LoggingHandler(logger_provider=logger_provider))
with tracer_provider.get_tracer("app").start_as_current_span("work"):
    logging.getLogger("app").warning("hello")
"""


def test_the_documented_dependencies_have_the_bounds_of_pyproject():
    project = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]
    assert set(DEPENDENCIES[2:]) < set(project["dependencies"])


@pytest.mark.skipif(not os.environ.get("TEST_INSTALL"), reason="needs a package index: run make test-install")
def test_the_examples_run_on_the_oldest_sdk_without_grpc_or_protobuf(backend, tmp_path):
    source, python = tmp_path / "source", tmp_path / "venv/bin/python"
    shutil.copytree(REPOSITORY, source, ignore=shutil.ignore_patterns(".*", "build", "*.so"))
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "venv"], check=True)
    for command in LIBRARY, [word.replace("sdk>=", "sdk==") for word in DEPENDENCIES]:
        subprocess.run([python, "-m", *command], check=True, cwd=source, env=os.environ | {"CC": "false"})
    installed = subprocess.check_output([python, "-m", "pip", "freeze"], text=True)
    assert "grpcio" not in installed and "protobuf" not in installed

    for example in README_EXAMPLE, LOGS_EXAMPLE:
        code, endpoints = re.subn(r"https://[\w.]+", backend.url, example)
        assert endpoints == 1
        done = subprocess.run(
            [python, "-c", code], cwd=tmp_path, env=environment(PYTHONPATH=""), capture_output=True, text=True
        )
        assert (done.returncode, done.stderr) == (0, "")
    plain, with_logs = backend.graphs(closed=2).values()
    assert plain.outline() == with_logs.outline() == ["0 work"]
    assert with_logs.slot("work", "logs")[1]["body"] == "hello"
