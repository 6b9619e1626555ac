"""Tables of NumPy arrays, in memory or memory-mapped."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import override

import numpy as np

from ce_cli.errors import CliError, quote_text
from ce_cli.progress import report_progress
from ce_cli.readers import memory_map
from ce_cli.readers.lists import to_float_array
from ce_cli.readers.memory_map import LazyArray, release_pages, widen_bfloat16
from ce_cli.readers.numbers import infer_cell_type
from ce_cli.readers.table import (
    TYPE_INFERENCE_CELLS,
    BatchLoader,
    ColumnSelection,
    ColumnShape,
    ColumnType,
    RecordBatch,
    SourceLocations,
    Table,
    get_sample_size,
    infer_column_type,
    to_column_indexer,
)
from ce_core.arrays import Array, BoolArray, FloatArray, IndexArray
from ce_core.parallel import iter_slices

# A non-contiguous array is copied this many rows at a time, enough to read each class efficiently.
_MAX_STRIDED_COPY_ROWS = 1 << 15


class ArrayTable(Table):
    """A table with one column per named array, or one column per class of an unnamed array.

    A vector has one element per record, unless it is the only data: then it is a single row.

    Args:
        name: The input's name, for error messages.
        arrays: The arrays by name. An unnamed array is the only entry, with the key "".
        class_axis: The axis of the classes. None makes every element a row.
        line_numbers: Shape (rows,). The line of each row, if the array was parsed from text.
        has_stored_dtypes: Whether the dtypes come from the file rather than from parsing text.
        preserves_column_order: Whether `arrays` are in the order in which they were saved.
    """

    is_streamed = False

    def __init__(
        self,
        name: str,
        arrays: Mapping[str, LazyArray],
        class_axis: int | None = -1,
        line_numbers: IndexArray | None = None,
        has_stored_dtypes: bool = True,
        preserves_column_order: bool = True,
    ) -> None:
        self.name = name
        self.column_names = None if list(arrays) == [""] else list(arrays)
        self.class_axis = class_axis
        self.preserves_column_order = preserves_column_order
        self.requires_parsing = any(array.dtype_name == "bfloat16" for array in arrays.values())
        self._arrays_by_name = arrays
        self._arrays = list(arrays.values())
        self._line_numbers = line_numbers
        self._has_stored_dtypes = has_stored_dtypes
        total_ndim = sum(len(array.shape) for array in self._arrays if array.is_readable)
        self._is_single_row = total_ndim <= 1 and class_axis is not None
        if self.column_names:
            self.column_types = np.array(
                [_infer_array_type(array, self._is_single_row) for array in self._arrays]
            )
        else:
            is_text = self._arrays[0].dtype_name == "text"
            column_type = ColumnType.TEXT if is_text else ColumnType.NUMBER
            column_count = self.get_row_view(0).shape[-1]
            self.column_types = np.broadcast_to(np.int8(column_type), column_count)

    @cached_property
    @override
    def sample(self) -> FloatArray:
        column_count = len(self.column_types)
        sample_size = get_sample_size(column_count)
        if not self.column_names:
            if self.column_types[0] == ColumnType.TEXT:
                return np.empty((0, column_count))
            first_rows = _read_first_rows(self.get_row_view(0), sample_size)
            return widen_bfloat16(first_rows).astype(np.float64)

        is_scalar = np.isin(self.column_types, (ColumnType.NUMBER, ColumnType.BOOLEAN))
        first_values = {
            column: np.atleast_1d(self._arrays[column].array)[:sample_size]
            for column in np.flatnonzero(is_scalar).tolist()
        }
        row_count = max(map(len, first_values.values()), default=0)
        sample = np.full((row_count, column_count), np.nan)
        for column, values in first_values.items():
            if values.dtype.kind not in "US":
                sample[: len(values), column] = widen_bfloat16(values)
        return sample

    @override
    def get_column_shape(self, column: int) -> ColumnShape:
        if not self.column_names:
            return self.get_row_shape(column)
        shape = self._arrays[column].shape
        return (1, *shape) if self._is_single_row else shape

    @override
    def get_row_shape(self, column: int) -> ColumnShape:
        return self.get_row_view(column).shape[:-1]

    @override
    def get_stored_dtype(self, column: int) -> str | None:
        array = self._get_array(column)
        return array.dtype_name if self._has_stored_dtypes or not array.is_readable else None

    @override
    def select_class_axis(self, axis: int | None) -> ArrayTable:
        return ArrayTable(
            self.name,
            self._arrays_by_name,
            axis,
            self._line_numbers,
            self._has_stored_dtypes,
            self.preserves_column_order,
        )

    @override
    def extract_column(self, column: int) -> ArrayTable:
        arrays = {"": self._arrays[column]}
        return ArrayTable(self.name, arrays, has_stored_dtypes=self._has_stored_dtypes)

    def get_row_view(self, column: int) -> Array:
        """Return the array that contains `column` as a view of shape (*row_shape, classes)."""
        array = np.atleast_1d(self._get_array(column).array)
        is_scalar_column = self.column_names and self.column_types[column] != ColumnType.LIST
        if self.class_axis is None or is_scalar_column:
            return array[..., None]
        if not -array.ndim <= self.class_axis < array.ndim:
            raise CliError(
                f"{self.name}: --class-axis {self.class_axis} is out of range "
                f"for shape {array.shape}"
            )
        return np.moveaxis(array, self.class_axis, -1)

    @override
    def read_head(self, selection: ColumnSelection, row_count: int) -> RecordBatch:
        views = self._get_aligned_views(selection)
        matrices = {column: _read_first_rows(view, row_count) for column, view in views.items()}
        rows = slice(0, len(next(iter(matrices.values()))))
        return self._build_batch(matrices, rows, self._infer_sequence_length(views))

    @override
    def iter_batch_loaders(self, selection: ColumnSelection) -> Iterator[BatchLoader]:
        views = self._get_aligned_views(selection)
        sequence_length = self._infer_sequence_length(views)
        *row_shape, class_count = next(iter(views.values())).shape
        row_count = math.prod(row_shape)
        batch_size = selection.get_batch_size(max(class_count, len(selection.primary)))
        iterators = {column: _iter_matrices(view, batch_size) for column, view in views.items()}
        for rows in iter_slices(row_count, batch_size):
            report_progress(self.name, rows.start, row_count)
            matrices = {column: next(iterator) for column, iterator in iterators.items()}
            yield partial(self._build_batch, matrices, rows, sequence_length)
        for view in views.values():
            release_pages(view)

    def _get_array(self, column: int) -> LazyArray:
        """Return the array that contains `column`."""
        return self._arrays[column if self.column_names else 0]

    def _get_aligned_views(self, selection: ColumnSelection) -> dict[int, Array]:
        """Return a view of each array in `selection`, all with the row shape of the first."""
        primary_column, *other_columns = selection.columns if self.column_names else [0]
        views = {primary_column: self.get_row_view(primary_column)}
        row_shape = views[primary_column].shape[:-1]
        return views | {column: self._align_array(column, row_shape) for column in other_columns}

    def _align_array(self, column: int, row_shape: tuple[int, ...]) -> Array:
        """Reshape or broadcast the array of `column` to shape (*row_shape, width)."""
        array = self._arrays[column].array
        if matches_row_shape(array.shape, row_shape):
            return array.reshape(*row_shape, 1)
        if array.shape == row_shape[:1]:  # one value per sequence
            return np.broadcast_to(array.reshape(-1, *[1] * len(row_shape)), (*row_shape, 1))
        if array.ndim == len(row_shape) + 1 and self.get_row_shape(column) == row_shape:
            return self.get_row_view(column)
        raise CliError(
            f"{self.name}: {quote_text(list(self._arrays_by_name)[column])} has shape "
            f"{array.shape}, which does not match the scores' row shape {row_shape}"
        )

    def _infer_sequence_length(self, views: Mapping[int, Array]) -> int | None:
        """Return the sequence length of the aligned `views`, or None if there is no such axis."""
        primary_column, *other_columns = views
        row_shape: tuple[int, ...] = views[primary_column].shape[:-1]
        if len(row_shape) > 1:
            return row_shape[-1]
        # The labels of flattened scores may still have the shape (sequences, positions).
        for column in other_columns:
            shape = self._arrays[column].shape
            if len(shape) > 1 and shape[-1] > 1 and matches_row_shape(shape, row_shape):
                return shape[-1]
        return None

    def _build_batch(
        self, matrices: dict[int, Array], rows: slice, sequence_length: int | None
    ) -> RecordBatch:
        """Build the batch of `rows` from each selected column's matrix in `matrices`."""
        if self._line_numbers is not None and self.get_row_shape(0) == self._line_numbers.shape:
            locations = SourceLocations(self.name, self._line_numbers[rows])
        else:
            row_count = rows.stop - rows.start
            locations = SourceLocations.from_row_count(self.name, row_count, rows.start)
        sequence_starts = None
        if sequence_length:
            sequence_starts = np.arange(rows.start, rows.stop) % sequence_length == 0
        if self.column_names:
            return NamedArraysRecordBatch(matrices, locations, sequence_starts)
        return MatrixRecordBatch(matrices[0], locations, sequence_starts)


