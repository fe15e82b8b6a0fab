"""The format of collector.db. A released migration is never edited: a change is a further one."""

# Times are on the wait clock (`pipeline/clock.py`), except `outbox.queued_at`.
MIGRATIONS = [
    """
    CREATE TABLE state (books TEXT NOT NULL, clock REAL NOT NULL);
    INSERT INTO state VALUES ('{}', 0);

    -- Exactly one of `due` and `forget_at` is set. `due_by` bounds the wait of a trace that never
    -- falls silent.
    CREATE TABLE traces (
        id INTEGER PRIMARY KEY,
        trace_id BLOB NOT NULL UNIQUE,
        last_arrival REAL NOT NULL,
        due REAL,
        due_by REAL,
        forget_at REAL,
        waiting_spans INTEGER NOT NULL,
        waiting_bytes INTEGER NOT NULL,
        refused INTEGER NOT NULL
    );
    CREATE INDEX traces_by_due ON traces (due) WHERE due IS NOT NULL;
    CREATE INDEX traces_by_forget_at ON traces (forget_at) WHERE forget_at IS NOT NULL;

    -- One request's share of one trace: a MessagePack list of `otlp.requests.Group`.
    CREATE TABLE pieces (
        id INTEGER PRIMARY KEY,
        trace INTEGER NOT NULL,
        signal INTEGER NOT NULL,
        arrived REAL NOT NULL,
        body BLOB NOT NULL
    );
    CREATE INDEX pieces_by_trace ON pieces (trace);

    -- A MessagePack `Ledger`.
    CREATE TABLE ledgers (trace INTEGER PRIMARY KEY, body BLOB NOT NULL);

    -- An `OutboxEntry`. Its body is an LZ4 block, and `size` its length before that.
    CREATE TABLE outbox (
        id INTEGER PRIMARY KEY,
        graph_id TEXT NOT NULL,
        records INTEGER NOT NULL,
        size INTEGER NOT NULL,
        queued_at REAL NOT NULL,
        counts_loss INTEGER NOT NULL,
        closing_lost INTEGER,
        closing_truncated INTEGER,
        body BLOB NOT NULL
    );
    -- Records that the backend rejected, by graph, until the graph's trace-close is built.
    CREATE TABLE rejections (graph_id TEXT PRIMARY KEY, records INTEGER NOT NULL) WITHOUT ROWID;

    -- What this store is called in Kafka's commit metadata.
    CREATE TABLE identity (name TEXT NOT NULL);
    INSERT INTO identity VALUES (lower(hex(randomblob(8))));
    -- A MessagePack `kafka.staging.Staged`: messages of one partition whose commit is not confirmed.
    CREATE TABLE staged (topic TEXT, number INTEGER, body BLOB NOT NULL, PRIMARY KEY (topic, number))
    """,
    """
    ALTER TABLE pieces RENAME TO chunks;
    ALTER TABLE chunks ADD COLUMN is_indexed INTEGER NOT NULL DEFAULT 0;
    DROP INDEX pieces_by_trace;
    CREATE INDEX chunks_by_trace ON chunks (trace, is_indexed);
    -- For a large trace: the span ids that each indexed chunk waits for, and its ledger's maps.
    CREATE TABLE awaited (trace INTEGER, span_id TEXT, chunk INTEGER, PRIMARY KEY (trace, span_id, chunk))
        WITHOUT ROWID;
    CREATE TABLE ledger_rows (trace INTEGER, key TEXT, body BLOB NOT NULL, PRIMARY KEY (trace, key))
        WITHOUT ROWID;

    -- Kafka messages that the backend has not answered for, once for each trace in them, and those traces'
    -- outbox entries. `written` is the message's time, in seconds since the epoch.
    CREATE TABLE undelivered (
        topic TEXT, number INTEGER, offset INTEGER, trace INTEGER,
        arrived REAL NOT NULL,
        written REAL NOT NULL,
        PRIMARY KEY (topic, number, offset, trace)
    ) WITHOUT ROWID;
    CREATE INDEX undelivered_by_trace ON undelivered (trace, arrived);
    CREATE TABLE trace_entries (entry INTEGER PRIMARY KEY, trace INTEGER NOT NULL);
    CREATE INDEX trace_entries_by_trace ON trace_entries (trace);
    -- A MessagePack `kafka.marks.Mark`: what a lost store left undelivered, and this one has yet to read.
    CREATE TABLE inherited (topic TEXT, number INTEGER, body BLOB NOT NULL, PRIMARY KEY (topic, number));

    ALTER TABLE state RENAME COLUMN books TO counters;
    UPDATE state SET counters = replace(counters, '"bytes.spans"', '"spans.waiting_bytes"');
    UPDATE state SET counters = replace(counters, '"bytes.logs"', '"logs.waiting_bytes"');
    UPDATE state SET counters = replace(counters, '"bytes.outbox"', '"records.waiting_bytes"');
    UPDATE state SET counters = replace(counters, '"bytes.ledger"', '"ledger_bytes"');
    UPDATE state SET counters = replace(counters, '"intake.commits"', '"request_commits"')
    """,
    """
    -- See `checksums.py`. Rows of earlier formats have none, which spares rewriting a full store.
    ALTER TABLE chunks ADD COLUMN checksum INTEGER;
    ALTER TABLE ledgers ADD COLUMN checksum INTEGER;
    ALTER TABLE ledger_rows ADD COLUMN checksum INTEGER;
    ALTER TABLE outbox ADD COLUMN checksum INTEGER;
    ALTER TABLE staged ADD COLUMN checksum INTEGER;
    -- For the trace's ledger, which a worker may have at the time.
    ALTER TABLE traces ADD COLUMN recovery_salt TEXT NOT NULL DEFAULT ''
    """,
]
