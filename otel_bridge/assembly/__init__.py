"""Decides when spans are placed and where. No I/O; time is an argument."""
