"""Keeps `failures`: the failed attempts that no retry has followed, of their own step or of one above.

A root can be ok above them, as when it only starts a workflow or queues a job.
"""

from otel_bridge.records.paths import ORDINAL_DIGITS

# A damaged document must not stop a salvage.
_FIELD = "CASE WHEN json_valid(document) THEN json_extract(document, '$.{}') END"
STARTED, _STATUS = _FIELD.format("started_us"), _FIELD.format("status")

# Records do not say which attempt a child belongs to, so a child that started before an ancestor's
# last attempt is taken to be of an earlier one.
_WAS_RETRIED = f"""EXISTS (
    WITH RECURSIVE line (path) AS (
        SELECT failures.path
        UNION ALL
        SELECT substr(path, 1, length(path) - {ORDINAL_DIGITS}) FROM line WHERE path != ''
    )
    SELECT 1 FROM line WHERE (
        SELECT CASE path WHEN failures.path THEN attempt > failures.attempt
            ELSE {STARTED} > failures.started_us END
        FROM attempts WHERE graph = failures.graph AND path = line.path AND attempt > 0
        ORDER BY attempt DESC LIMIT 1
    )
)"""

# Statements that fill the table from `attempts`.
FILL = (
    f"INSERT OR IGNORE INTO failures SELECT graph, path, attempt, {STARTED} FROM attempts"
    f" WHERE {_STATUS} = 'error'",
    f"DELETE FROM failures WHERE {_WAS_RETRIED}",
)

# Takes rows of (graph, first path, last path), and judges each failure in those ranges once.
REMOVE_RETRIED = f"""DELETE FROM failures WHERE rowid IN (
    SELECT failures.rowid FROM ({{}}) CROSS JOIN failures
    ON graph = column1 AND path BETWEEN column2 AND column3
) AND {_WAS_RETRIED}"""
