"""What retries cost: one fold over placed attempts, for the report, the metrics and the viewer."""
