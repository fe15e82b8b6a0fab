"""Waiting spans, the ledger and the outbox, in SQLite."""
