"""The base class of tables whose cells may be lists, or sequences of lists."""

import math
from typing import override

from ce_cli.readers.table import ColumnSelection, ColumnShape, ColumnType, Table

LIST_COLUMN_TYPES = (ColumnType.LIST, ColumnType.TEXT_LIST)


class NestedTable(Table):
    """A table in which one record may hold a sequence of rows, of any length."""

    @override
    def get_row_shape(self, column: int) -> ColumnShape:
        row_shape = super().get_row_shape(column)
        # Sequence lengths vary, so the record count does not determine the row count.
        return (None, *row_shape[1:]) if len(row_shape) > 1 else row_shape

    def _has_sequences(self, selection: ColumnSelection) -> bool:
        """Return whether each record is a sequence of rows under `selection`."""
        primary_column = int(selection.primary[0])
        if selection.flatten_lists:
            return self.column_types[primary_column] in LIST_COLUMN_TYPES
        return len(self.get_row_shape(primary_column)) > 1

    def _get_rows_per_record(self, selection: ColumnSelection) -> int:
        """Return the number of rows in the first non-empty record under `selection`."""
        get_shape = self.get_column_shape if selection.flatten_lists else self.get_row_shape
        return get_record_size(get_shape(int(selection.primary[0])))

    def _get_list_widths(self, selection: ColumnSelection) -> dict[int, int | None]:
        """Return the number of values per row for each column of lists in `selection`."""
        row_ndim = len(self.get_row_shape(int(selection.primary[0])))
        widths = {}
        for column in selection.columns:
            if self.column_types[column] == ColumnType.LIST:
                shape = self.get_column_shape(column)
                # A list with no axis beyond the rows has one value per sequence position.
                widths[column] = (
                    shape[-1] if len(shape) > row_ndim and not selection.flatten_lists else 1
                )
        return widths


def get_record_size(shape: ColumnShape) -> int:
    """Return the product of the known lengths in `shape` after its record axis."""
    return math.prod(filter(None, shape[1:]))


def to_list_type(element_type: ColumnType) -> ColumnType:
    """Return the type of a list whose elements have `element_type`."""
    if element_type in (ColumnType.TEXT, ColumnType.TEXT_LIST):
        return ColumnType.TEXT_LIST
    return ColumnType.OTHER if element_type == ColumnType.OTHER else ColumnType.LIST
