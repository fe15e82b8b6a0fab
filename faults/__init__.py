"""The fault run: real processes on loopback, killed and failed on purpose. See docs/operations.md."""
