"""The format of `records.db`, and the types that its rows are read into.

- A graph's row is made by its first record of any kind, and holds all that a list shows or filters
  on. Its counts are kept up record by record, so neither writing nor listing reads a whole graph.
- A revision numbers a write to the database. Each row has the revision that last changed it, which is
  how a reader asks for what is new.
- A value is kept as bytes, once per graph. Its encoding is the handle's: the text `1` and the JSON `1`
  share a content id.
- `services` has a graph's own service and that of each span entry among its values.
- `labels` has each `session_id` and `work_id` among its values.
- `failures` has the failed attempts that no retry has followed.
- `uncounted` has the graphs that changed since the `retry_` tables took them in: see `retries/sums.py`.
- `works` has the steps of counted graphs that may be joined to other graphs' steps, by their `work_id`.
"""

import msgspec

from collector.local import failures, labels
from otel_bridge.records.kinds import Handle, Slot

_FIGURES_OF_FORMAT_3 = """
        steps REAL, attempts REAL, failed_attempts REAL, retried REAL, recovered REAL, gave_up REAL,
        pending REAL, hidden_retries REAL, wasted_us REAL, input_tokens REAL, output_tokens REAL,
        wasted_tokens REAL, cost_usd REAL, wasted_usd REAL, unpriced_tokens REAL, graphs REAL,
        sampled_graphs REAL"""
MIGRATIONS = (
    """
    CREATE TABLE last_revision (revision INTEGER NOT NULL);
    INSERT INTO last_revision VALUES (0);

    CREATE TABLE graphs (
        id INTEGER PRIMARY KEY,
        trace_id TEXT NOT NULL UNIQUE,
        received_at REAL NOT NULL,
        sort_ms INTEGER NOT NULL,
        revision INTEGER NOT NULL,
        format_version INTEGER,
        started_at TEXT,
        tags TEXT NOT NULL,
        service TEXT,
        otel_trace_id TEXT,
        root_attempt INTEGER NOT NULL,
        name TEXT,
        folded_name TEXT,
        status TEXT NOT NULL,
        first_us INTEGER,
        last_us INTEGER,
        step_count INTEGER NOT NULL,
        attempt_count INTEGER NOT NULL,
        retry_count INTEGER NOT NULL,
        error_count INTEGER NOT NULL,
        in_flight_count INTEGER NOT NULL,
        closed INTEGER NOT NULL,
        records_lost INTEGER NOT NULL,
        truncated INTEGER NOT NULL,
        stored_bytes INTEGER NOT NULL
    );
    CREATE INDEX graphs_by_start ON graphs (sort_ms);
    CREATE INDEX graphs_by_service ON graphs (service, sort_ms);
    CREATE INDEX graphs_by_otel_trace ON graphs (otel_trace_id, sort_ms);
    CREATE INDEX graphs_by_arrival ON graphs (received_at, revision);

    CREATE TABLE attempts (
        graph INTEGER NOT NULL,
        path TEXT NOT NULL,
        attempt INTEGER NOT NULL,
        document TEXT NOT NULL,
        PRIMARY KEY (graph, path, attempt)
    ) WITHOUT ROWID;

    CREATE TABLE contents (
        graph INTEGER NOT NULL,
        content_id TEXT NOT NULL,
        revision INTEGER NOT NULL,
        bytes BLOB NOT NULL,
        UNIQUE (graph, content_id)
    )
    """,
    f"""
    -- Damaged tags must not stop a salvage.
    ALTER TABLE graphs ADD COLUMN session_id TEXT
        AS (CASE WHEN json_valid(tags) THEN json_extract(tags, '$."session.id"') END);
    ALTER TABLE graphs ADD COLUMN sort_us INTEGER AS (coalesce(last_us - first_us, -1));
    CREATE INDEX graphs_by_session ON graphs (session_id, sort_ms) WHERE session_id IS NOT NULL;
    CREATE INDEX graphs_by_duration ON graphs (sort_us);
    DROP INDEX graphs_by_service;

    CREATE TABLE failures (
        graph INTEGER NOT NULL,
        path TEXT NOT NULL,
        attempt INTEGER NOT NULL,
        started_us INTEGER NOT NULL,
        UNIQUE (graph, path, attempt)
    );
    {";".join(failures.FILL)};

    CREATE TABLE services (
        graph INTEGER NOT NULL,
        service TEXT NOT NULL,
        PRIMARY KEY (graph, service)
    ) WITHOUT ROWID;
    INSERT INTO services SELECT id, service FROM graphs WHERE service IS NOT NULL;
    INSERT OR IGNORE INTO services SELECT graph, json_extract(logs, '$[0].service')
        FROM (SELECT graph, CAST(bytes AS TEXT) AS logs FROM contents)
        WHERE CASE WHEN logs LIKE '[%' AND json_valid(logs)
            THEN json_extract(logs, '$[0].type') = 'span' AND json_type(logs, '$[0].service') = 'text' END;
    CREATE INDEX services_by_name ON services (service);

    CREATE TABLE uncounted (graph INTEGER PRIMARY KEY)
    """,
    f"""
    -- These only held what can be counted again.
    DROP TABLE IF EXISTS retry_subjects;
    DROP TABLE IF EXISTS retry_shares;
    DROP TABLE IF EXISTS retry_sums;
    -- A digest of the prices with which the graphs were counted.
    ALTER TABLE last_revision ADD COLUMN prices TEXT;

    CREATE TABLE retry_subjects (
        id INTEGER PRIMARY KEY,
        kind TEXT NOT NULL,
        key TEXT NOT NULL UNIQUE,
        shares INTEGER NOT NULL DEFAULT 0
    );
    CREATE INDEX unused_retry_subjects ON retry_subjects (id) WHERE shares = 0;

    CREATE TABLE retry_shares (
        graph INTEGER NOT NULL,
        subject INTEGER NOT NULL,
        sort_ms INTEGER NOT NULL,
        {_FIGURES_OF_FORMAT_3},
        calls INTEGER, example_us REAL, example TEXT, path TEXT, layer_attempts TEXT,
        PRIMARY KEY (graph, subject)
    ) WITHOUT ROWID;
    CREATE INDEX retry_examples ON retry_shares (
        subject, sort_ms, retried, recovered, gave_up, wasted_us, wasted_tokens, wasted_usd,
        calls, example_us, example, path, layer_attempts
    ) WHERE example IS NOT NULL;

    CREATE TABLE retry_sums (
        shift INTEGER NOT NULL,
        period INTEGER NOT NULL,
        subject INTEGER NOT NULL,
        {_FIGURES_OF_FORMAT_3},
        shares INTEGER,
        PRIMARY KEY (shift, period, subject)
    ) WITHOUT ROWID;
    CREATE INDEX empty_retry_sums ON retry_sums (shift) WHERE shares = 0;

    CREATE TABLE works (graph INTEGER NOT NULL, work_id TEXT NOT NULL, piece TEXT NOT NULL);
    CREATE INDEX works_by_graph ON works (graph);
    CREATE INDEX works_by_id ON works (work_id, graph);

    CREATE TABLE labels (
        graph INTEGER NOT NULL, kind TEXT NOT NULL, label TEXT NOT NULL, PRIMARY KEY (graph, kind, label)
    ) WITHOUT ROWID;
    CREATE INDEX graphs_by_label ON labels (kind, label);
    {labels.FILL.format(after=0)};

    ALTER TABLE graphs ADD COLUMN last_open_us INTEGER NOT NULL DEFAULT 0;
    UPDATE graphs
        SET last_open_us = (SELECT coalesce(max({failures.STARTED}), 0) FROM attempts WHERE graph = id)
        WHERE in_flight_count > 0;
    DROP INDEX graphs_by_duration;
    CREATE INDEX graphs_by_duration ON graphs (in_flight_count, sort_us)
    """,
)

