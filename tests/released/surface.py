"""Reads what the product offers, the way a user sees it.

`format-1/write.py` reads the release with these same functions, so this file imports nothing internal.
"""

import inspect
import json
import re
import subprocess
import sys

import yaml
from prometheus_client.parser import text_string_to_metric_families

# One process for all the runs, because a start takes far longer than a run.
_RUNNER = """
import contextlib, io, json, os, runpy, sys
for arguments, variables in json.load(sys.stdin):
    sys.argv, before, output = ["otel-bridge", *arguments], dict(os.environ), io.StringIO()
    os.environ.update(variables)
    with contextlib.redirect_stdout(output), contextlib.redirect_stderr(output):
        try:
            runpy.run_module("collector", run_name="__main__")
            status = 0
        except SystemExit as end:
            status = end.code
    os.environ.clear()
    os.environ.update(before)
    print(json.dumps([status, output.getvalue()]))
"""


def run_each(runs, environment):
    """The exit status and output of `otel-bridge`, for each pair of arguments and variables."""
    command, given = [sys.executable, "-c", _RUNNER], json.dumps(runs)
    done = subprocess.run(command, input=given, capture_output=True, text=True, env=environment, timeout=120)
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


def flags_of(commands, environment):
    """By command, each flag's form and default as `--help` gives them: `--settle X (default: 10s)`."""
    runs = [([command, "--help"], {"COLUMNS": "1000", "NO_COLOR": "1"}) for command in commands]
    found = {}
    for command, (status, text) in zip(commands, run_each(runs, environment), strict=True):
        assert status == 0, text
        # What the help calls the operand is no part of an invocation; that it takes one or more is.
        operand = re.search(r"^positional arguments:\n  (\w+)", text, re.MULTILINE)
        found[command] = ["FILE ..."] if operand and f"{operand[1]} [{operand[1]} ...]" in text else []
        for flag, form, about in re.findall(r"^  (--[\w-]+)(, --no-[\w-]+| \w+)?\s+(.*)", text, re.MULTILINE):
            notes = re.findall(r"\(default: [^)]*\)|may be repeated", about)[:1]
            found[command].append(" ".join([flag + (" X" if form.startswith(" ") else form), *notes]))
    return found


def signatures_of(exported):
    """The parameters of the constructor and each public method, without their annotations."""
    found = {}
    for name, method in inspect.getmembers(exported, inspect.isfunction):
        if name == "__init__" or not name.startswith("_"):
            parameters = inspect.signature(method).parameters.values()
            found[name] = [str(each.replace(annotation=each.empty)) for each in parameters]
    return found


def chart_values(repository):
    """Each value's default, by its dotted name."""

    def leaves(prefix, values):
        for key, value in values.items():
            if isinstance(value, dict) and value:
                yield from leaves(f"{prefix}{key}.", value)
            else:
                yield prefix + key, value

    return dict(leaves("", yaml.safe_load((repository / "deploy/helm/otel-bridge/values.yaml").read_bytes())))


def _families(text):
    return [f for f in text_string_to_metric_families(text) if f.name.startswith("otel_bridge_")]


def metric_types(text):
    return {family.name: family.type for family in _families(text)}


def series(text):
    """Each value, by a name such as `spans_lost_total{reason=invalid}`."""
    found = {}
    for sample in (sample for family in _families(text) for sample in family.samples):
        labels = ",".join(f"{name}={value}" for name, value in sorted(sample.labels.items()))
        found[sample.name.removeprefix("otel_bridge_") + (f"{{{labels}}}" if labels else "")] = sample.value
    return found
