"""The data directory: every SQL statement of collector.db, and the disk budget."""
