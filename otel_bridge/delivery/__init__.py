"""Gets records from an outbox to `POST /v1/records`."""
