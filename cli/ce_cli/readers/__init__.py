"""Readers that convert bytes to a `Table`. They assign no roles to the columns."""
