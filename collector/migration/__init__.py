"""What `convert`, `import`, `show` and `doctor` do, beyond reading files."""
