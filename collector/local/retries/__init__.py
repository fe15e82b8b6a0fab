"""The retry report over stored graphs: `counting` gives each graph's shares, and `sums` adds them up."""
