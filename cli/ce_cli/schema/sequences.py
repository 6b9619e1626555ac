"""Finding the column of a flat table that separates its sequences."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ce_cli.column_names import ColumnRole
from ce_cli.errors import AmbiguousInputError
from ce_cli.readers.numbers import parse_number
from ce_cli.readers.table import ColumnType
from ce_cli.schema.sample import TableSample
from ce_core.arrays import BoolArray

ONE_SEQUENCE = "none"  # as the value of --sequence-column
_NON_SEQUENCE_ROLES = (ColumnRole.PREDICTION, ColumnRole.MASK, ColumnRole.LABEL_CODE)
_MIN_MEAN_LENGTH = 1.5  # shorter runs of equal values are coincidences


@dataclass(eq=False, repr=False)
class TransitionCounts:
    """How each value of a column relates to the previous one, counted over all the rows."""

    last_text: str | None = None
    row_count: int = 0
    change_count: int = 0  # the value differs
    increment_count: int = 0  # the value is 1 greater
    decrease_count: int = 0

    def add_rows(self, texts: Sequence[str]) -> tuple[BoolArray, BoolArray]:
        """Count `texts`. Return where the value changes, and where it does not increase."""
        values = [self.last_text, *texts]
        is_change = np.array([a != b for a, b in zip(values, texts)], bool)
        numbers = {text: parse_number(text or "") for text in set(values)}
        steps = np.diff(np.array([numbers[text] for text in values], np.float64))
        self.last_text = texts[-1]
        self.row_count += len(texts)
        self.change_count += int(is_change.sum())
        self.increment_count += int((steps == 1).sum())
        self.decrease_count += int((steps < 0).sum())
        return is_change, ~(steps > 0)

    @property
    def are_positions(self) -> bool:
        """Whether most values are 1 greater than the previous one."""
        return 2 * self.increment_count > self.row_count

    @property
    def suggests_sequences(self) -> bool:
        """Whether the values repeat in runs, as ids do, or count up several times."""
        has_runs = 1 < self.change_count <= self.row_count / _MIN_MEAN_LENGTH
        return has_runs or (self.are_positions and self.decrease_count > 0)


def find_sequence_candidates(sample: TableSample, unused_columns: Sequence[int]) -> list[int]:
    """Return those of `unused_columns` that could separate sequences."""
    return [
        column
        for column in unused_columns
        if sample.is_categorical(column)
        and sample.column_types[column] != ColumnType.BOOLEAN
        and sample.get_role(column) not in _NON_SEQUENCE_ROLES
    ]


def require_single_sequence(
    sample: TableSample, transitions: Mapping[int, TransitionCounts]
) -> None:
    """Raise `AmbiguousInputError` if the `transitions` of a column suggest several sequences."""
    columns = [column for column, counts in transitions.items() if counts.suggests_sequences]
    columns.sort(key=lambda column: sample.get_role(column) not in (ColumnRole.ID, None))
    if columns:
        specs = [*(sample.format_column_spec([column]) for column in columns[:2]), ONE_SEQUENCE]
        raise AmbiguousInputError(
            f"{sample.name}: --shift reads a flat table as one sequence, but "
            f"{sample.format_column(columns[0])} suggests that there are several",
            [{"sequence_column": spec} for spec in specs],
        )
