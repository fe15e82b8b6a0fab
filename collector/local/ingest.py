"""Writes one request's valid records, reading only the rows that they name."""

import sqlite3
from collections.abc import Sequence

import msgspec

from collector.local import failures, labels
from collector.local.merging import Contradiction, GraphUpdate
from collector.local.refusals import RejectedItem
from collector.local.schema import GRAPH_COLUMNS, ROW_BYTES, AttemptRow, GraphRow
from collector.local.statements import over_rows
from otel_bridge.records.kinds import Record, Step, StepOpen, Value

_decode_attempt = msgspec.json.Decoder(AttemptRow).decode
_encode = msgspec.json.Encoder().encode


def write(sql: sqlite3.Connection, records: Sequence[tuple[int, Record]], now: float) -> list[RejectedItem]:
    """Runs inside a transaction. Returns a rejection for each record that contradicts an earlier one."""
    sql.execute("UPDATE last_revision SET revision = revision + 1")
    revision, last_id, last_value = sql.execute(
        """SELECT revision, (SELECT coalesce(max(id), 0) FROM graphs),
            (SELECT coalesce(max(rowid), 0) FROM contents) FROM last_revision"""
    ).fetchone()
    updates = _resume_stored_graphs(sql, [record for _, record in records], revision)
    conflicts = []
    for index, record in records:
        update = updates.get(record.trace_id)
        if update is None:
            last_id += 1
            graph = GraphRow(last_id, record.trace_id, now, round(now * 1000), revision)
            update = updates[record.trace_id] = GraphUpdate(graph, revision)
        update.graph.received_at = now
        try:
            update.apply(record)
        except Contradiction as conflict:
            conflicts.append(RejectedItem(index, "conflicting_record", str(conflict)))
    _save(sql, list(updates.values()), revision)
    _save_failures(sql, list(updates.values()))
    sql.execute(labels.FILL.format(after="?"), (last_value,))
    return conflicts


def _resume_stored_graphs(
    sql: sqlite3.Connection, records: Sequence[Record], revision: int
) -> dict[str, GraphUpdate]:
    trace_ids = list({(record.trace_id,) for record in records})
    rows = over_rows(sql, f"SELECT {GRAPH_COLUMNS} FROM graphs WHERE trace_id IN ({{}})", trace_ids)
    by_id = {graph.id: GraphUpdate(graph, revision) for graph in (GraphRow(*row) for row in rows)}
    updates = {update.graph.trace_id: update for update in by_id.values()}

    attempts, contents = set(), set()
    for record in records:
        if update := updates.get(record.trace_id):
            if isinstance(record, Step | StepOpen):
                attempts.add((update.graph.id, record.path, record.attempt))
            elif isinstance(record, Value):
                contents.add((update.graph.id, record.content_id))

    # CROSS JOIN fixes the order: from each named key into the index, never a scan of the table.
    held_attempts = """SELECT graph, document FROM ({}) CROSS JOIN attempts
        ON graph = column1 AND path = column2 AND attempt = column3"""
    held_paths = """SELECT column1, column2 FROM ({})
        WHERE EXISTS (SELECT 1 FROM attempts WHERE graph = column1 AND path = column2)"""
    held_contents = """SELECT graph, content_id FROM ({}) CROSS JOIN contents
        ON graph = column1 AND content_id = column2"""
    for graph_id, document in over_rows(sql, held_attempts, list(attempts)):
        attempt = _decode_attempt(document)
        by_id[graph_id].attempts[attempt.path, attempt.attempt] = attempt
    for graph_id, path in over_rows(sql, held_paths, list({key[:2] for key in attempts})):
        by_id[graph_id].paths.add(path)
    for graph_id, content_id in over_rows(sql, held_contents, list(contents)):
        by_id[graph_id].content_ids.add(content_id)
    return updates


def _save(sql: sqlite3.Connection, updates: Sequence[GraphUpdate], revision: int) -> None:
    graphs, attempts, contents, services = [], [], [], []
    for update in updates:
        graph = update.graph
        for attempt in update.changed_attempts():
            document = _encode(attempt)
            attempts.append((graph.id, attempt.path, attempt.attempt, document.decode()))
            graph.stored_bytes += ROW_BYTES + len(document)
        for content_id, retained in update.new_contents.items():
            contents.append((graph.id, content_id, revision, retained))
            graph.stored_bytes += ROW_BYTES + len(retained)
        services += [(graph.id, service) for service in update.services - {None}]
        graphs.append(msgspec.structs.astuple(graph))
    over_rows(sql, f"REPLACE INTO graphs ({GRAPH_COLUMNS}) {{}}", graphs)
    over_rows(sql, "REPLACE INTO attempts (graph, path, attempt, document) {}", attempts)
    over_rows(sql, "INSERT INTO contents (graph, content_id, revision, bytes) {}", contents)
    over_rows(sql, "INSERT OR IGNORE INTO services (graph, service) {}", services)
    changed = [(update.graph.id,) for update in updates if update.graph.revision == revision]
    over_rows(sql, "INSERT OR IGNORE INTO uncounted (graph) {}", changed)


def _save_failures(sql: sqlite3.Connection, updates: Sequence[GraphUpdate]) -> None:
    failed, to_judge = [], set()
    for update in updates:
        graph = update.graph
        for attempt in update.changed_attempts() if graph.error_count else ():
            if attempt.status == "error":
                failed.append((graph.id, attempt.path, attempt.attempt, attempt.started_us))
                if graph.retry_count:
                    to_judge.add((graph.id, attempt.path, attempt.path))
            if attempt.attempt:  # The step and all below it: hex digits sort before `g`.
                to_judge.add((graph.id, attempt.path, attempt.path + "g"))
    over_rows(sql, "REPLACE INTO failures (graph, path, attempt, started_us) {}", failed)
    over_rows(sql, failures.REMOVE_RETRIED, list(to_judge))
