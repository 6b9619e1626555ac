"""`.safetensors` files: a header length, a JSON header, and the tensors' data."""

import math
from typing import Any

import numpy as np
import orjson

from ce_cli.errors import CliError, EmptyInputError, quote_text
from ce_cli.limits import MAX_HEADER_BYTES, MIB
from ce_cli.readers.arrays import ArrayTable
from ce_cli.readers.integrity import raise_concatenated
from ce_cli.readers.memory_map import BFLOAT16, LazyArray, map_file, view_array
from ce_cli.readers.source import ByteStream
from ce_cli.readers.table import ReadOptions, Table
from ce_core.arrays import Array

_HEADER_LENGTH_BYTES = 8
_DTYPES: frozendict[str, np.dtype[Any]] = frozendict(
    {
        "BF16": BFLOAT16,
        "BOOL": np.dtype(bool),
        **{f"F{bits}": np.dtype(f"<f{bits // 8}") for bits in (16, 32, 64)},
        **{f"I{bits}": np.dtype(f"<i{bits // 8}") for bits in (8, 16, 32, 64)},
        **{f"U{bits}": np.dtype(f"<u{bits // 8}") for bits in (8, 16, 32, 64)},
    }
)


def open_table(stream: ByteStream, read_options: ReadOptions) -> Table:
    """Open the file in `stream`, with one column per tensor."""
    source_name = stream.name
    header_length = int.from_bytes(stream.peek_bytes(_HEADER_LENGTH_BYTES), "little")
    if header_length > MAX_HEADER_BYTES:
        raise CliError(
            f"{source_name}: the header exceeds the limit of {MAX_HEADER_BYTES // MIB} MiB"
        )
    data_offset = _HEADER_LENGTH_BYTES + header_length
    try:
        header = orjson.loads(stream.peek_bytes(data_offset)[_HEADER_LENGTH_BYTES:])
        header.pop("__metadata__", None)
        data_bytes = max([0, *(entry["data_offsets"][1] for entry in header.values())])
        data = map_file(stream.to_file(data_offset + data_bytes + 1))[data_offset:]
        tensors = {
            tensor_name: _view_tensor(source_name, tensor_name, entry, data)
            for tensor_name, entry in header.items()
        }
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise CliError(
            f"{source_name}: this safetensors file is truncated or corrupt: {error}"
        ) from None
    if len(data) > data_bytes:
        raise_concatenated(source_name, "safetensors")
    if not tensors:
        raise EmptyInputError(f"{source_name}: there are no tensors")
    # The safetensors library sorts the tensors when it saves them.
    return ArrayTable(source_name, tensors, preserves_column_order=False)


def _view_tensor(
    source_name: str, tensor_name: str, entry: dict[str, Any], data: Array
) -> LazyArray:
    """View the tensor that the header's `entry` locates in `data`."""
    dtype_name, shape = entry["dtype"], entry["shape"]
    if dtype_name not in _DTYPES:
        return LazyArray(tuple(shape), str(dtype_name))
    dtype = _DTYPES[dtype_name]
    start, stop = entry["data_offsets"]
    if start < 0 or stop - start != math.prod(shape) * dtype.itemsize:
        raise ValueError(f"the data_offsets of {quote_text(tensor_name)} do not match its shape")
    return LazyArray.from_array(view_array(source_name, data[start:], shape, dtype))
