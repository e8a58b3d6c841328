"""The `sequoia` command."""
