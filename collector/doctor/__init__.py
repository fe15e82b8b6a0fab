"""Tries a backend with a small probe graph."""
