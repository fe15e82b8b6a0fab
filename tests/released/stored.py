"""Reads the files in `format-1/`."""

import gzip
import json
from pathlib import Path

FOLDER = Path(__file__).with_name("format-1")


def read(name):
    content = (FOLDER / name).read_bytes()
    return gzip.decompress(content) if name.endswith(".gz") else content


def read_json(name):
    return json.loads(read(name))


def read_records(name):
    return [json.loads(line) for line in read(name).splitlines()]


def restore(database, directory):
    """Makes a data directory that holds a copy of a released database."""
    directory.mkdir(mode=0o700, exist_ok=True)
    (directory / database).touch(mode=0o600)
    (directory / database).write_bytes(read(database + ".gz"))
    return directory


def graph_id(trace):
    return f"{trace:032x}"
