"""Readers for JSON, JSON Lines and array literals."""
