"""The wire format: record kinds, paths, values and canonical JSON."""
