"""The object in a pickle or in a file of `torch.save`, as a table."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ce_cli.errors import CliError, EmptyInputError
from ce_cli.readers.arrays import ArrayTable
from ce_cli.readers.lists import to_rectangular_array
from ce_cli.readers.memory_map import LazyArray, map_file, release_pages, widen_bfloat16
from ce_cli.readers.pickled_values import unpickle_data
from ce_cli.readers.records import ParsedValues, PendingValues, RecordTable
from ce_cli.readers.source import ByteStream
from ce_cli.readers.table import ReadOptions, SourceLocations, Table
from ce_core.arrays import Array
from ce_core.parallel import get_batch_row_count, iter_slices

type Fields = dict[str, Any]  # values by dotted name

_ESTIMATED_ITEM_BYTES = 4  # float32; the estimate only limits the size of the sample
_MIN_ARRAY_ROW_LENGTH = 64  # a shorter row of floats is cheaper as a Python list


def open_table(stream: ByteStream, read_options: ReadOptions, offset: int = 0) -> Table:
    """Open the pickle that starts `offset` bytes into `stream`."""
    saved_object = unpickle_data(stream.name, map_file(stream.to_file())[offset:], {})
    return build_object_table(stream.name, saved_object, read_options)


def build_object_table(source_name: str, saved_object: Any, read_options: ReadOptions) -> Table:
    """Build the table of `saved_object`: an array, or dictionaries, lists and tuples of arrays."""
    if records := _extract_records(saved_object):
        # Label batches differ in length. That is safe if their total is checked against the scores.
        allow_ragged = read_options.allow_ragged or read_options.is_row_count_checked
        return RecordTable(
            source_name,
            _iter_pending_records(source_name, records),
            replace(read_options, allow_ragged=allow_ragged),
        )
    arrays = {name: _to_lazy_array(value) for name, value in _flatten_fields(saved_object).items()}
    if not any(array.size for array in arrays.values()):
        raise EmptyInputError(f"{source_name}: there are no tensors or arrays with elements")
    if list(arrays) == [""] and not arrays[""].is_readable:
        raise CliError(f"{source_name}: expected real numbers, but found {arrays[''].dtype_name}")
    return ArrayTable(source_name, arrays)


def _flatten_fields(value: Any, prefix: str = "") -> Fields:
    """Flatten nested dictionaries in `value` by key, and tuples of tensors by position from 1."""
    if isinstance(value, dict):
        items = list(value.items())
    elif isinstance(value, tuple | list) and _is_heterogeneous(value):
        items = list(enumerate(value, 1))
    else:
        return {prefix: value}
    fields: Fields = {}
    for key, item in items:
        fields |= _flatten_fields(item, f"{prefix}.{key}" if prefix else str(key))
    return fields


def _is_heterogeneous(items: tuple[Any, ...] | list[Any]) -> bool:
    """Return whether the tensors in `items` are different fields, rather than batches of one."""
    signatures = {
        (item.dtype_name, len(item.shape)) for item in items if isinstance(item, LazyArray)
    }
    return len(signatures) > 1 or (isinstance(items, tuple) and bool(signatures))


def _extract_records(saved_object: Any) -> list[Fields]:
    """Return the records that a loop appended to a list, or to the lists of a dictionary.

    The result is empty if `saved_object` has neither form.
    """
    if isinstance(saved_object, list) and saved_object and not _is_heterogeneous(saved_object):
        if isinstance(saved_object[0], LazyArray):
            return [{"scores": tensor} for tensor in saved_object]
        if isinstance(saved_object[0], dict | tuple):
            return list(map(_flatten_fields, saved_object))
        return []

    fields = _flatten_fields(saved_object)
    lists = {name: value for name, value in fields.items() if isinstance(value, list) and value}
    tensor_lists = [items for items in lists.values() if isinstance(items[0], LazyArray)]
    has_stacked_tensor = any(
        isinstance(value, LazyArray) and value.shape for value in fields.values()
    )
    if has_stacked_tensor or not tensor_lists:
        return []
    record_count = len(tensor_lists[0])
    columns = {name: items for name, items in lists.items() if len(items) == record_count}
    return [dict(zip(columns, row)) for row in zip(*columns.values())]


def _iter_pending_records(source_name: str, records: list[Fields]) -> Iterator[PendingValues]:
    """Yield `records` in batches whose tensors are not loaded yet."""
    record_size = sum(value.size for value in records[0].values() if isinstance(value, LazyArray))
    for rows in iter_slices(len(records), get_batch_row_count(record_size)):
        byte_count = _ESTIMATED_ITEM_BYTES * record_size * (rows.stop - rows.start)
        yield PendingValues(partial(_load_records, source_name, records, rows), byte_count)


def _load_records(source_name: str, records: list[Fields], rows: slice) -> ParsedValues:
    """Load the tensors of `records[rows]`, and split each batch of sequences."""
    groups = [_load_sequences(record) for record in records[rows]]
    record_indices = np.repeat(np.arange(len(groups)), list(map(len, groups)))
    locations = SourceLocations.from_row_count(source_name, len(groups), rows.start)
    return ParsedValues([record for group in groups for record in group], locations[record_indices])


def _load_sequences(record: Fields) -> list[Fields]:
    """Load `record`, split by sequence if it has a tensor of shape (batch, positions, classes)."""
    loaded_record = {name: _load_value(value) for name, value in record.items()}
    sequence_counts = [
        value.shape[0]
        for value in record.values()
        if isinstance(value, LazyArray) and len(value.shape) == 3
    ]
    if not sequence_counts:
        return [loaded_record]
    batched_fields = {
        name: value
        for name, value in loaded_record.items()
        if isinstance(value, list) and len(value) == sequence_counts[0]
    }
    return [loaded_record | dict(zip(batched_fields, row)) for row in zip(*batched_fields.values())]


def _load_value(value: Any) -> Any:
    """Load `value` as nested lists if it is a tensor. An unreadable tensor gives None."""
    if not isinstance(value, LazyArray):
        return value
    if value.load is None:
        return None
    view = value.load()
    array = np.array(widen_bfloat16(view))
    release_pages(view)
    return _to_nested_lists(array)


def _to_nested_lists(array: Array) -> Any:
    """Convert `array` to nested lists, except that long rows of floats remain arrays."""
    if array.dtype.kind != "f" or array.ndim == 0 or array.shape[-1] < _MIN_ARRAY_ROW_LENGTH:
        return array.tolist()
    return array if array.ndim == 1 else list(map(_to_nested_lists, array))


def _to_lazy_array(value: Any) -> LazyArray:
    """Convert a field's `value` to an array, which is unreadable if it has no array form."""
    if isinstance(value, LazyArray):
        return value
    array = to_rectangular_array(value) if isinstance(value, list | int | float) else None
    if array is None:
        is_builtin = type(value).__module__ == "builtins"
        return LazyArray((), f"a Python {type(value).__name__ if is_builtin else 'object'}")
    return LazyArray.from_array(array)
