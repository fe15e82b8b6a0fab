"""Senders, a failing backend and an audit, for the fault run and the cluster tests."""