IN_FLIGHT = "in_flight"
# About what a row costs beyond its document or bytes: keys, index entries and page slack.
ROW_BYTES = 200


class GraphRow(msgspec.Struct, gc=False):
    """A row of `graphs`."""

    id: int
    trace_id: str
    received_at: float  # Of the latest record, on our clock.
    sort_ms: int  # The start; until the trace-open comes, the first arrival.
    revision: int
    format_version: int | None = None
    started_at: str | None = None
    tags: str = "{}"
    service: str | None = None
    otel_trace_id: str | None = None
    root_attempt: int = 0  # The root's highest attempt, which gives the name and the status.
    name: str | None = None
    folded_name: str | None = None  # SQLite folds the case of ASCII only.
    status: str = IN_FLIGHT
    first_us: int | None = None  # The extent of the completed attempts.
    last_us: int | None = None
    last_open_us: int = 0  # The latest start of an attempt that was in flight.
    step_count: int = 0
    attempt_count: int = 0
    retry_count: int = 0
    error_count: int = 0
    in_flight_count: int = 0
    closed: int = 0
    records_lost: int = 0
    truncated: int = 0
    stored_bytes: int = ROW_BYTES  # An estimate, which tells retention how many graphs to remove at once.


GRAPH_COLUMNS = ", ".join(GraphRow.__struct_fields__)


class AttemptRow(msgspec.Struct, omit_defaults=True, gc=False):
    """The JSON in `attempts.document`: an attempt's open and completion records, merged."""

    path: str
    attempt: int
    revision: int
    name: str
    started_us: int
    status: str
    parent_name: str | None = None
    duration_us: int | None = None
    error_class: str | None = None
    declared_retryable: bool = False
    continues_retry: bool = False
    slots: dict[Slot, Handle] = {}
