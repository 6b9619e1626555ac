"""The `Writer` interface, and the two forms of output that it accepts.

A `Report` is complete before it is written. Per-row output is streamed: an `OutputSchema`
describes its columns, and its rows arrive as `OutputBatch`es.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import IO, Any, ClassVar, NamedTuple

import numpy as np

from ce_core.arrays import Array

type Record = dict[str, Any]

LINE_WIDTH = 80  # of human-readable output, in terminal cells

_DEFAULT_SIGNIFICANT_DIGITS = 6
_MAX_FIXED_MAGNITUDE = 1e9  # larger values are easier to read in scientific notation
_PROSE_KEYS = frozenset({"reading"})  # record keys that tabular formats omit


class TextTable(NamedTuple):
    """A table whose cells are already formatted as strings."""

    headers: Sequence[str]  # empty if the table has no header row
    rows: Sequence[Sequence[str]]
    alignment: str = "l"  # "l" or "r" for each column; any further columns are right-aligned

    @property
    def column_count(self) -> int:
        """The number of columns."""
        return len(self.headers or self.rows[0])


type Section = TextTable | str


class NumberFormatter(NamedTuple):
    """Rounds numbers for human-readable output. A nonzero value is never shown as zero."""

    digits: int | None  # the value of --digits, or None for each method's default

    def apply_default(self, digits: int | None) -> NumberFormatter:
        """Return a formatter with `digits`, unless --digits was given."""
        return NumberFormatter(digits) if self.digits is None else self

    def format_fixed(self, value: float, decimals: int = 3) -> str:
        """Format `value` in fixed-point notation, with `decimals` unless `digits` is set.

        A value that is very large, or would round to zero, uses scientific notation instead.
        """
        if self.digits is not None:
            decimals = self.digits
        text = f"{value + 0.0:.{decimals}f}"  # adding 0.0 turns -0.0 into 0.0
        if value and (float(text) == 0 or abs(value) >= _MAX_FIXED_MAGNITUDE):
            return f"{value:.{max(decimals - 1, 2)}e}"
        return text

    def format_significant(self, value: float | None) -> str:
        """Format `value` to `digits` significant digits. None and NaN give an empty string."""
        if value is None or math.isnan(value):
            return ""
        precision = _DEFAULT_SIGNIFICANT_DIGITS if self.digits is None else max(self.digits, 1)
        return f"{value + 0.0:.{precision}g}"

    def format_metric(self, value: float | None) -> str:
        """Format an integer `value` in full, and any other as `format_significant` does."""
        return f"{value:,}" if isinstance(value, int) else self.format_significant(value)


@dataclass(frozen=True, eq=False, repr=False)
class ColumnarRecords:
    """Records stored as one array of shape (records,) per field. NaN is a missing value."""

    arrays: Mapping[str, Array]

    def __len__(self) -> int:
        return len(next(iter(self.arrays.values())))

    def select_rows(self, rows: Array) -> ColumnarRecords:
        """Return the records at `rows`, an index array or a boolean mask."""
        return ColumnarRecords({name: values[rows] for name, values in self.arrays.items()})

    def to_lists(self) -> dict[str, list[Any]]:
        """Return each field's values as a list, with None for a missing value."""
        return {name: _to_nullable_list(values) for name, values in self.arrays.items()}

    def to_records(self) -> list[Record]:
        """Return one dictionary per record."""
        return [dict(zip(self.arrays, row)) for row in zip(*self.to_lists().values())]


class Report(NamedTuple):
    """A complete result, such as a summary or a verdict, in the form that each writer needs.

    Attributes:
        build_sections: Builds the tables and paragraphs of the human-readable formats.
        records: The JSON objects.
        values: The numbers of `-f value` and `.npy`, with one entry per output line.
        is_list: Whether the JSON output is a list even if there is only one record.
        columnar_records: The rows of CSV, TSV and Parquet output, if they are not `records`.
    """

    build_sections: Callable[[NumberFormatter], Sequence[Section]]
    records: Sequence[Record] = ()
    values: Sequence[float] | Sequence[Sequence[float]] | Array = ()
    is_list: bool = False
    columnar_records: ColumnarRecords | None = None

    def to_columns(self) -> dict[str, list[Any]]:
        """Return the columns of tabular output, which omits nested fields and prose."""
        if self.columnar_records is not None:
            return self.columnar_records.to_lists()
        last_values = {key: value for record in self.records for key, value in record.items()}
        return {
            key: [record.get(key) for record in self.records]
            for key, value in last_values.items()
            if key not in _PROSE_KEYS and not isinstance(value, dict | list | ColumnarRecords)
        }


class OutputSchema(NamedTuple):
    """The columns of per-row output.

    Attributes:
        text_names: Names of the text columns, which precede the numeric ones.
        number_names: Names of the numeric columns.
        vector_name: The JSON key, if the numeric columns are written as one list.
        row_shape: Shape of the `.npy` array without its class axis, if known in advance.
        class_axis: Axis of the numeric columns in the `.npy` array, or None for no such axis.
        integer_names: Names of the columns, text or numeric, whose values are integers.
        is_inline: Whether the input was given on the command line, and so is small.
        format_footer: Builds the text below a table from the total row count.
    """

    text_names: Sequence[str]
    number_names: Sequence[str]
    vector_name: str | None = None
    row_shape: tuple[int, ...] | None = None
    class_axis: int | None = -1
    integer_names: Sequence[str] = ()
    is_inline: bool = False
    format_footer: Callable[[int], str] | None = None

    @property
    def has_integer_numbers(self) -> bool:
        """Whether any numeric column holds integers."""
        return not set(self.integer_names) <= set(self.text_names)


class OutputBatch(NamedTuple):
    """Consecutive rows of per-row output."""

    text_columns: Sequence[Sequence[str]]  # (text columns, rows)
    values: Array  # (rows, numeric columns)


class Writer(ABC):
    """Writes reports and per-row output in one format.

    Attributes:
        writes_text_columns: Whether rows include their ids and other text columns.
        writes_field_names: Whether every row names its fields, as a JSON object does.
        requires_seek: Whether `write_rows` needs a seekable file.
        memory_factor: Size of an encoded batch relative to its values; see `ColumnSelection`.
    """

    writes_text_columns: ClassVar[bool] = True
    writes_field_names: ClassVar[bool] = False
    requires_seek: ClassVar[bool] = False
    memory_factor: ClassVar[int] = 4

    @abstractmethod
    def write_report(self, report: Report, file: IO[bytes]) -> None:
        """Write `report` to `file`."""

    def encode_batch(self, schema: OutputSchema, batch: OutputBatch) -> Any:
        """Convert `batch` to the form that `write_rows` takes. Any thread may call this."""
        return batch

    @abstractmethod
    def write_rows(self, schema: OutputSchema, batches: Iterator[Any], file: IO[bytes]) -> None:
        """Write `batches`, the results of `encode_batch`, to `file` in order."""


def deduplicate_names(names: Sequence[str]) -> list[str]:
    """Append underscores to repeated `names`, so that they can be used as keys.

    The last occurrence keeps its name, because the computed columns come last.
    """
    unique_names: dict[str, None] = {}
    for name in reversed(names):
        while name in unique_names:
            name += "_"
        unique_names[name] = None
    return list(reversed(unique_names))


def _to_nullable_list(values: Array) -> list[Any]:
    """Convert `values` to a list with None in place of NaN."""
    if values.dtype.kind == "f" and (is_missing := np.isnan(values)).any():
        values = values.astype(object)
        values[is_missing] = None
    items: list[Any] = values.tolist()
    return items
