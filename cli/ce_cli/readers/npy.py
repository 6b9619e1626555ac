"""NumPy's `.npy` files."""

import io
import math
from collections.abc import Callable
from tokenize import TokenError
from typing import IO, Any, NamedTuple

import numpy as np

from ce_cli.errors import CliError, EmptyInputError
from ce_cli.readers.arrays import ArrayTable
from ce_cli.readers.integrity import raise_concatenated
from ce_cli.readers.memory_map import BFLOAT16, LazyArray, map_file, view_array
from ce_cli.readers.source import ByteStream
from ce_cli.readers.table import ReadOptions, Table
from ce_core.arrays import Array
lazy from ce_cli.readers import pickles

_INSPECTED_TRAILING_BYTES = 4096  # after the array, these must be absent or zero padding
_HEADER_LENGTH_BYTES = 4  # the size of the length field in versions 2 and 3
_MAX_VERSION_3_HEADER_BYTES = 1 << 16  # more than NumPy's parser accepts
_MAX_REASON_LENGTH = 100  # NumPy's error message may quote the entire header


class NpyHeader(NamedTuple):
    """The header of a `.npy` file."""

    shape: tuple[int, ...]
    fortran_order: bool
    dtype: np.dtype[Any]
    data_offset: int  # in bytes from the start of the file

    @property
    def required_bytes(self) -> int:
        """The number of bytes of the file that are read."""
        data_bytes = math.prod(self.shape) * self.dtype.itemsize
        return self.data_offset + data_bytes + _INSPECTED_TRAILING_BYTES


def open_table(stream: ByteStream, read_options: ReadOptions) -> Table:
    """Open the array in `stream`. A structured array has one column per field."""
    source_name = stream.name
    header = read_header(source_name, io.BytesIO(stream.head))
    if header.dtype.hasobject:
        return pickles.open_table(stream, read_options, header.data_offset)
    file = stream.to_file(header.required_bytes)
    if header.dtype.names and header.dtype != BFLOAT16:
        records = _view_data(source_name, header, map_file(file))
        fields = {field: LazyArray.from_array(records[field]) for field in header.dtype.names}
        return ArrayTable(source_name, fields)

    array = create_lazy_array(source_name, header, lambda: map_file(file))
    if not array.is_readable:
        raise CliError(
            f"{source_name}: expected real numbers, but the dtype is {array.dtype_name}; "
            "save the array as float32"
        )
    if array.size == 0:
        raise EmptyInputError(f"{source_name}: the array is empty: its shape is {header.shape}")
    return ArrayTable(source_name, {"": array})


def read_header(source_name: str, file: IO[bytes]) -> NpyHeader:
    """Read the header at the start of `file`."""
    try:
        match np.lib.format.read_magic(file):
            case (1, 0):
                fields = np.lib.format.read_array_header_1_0(file)
            case (3, 0):
                fields = np.lib.format.read_array_header_2_0(_convert_version_3_header(file))
            case _:
                fields = np.lib.format.read_array_header_2_0(file)
        shape, fortran_order, dtype = fields
        if min(shape, default=0) < 0:
            raise ValueError(f"the shape {shape} has a negative length")
    except (ValueError, SyntaxError, TypeError, TokenError) as error:
        reason = str(error).splitlines()[0][:_MAX_REASON_LENGTH]
        # NumPy writes the dtypes of extensions, such as JAX's float8, but cannot read them.
        is_unsupported = isinstance(error.__cause__, TypeError)
        problem = "has an unsupported dtype" if is_unsupported else "is truncated or corrupt"
        raise CliError(f"{source_name}: this .npy header {problem}: {reason}") from None
    # NumPy saves JAX's bfloat16 as a 2-byte void type.
    return NpyHeader(shape, fortran_order, BFLOAT16 if dtype == "V2" else dtype, file.tell())


def create_lazy_array(
    source_name: str, header: NpyHeader, read_bytes: Callable[[], Array]
) -> LazyArray:
    """Wrap the array that `header` describes. `read_bytes` returns the whole `.npy` file."""
    return LazyArray.from_loader(
        header.shape, header.dtype, lambda: _view_data(source_name, header, read_bytes())
    )


def _convert_version_3_header(file: IO[bytes]) -> IO[bytes]:
    """Read a version 3 header from `file`, and return it in the form of version 2.

    NumPy has no public parser for version 3, which differs only in being UTF-8.
    """
    length = int.from_bytes(file.read(_HEADER_LENGTH_BYTES), "little")
    text = file.read(min(length, _MAX_VERSION_3_HEADER_BYTES)).decode()
    escaped = text.encode("ascii", "backslashreplace")
    return io.BytesIO(len(escaped).to_bytes(_HEADER_LENGTH_BYTES, "little") + escaped)


def _view_data(source_name: str, header: NpyHeader, file_bytes: Array) -> Array:
    """View the array that follows `header` in `file_bytes`, which must contain no second one."""
    data = file_bytes[header.data_offset :]
    array = view_array(source_name, data, header.shape, header.dtype, header.fortran_order)
    if data[array.nbytes : array.nbytes + _INSPECTED_TRAILING_BYTES].any():
        raise_concatenated(source_name, ".npy")
    return array