@dataclass(eq=False, repr=False)
class MatrixRecordBatch(RecordBatch):
    """Rows of one matrix, whose columns are the table's columns."""

    matrix: Array  # (rows, columns)
    locations: SourceLocations
    sequence_starts: BoolArray | None = None

    @override
    def read_numbers(self, columns: IndexArray) -> Array:
        return _to_numbers(self.matrix[:, to_column_indexer(columns)], self.locations)

    @override
    def read_lists(self, column: int) -> Array:
        return _to_numbers(self.matrix, self.locations)

    @override
    def read_strings(self, column: int) -> list[str]:
        return _to_strings(self.matrix[:, column])


@dataclass(eq=False, repr=False)
class NamedArraysRecordBatch(RecordBatch):
    """The same rows of several arrays, each of which is one column of the table."""

    matrices: dict[int, Array]  # (rows, width) for each selected column
    locations: SourceLocations
    sequence_starts: BoolArray | None

    @override
    def read_numbers(self, columns: IndexArray) -> Array:
        matrices = [self.read_lists(column) for column in columns.tolist()]
        return matrices[0] if len(matrices) == 1 else np.hstack(matrices)

    @override
    def read_lists(self, column: int) -> Array:
        return _to_numbers(self.matrices[column], self.locations)

    @override
    def read_strings(self, column: int) -> list[str]:
        return _to_strings(self.matrices[column][:, 0])


