"""Reads the files that each release wrote."""

import gzip
import json
from pathlib import Path
from typing import NamedTuple

from tests.released import surface


class Release(NamedTuple):
    folder: str

    def read(self, name):
        content = Path(__file__).with_name(self.folder).joinpath(name).read_bytes()
        return gzip.decompress(content) if name.endswith(".gz") else content

    def read_json(self, name):
        return json.loads(self.read(name))

    def read_records(self, name):
        return [json.loads(line) for line in self.read(name).splitlines()]

    def restore(self, database, directory, stored_as=None):
        """Makes a data directory that holds a copy of a released database."""
        directory.mkdir(mode=0o700, exist_ok=True)
        (directory / database).touch(mode=0o600)
        (directory / database).write_bytes(self.read((stored_as or database) + ".gz"))
        return directory

    @property
    def metrics(self):
        return self.read("metrics.txt").decode()

    @property
    def counted(self):
        return surface.series(self.metrics)


RELEASES = FORMAT_1, FORMAT_2 = Release("format-1"), Release("format-2")


def graph_id(trace):
    return f"{trace:032x}"
