"""Makes the salvaged rows of records.db agree with each other."""

import hashlib
import sqlite3

import msgspec

from collector.local import failures, labels
from collector.local.retention import GRAPH_TABLES
from collector.local.retries import sums
from collector.local.schema import AttemptRow


def repair(sql: sqlite3.Connection, incomplete: set[str]) -> list[str]:
    """A graph that lacks attempts is removed whole: its counts could no longer be kept up."""
    sql.create_function("is_attempt", 1, _is_attempt)
    sql.create_function("sha256", 1, lambda value: hashlib.sha256(value).hexdigest())
    sql.execute("DELETE FROM attempts WHERE NOT is_attempt(CAST(document AS BLOB))")
    values = sql.execute("DELETE FROM contents WHERE content_id != sha256(CAST(bytes AS BLOB))").rowcount
    graphs = sql.execute(
        """DELETE FROM graphs WHERE NOT json_valid(tags)
           OR attempt_count > (SELECT count(*) FROM attempts WHERE graph = graphs.id)"""
    ).rowcount
    for table in GRAPH_TABLES:
        sql.execute(f"DELETE FROM {table} WHERE graph NOT IN (SELECT id FROM graphs)")
    sql.execute("INSERT OR IGNORE INTO services SELECT id, service FROM graphs")
    for statement in (*failures.FILL, labels.FILL.format(after=0)):
        sql.execute(statement)
    (latest,) = sql.execute("SELECT coalesce(max(revision), 0) FROM graphs").fetchone()
    sql.execute("UPDATE last_revision SET revision = max(revision, ?)", (latest,))
    sums.start_over(sql)
    losses = []
    for number, table, noun in ((graphs, "graphs", "graphs"), (values, "contents", "values")):
        if table in incomplete:
            losses.append(f"an unknown number of {noun} could not be read")
        if number:
            losses.append(f"{number} damaged {noun} were removed")
    if "services" in incomplete:
        losses.append("some graphs may be listed under their own service only")
    return losses


def _is_attempt(document: bytes) -> bool:
    try:
        msgspec.json.decode(document, type=AttemptRow)
    except (msgspec.DecodeError, UnicodeDecodeError):
        return False
    return True
