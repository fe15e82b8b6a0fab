"""One file for each format of stored traces."""