def matches_row_shape(shape: ColumnShape, row_shape: ColumnShape) -> bool:
    """Return whether an array of `shape` has one element per row of `row_shape`, in order.

    Axes of length 1 are ignored, and either shape may be the flattened form of the other.
    """
    actual = [length for length in shape if length != 1]
    expected = [length for length in row_shape if length != 1]
    if actual == expected:
        return True
    if None in (*actual, *expected) or min(len(actual), len(expected)) > 1:
        return False
    return math.prod(filter(None, actual)) == math.prod(filter(None, expected))


def _infer_array_type(array: LazyArray, is_single_row: bool) -> ColumnType:
    """Return the column type of a named `array`, which lacks a record axis if `is_single_row`."""
    ndim = len(array.shape) + is_single_row
    if not array.is_readable or ndim == 0 or array.size == 0:
        return ColumnType.OTHER
    if ndim > 1:
        return ColumnType.TEXT_LIST if array.dtype_name == "text" else ColumnType.LIST
    if array.dtype_name == "text":
        cells = _to_strings(np.atleast_1d(array.array)[:TYPE_INFERENCE_CELLS])
        is_boolean = infer_column_type(map(infer_cell_type, cells)) == ColumnType.BOOLEAN
        return ColumnType.BOOLEAN if is_boolean else ColumnType.TEXT
    return ColumnType.BOOLEAN if array.dtype_name == "bool" else ColumnType.NUMBER


def _to_numbers(matrix: Array, locations: SourceLocations) -> Array:
    """Convert `matrix` to a numeric dtype. `locations` names the row of an invalid string."""
    if matrix.dtype.kind not in "US":
        return widen_bfloat16(matrix)
    numbers = to_float_array(
        _to_strings(matrix.ravel()),
        lambda flat_index: locations(flat_index // matrix.shape[1]),
        allow_booleans=True,
    )
    return numbers.reshape(matrix.shape)


def _to_strings(values: Array) -> list[str]:
    """Convert each element of the vector `values` to a string."""
    if values.dtype.kind == "S":
        return [value.decode(errors="replace") for value in values.tolist()]
    return list(map(str, widen_bfloat16(values).tolist()))


def _read_first_rows(view: Array, row_count: int) -> Array:
    """Return up to `row_count` rows from the start of `view`, whose class axis is last."""
    return _read_rows(view, slice(0, min(row_count, math.prod(view.shape[:-1]))))


def _iter_matrices(view: Array, batch_size: int) -> Iterator[Array]:
    """Yield the rows of `view`, whose class axis is last, in matrices of `batch_size` rows.

    The pages of a memory map are released after each window of several batches.
    """
    row_count = math.prod(view.shape[:-1])
    max_window_size = memory_map.MAX_RESIDENT_BYTES // (view.shape[-1] * view.itemsize)
    if not view.flags.c_contiguous:
        max_window_size = min(max_window_size, _MAX_STRIDED_COPY_ROWS)
    window_size = batch_size * max(1, max_window_size // batch_size)
    for window_rows in iter_slices(row_count, window_size):
        window = _read_rows(view, window_rows)
        yield from (window[rows] for rows in iter_slices(len(window), batch_size))
        release_pages(view)


def _read_rows(view: Array, rows: slice) -> Array:
    """Return `rows` of `view`, with its leading axes flattened, in the shape (rows, classes).

    A non-contiguous `view` is copied a few classes at a time, which bounds the resident pages.
    """
    class_count = view.shape[-1]
    if view.flags.c_contiguous:
        return view.reshape(-1, class_count)[rows]
    view = np.atleast_2d(view)
    row_index: tuple[slice | IndexArray, ...] = (rows,)
    if view.ndim > 2:
        row_index = np.unravel_index(np.arange(rows.start, rows.stop), view.shape[:-1])
    matrix = np.empty((rows.stop - rows.start, class_count), view.dtype)
    classes_per_copy = max(1, memory_map.MAX_RESIDENT_BYTES // max(view.strides[-1], 1))
    for classes in iter_slices(class_count, classes_per_copy):
        matrix[:, classes] = view[(*row_index, classes)]
        release_pages(view)
    return matrix
