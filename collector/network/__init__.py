"""Addresses, bearer tokens and HTTP serving, for the receivers and the local server."""
