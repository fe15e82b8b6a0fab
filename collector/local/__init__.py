"""The local records server."""
