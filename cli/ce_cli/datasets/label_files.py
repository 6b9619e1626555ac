"""Files with a value for each row of the scores: labels, or a kernel's per-row outputs."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from ce_cli.datasets import parsing
from ce_cli.datasets.dataset import Dataset, DatasetBatch
from ce_cli.datasets.parsing import PADDING, BatchParser, TableHandle
from ce_cli.errors import CliError
from ce_cli.readers.arrays import ArrayTable
from ce_cli.readers.memory_map import LazyArray
from ce_cli.readers.source import Source
from ce_cli.readers.table import (
    ColumnSelection,
    ColumnShape,
    ColumnType,
    ReadOptions,
    RecordBatch,
    Table,
)
from ce_cli.schema import label_file, roles
from ce_cli.schema.classes import ClassMapping
from ce_cli.schema.labels import LabelSample
from ce_cli.schema.model import InputSchema
from ce_cli.schema.options import InputOptions
from ce_cli.schema.sample import SCALAR_TYPES, TableSample, is_integer_valued
from ce_core.arrays import Array, IndexArray, union_masks
from ce_core.batches import Batch
lazy from ce_cli.datasets.sampling import sample_whole_table


class ValueLayout(NamedTuple):
    """How a file stores its values."""

    sample: TableSample
    columns: IndexArray
    row_shape: ColumnShape  # of the rows that the values correspond to
    parse_batch: BatchParser


def open_value_table(
    source: Source,
    score_table: Table,
    *,
    header: bool | None = None,
    encoding: str | None = None,
    shift: bool = False,
) -> TableHandle:
    """Open `source`, which has a value for each row of `score_table`.

    If the scores have sequences or `shift` is set, each line may be a sequence of any length.
    """
    read_options = ReadOptions(
        header=header,
        encoding=encoding,
        allow_ragged=shift or _count_row_axes(score_table) > 1,
        is_row_count_checked=True,
    )
    handle = TableHandle(source.enable_replay(), read_options)
    table = handle.table
    is_headerless_text = table.is_streamed and not table.column_names
    if is_headerless_text and table.get_column_shape(0)[0] == 1 and not source.member:
        # A single line has either the label of each row or the distribution of the only row.
        handle.table = _make_vector_table(table.name, _read_first_line(table))
    return handle


def sample_labels(
    handle: TableHandle, options: InputOptions, score_sample: TableSample, reads_all_rows: bool
) -> LabelSample | None:
    """Sample the labels of `handle`, or return None unless it clearly has one class per row.

    The sample is of the first rows, or with `reads_all_rows` of all parts of the file.
    """
    table = handle.table
    spec = handle.source.member or options.label_column
    if not (table.column_names or spec):
        table = _flatten_table(table)
    sample = TableSample(table)
    column = label_file.find_single_label_column(sample, spec, options, score_sample)
    if column is None or sample.column_types[column] not in SCALAR_TYPES:
        return None
    if not label_file.is_vector_shape(table.get_column_shape(column)):
        return None

    if reads_all_rows and not sample.is_complete:
        if handle.sampled_rows is None:
            handle.sampled_rows = sample_whole_table(sample, handle.acquire_table(table))
        sample = TableSample(table, handle.sampled_rows)
    labels = LabelSample.from_column(sample, column, options.ignore_index)
    if labels.is_numeric:
        has_one_score_row = score_sample.table.get_column_shape(0)[:1] in ((), (1,))
        is_distribution = has_one_score_row and len(labels.texts) > 1
        if is_distribution or not (labels.is_soft or is_integer_valued(labels.numbers).all()):
            return None
    return replace(labels, is_paired=False)


def build_value_dataset(
    handle: TableHandle, scores: Dataset, options: InputOptions, classes: ClassMapping
) -> Dataset:
    """Build the dataset of the values in `handle`, to be joined to `scores`.

    The `scores` of its batches are the values: (rows,) scalars, or (rows, classes) distributions
    over `classes`.
    """
    table = handle.table
    spec = handle.source.member or options.label_column
    is_unnamed_array = not (table.column_names or spec or table.is_streamed)
    sample = TableSample(_flatten_table(table) if is_unnamed_array else table)
    columns = label_file.find_label_columns(sample, spec, options, scores.schema.sample, classes)
    first_column = int(columns[0])
    sample.require_readable(first_column)

    value_shape = _get_value_shape(sample, columns)
    is_vector = label_file.is_vector_shape(value_shape)
    if scores.shape and classes is scores.schema.classes:
        score_shape = (*scores.shape, classes.count)
        label_file.check_class_axis(scores.name, score_shape, value_shape, options)
    sampled_values = np.empty(0) if is_vector else sample.read_numbers(columns).ravel()
    score_row_shape = scores.table.get_row_shape(scores.first_score_column)
    if label_file.has_distribution_labels(
        sample.name, value_shape, sampled_values, score_row_shape, classes.count, options
    ):
        has_axes_of_scores = len(value_shape) > 1 and len(value_shape) == len(score_row_shape) + 1
        class_axis = options.class_axis if has_axes_of_scores else -1
        if is_unnamed_array and is_vector:
            table = _make_vector_table(table.name, sample.table.sample[:, 0])
        layout = _get_distribution_layout(table, columns, class_axis, classes, is_unnamed_array)
    else:
        if len(columns) == 1 and (table.column_names or is_unnamed_array):
            table = _flatten_table(table)
        parse_batch = partial(_parse_scalar_batch, is_vector=is_vector)
        layout = ValueLayout(TableSample(table), columns, value_shape, parse_batch)

    schema = InputSchema(
        sample=layout.sample,
        score_columns=layout.columns,
        classes=classes,
        mask_columns=roles.find_mask_columns(
            layout.sample, first_column, layout.row_shape, options, layout.columns.tolist()
        ),
        id_columns=[
            column
            for column in roles.find_id_columns(layout.sample)
            if column not in layout.columns
        ],
        label_sample=scores.schema.label_sample if classes is scores.schema.classes else None,
    )
    dataset = parsing.build_dataset(handle, schema, layout.parse_batch)
    return replace(dataset, has_sequences=not label_file.is_vector_shape(layout.row_shape))


def _get_distribution_layout(
    table: Table,
    columns: IndexArray,
    class_axis: int,
    classes: ClassMapping,
    is_unnamed_array: bool,
) -> ValueLayout:
    """Return the layout of distributions in `columns`, which it puts in the order of `classes`."""
    first_column = int(columns[0])
    if len(columns) == 1:
        table = table.select_class_axis(class_axis) or table
    sample = TableSample(table)
    if is_unnamed_array:
        columns = np.arange(sample.column_count)
    elif sample.names and len(columns) > 1:
        column_names = [sample.names[column] for column in columns]
        columns = columns[classes.match_columns(column_names, sample.name)]
    row_shape = sample.table.get_row_shape(first_column)
    return ValueLayout(sample, columns, row_shape, _parse_distribution_batch)


def _get_value_shape(sample: TableSample, columns: IndexArray) -> ColumnShape:
    """Return the shape of the values in `columns`. Ragged lines take the length of the first."""
    entry_shape = roles.get_entry_shape(sample, int(columns[0]))
    if len(columns) == 1:
        return entry_shape
    if not sample.table.is_streamed:
        return (*entry_shape, len(columns))
    head = sample.table.read_head(ColumnSelection(primary=columns), 1)
    first_line = head.read_numbers(columns)[0]
    return (None, int(np.count_nonzero(first_line != PADDING)))


def _count_row_axes(table: Table) -> int:
    """Return the largest number of axes, without the class axis, that the scores could have."""
    list_columns = np.flatnonzero(table.column_types == ColumnType.LIST).tolist()
    if not list_columns:
        return len(table.get_column_shape(0))
    return max(len(table.get_column_shape(column)) - 1 for column in list_columns)


def _flatten_table(table: Table) -> Table:
    """Return `table` with a row for each entry if it consists of arrays, or else unchanged."""
    return table.select_class_axis(None) or table


def _make_vector_table(name: str, vector: Array) -> Table:
    return ArrayTable(name, {"": LazyArray.from_array(vector)}, has_stored_dtypes=False)


def _read_first_line(table: Table) -> Array:
    """Read the first line of `table` as a vector of strings or of numbers."""
    columns = np.arange(len(table.column_types))
    head = table.read_head(ColumnSelection(primary=columns), 1)
    if np.isin(table.column_types, (ColumnType.TEXT, ColumnType.BOOLEAN)).any():
        return np.array([head.read_strings(column)[0] for column in columns.tolist()])
    is_list = table.column_types[0] == ColumnType.LIST
    matrix = head.read_lists(0) if is_list else head.read_numbers(columns)
    return np.asarray(matrix[0])


def _parse_distribution_batch(schema: InputSchema, records: RecordBatch) -> DatasetBatch:
    """Parse `records` that have a distribution in each row."""
    values = parsing.read_numbers(schema, records, schema.score_columns)
    arrays = Batch(values, ignore_mask=parsing.read_ignore_mask(schema, records))
    return DatasetBatch(
        schema=schema, arrays=arrays, records=records, sequence_starts=records.sequence_starts
    )


def _parse_scalar_batch(schema: InputSchema, records: RecordBatch, is_vector: bool) -> DatasetBatch:
    """Parse `records` into a row for each entry. Unless `is_vector`, a record is a sequence."""
    values = parsing.read_labels(schema, records, schema.score_columns)
    is_already_flat = values.ndim == 1 and (is_vector or records.sequence_starts is not None)
    if not is_already_flat:
        return _flatten_sequences(schema, records, values.reshape(len(values), -1))
    return DatasetBatch(
        schema=schema,
        arrays=Batch(values, ignore_mask=parsing.read_ignore_mask(schema, records)),
        records=records,
        sequence_starts=None if is_vector else records.sequence_starts,
    )


def _flatten_sequences(schema: InputSchema, records: RecordBatch, values: Array) -> DatasetBatch:
    """Make a row of each entry of `values`, of shape (records, positions), that is not padding."""
    is_present = values != PADDING
    record_indices, positions = np.nonzero(is_present)
    ignore_masks = []
    for column in schema.mask_columns:
        ignore_mask = parsing.invert_mask(schema, records, column, records.read_lists(column))
        if ignore_mask.shape != values.shape:
            location = schema.sample.locate_column(column)
            raise CliError(f"{location} does not have the same length as the labels")
        ignore_masks.append(ignore_mask[is_present])
    return DatasetBatch(
        schema=schema,
        arrays=Batch(values[is_present], ignore_mask=union_masks(ignore_masks)),
        records=records,
        record_indices=record_indices,
        sequence_starts=positions == 0,
    )
