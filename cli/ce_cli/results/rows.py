"""The stored form of the rows that a result lists."""

from collections.abc import Callable

from ce_cli.writers.base import Record
from ce_core.metrics.top_rows import RankedRow, TopRows

_IDENTIFIER_KEYS = ("id", "text", "context", "sequence", "position")


def deserialize_top_rows[R: RankedRow](
    record: Record, deserialize_row: Callable[[Record], R]
) -> TopRows[R]:
    """Read the list `worst` of a result's `record`, with `deserialize_row` for each entry."""
    rows = list(map(deserialize_row, record["worst"]))
    return TopRows(rows, int(record["rows"]), record["options"]["worst"])


def get_identifiers(stored_row: Record) -> Record:
    """Return the fields of `stored_row` that identify it in its input."""
    return {key: stored_row[key] for key in _IDENTIFIER_KEYS if key in stored_row}
