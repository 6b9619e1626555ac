"""The rows with the largest values of a metric, and their locations in the input."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, override

from ce_core.batches import LocatedBatch
from ce_core.state import Reducer


@dataclass(frozen=True, kw_only=True)
class RankedRow:
    """A row that a report lists."""

    row: int  # the index among all merged rows
    place: str = ""  # from `LocatedBatch.format_location`
    identifiers: dict[str, Any] = field(default_factory=dict)  # from `get_row_identifiers`

    @property
    def sort_value(self) -> float:
        """The value by which rows are ranked."""
        raise NotImplementedError


class TopRows[R: RankedRow](NamedTuple):
    """The at most `limit` largest of `row_count` consecutive rows, in descending order."""

    rows: Sequence[R] = ()
    row_count: int = 0
    limit: int = 0
    batch: LocatedBatch | None = None  # the source of `rows`, if they are still to be located


class TopRowsMerge(Reducer[TopRows[Any]]):
    """The largest rows of consecutive batches. A tie goes to the earlier row.

    Locating a row is expensive, so it is deferred until the row is among the largest so far.
    """

    @override
    def create_total(self, value: TopRows[Any]) -> TopRows[Any]:
        return self.update_total(TopRows(limit=value.limit), value)

    @override
    def update_total(self, total: TopRows[Any], value: TopRows[Any]) -> TopRows[Any]:
        offset = total.row_count
        later_rows = [replace(row, row=row.row + offset) for row in value.rows]
        candidates = sorted([*total.rows, *later_rows], key=lambda row: -row.sort_value)
        rows = candidates[: total.limit]
        if value.batch is not None:
            rows = [
                _locate_row(row, value.batch, offset) if row.row >= offset else row for row in rows
            ]
        return TopRows(rows, offset + value.row_count, total.limit)


def _locate_row[R: RankedRow](row: R, batch: LocatedBatch, offset: int) -> R:
    """Return `row` with its location and identifiers in `batch`, which starts at row `offset`."""
    index = row.row - offset
    return replace(
        row, place=batch.format_location(index), identifiers=batch.get_row_identifiers(index)
    )
