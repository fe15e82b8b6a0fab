"""Stored traces: finds, reads and assembles them, and sends the result."""
