"""Turns OpenTelemetry spans into execution graphs."""
