"""Helpers that parse the plain-text tables which ce prints."""


def split_cells(text):
    """Return the whitespace-separated cells of each line of `text`."""
    return [line.split() for line in text.splitlines()]


def find_last_row(text, prefix):
    """Return the cells of the last line of `text` that starts with `prefix`."""
    return [line.split() for line in text.splitlines() if line.startswith(prefix)][-1]
