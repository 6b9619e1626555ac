"""The `ce` command."""
