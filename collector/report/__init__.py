"""The report over whole graphs, which the command and the local server share."""
