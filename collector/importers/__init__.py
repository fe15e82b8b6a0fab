"""Reads stored traces."""
