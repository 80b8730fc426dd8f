"""The `texc` command."""
