"""Zip archives: NumPy's `.npz` files, the files of `torch.save`, and workbooks."""

import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import IO

import numpy as np

from ce_cli.errors import CliError, format_names, quote_text
from ce_cli.limits import MIB
from ce_cli.readers import npy
from ce_cli.readers.arrays import ArrayTable
from ce_cli.readers.integrity import raise_concatenated
from ce_cli.readers.memory_map import (
    MAX_RESIDENT_BYTES,
    PICKLED_DTYPE_NAME,
    LazyArray,
    map_file,
    release_pages,
)
from ce_cli.readers.source import ByteStream, Source, copy_to_tempfile, validate_compression_ratio
from ce_cli.readers.table import ReadOptions, Table
from ce_core.arrays import Array
from ce_core.parallel import iter_slices
lazy from ce_cli.readers import workbook
lazy from ce_cli.readers.pickles import build_object_table
lazy from ce_cli.readers.tensors import unpickle_tensors

# A zip member's local header has this fixed part, which ends with the uint16 lengths of the
# member's name and extra field. Those two follow it, and then the member's data.
_LOCAL_HEADER_BYTES = 30
_END_RECORD_BYTES = 22  # only the archive's comment follows this record
_END_RECORD_SIGNATURE = b"PK\x05\x06"
_SMALL_MEMBER_BYTES = MIB  # a member up to this size may stay in memory


class _MappedArchive:
    """The zip archive in `file`, whose uncompressed members are read without a copy."""

    def __init__(self, source_name: str, file: IO[bytes]) -> None:
        self.source_name = source_name
        self.zip_file = zipfile.ZipFile(file)
        self._buffer = map_file(file)
        # zipfile skips whatever precedes or follows the last archive in a file.
        first_offset = min((info.header_offset for info in self.zip_file.infolist()), default=1)
        end_record = self._buffer[-_END_RECORD_BYTES - len(self.zip_file.comment) :].tobytes()
        is_last = end_record.startswith(_END_RECORD_SIGNATURE) or not any(end_record)
        if first_offset > 0 or not is_last:
            raise_concatenated(source_name, ".npz, .xlsx or PyTorch")

    def read_member(self, member_name: str, required_bytes: int | None = None) -> Array:
        """Return the bytes of `member_name` as a uint8 array, after verifying its checksum.

        Decompression of a large member stops after `required_bytes`, if given.
        """
        with _translate_zip_errors(self.source_name):
            info = self.zip_file.getinfo(member_name)
            if info.compress_type != zipfile.ZIP_STORED:
                if info.file_size <= _SMALL_MEMBER_BYTES:
                    return np.frombuffer(self.zip_file.read(info), np.uint8)
                if required_bytes is None:
                    validate_compression_ratio(self.source_name, info.file_size, info.compress_size)
                return map_file(copy_to_tempfile(self.zip_file.open(info).read, required_bytes))
            header_end = info.header_offset + _LOCAL_HEADER_BYTES
            field_lengths = self._buffer[header_end - 4 : header_end].view("<u2").tolist()
            start = header_end + sum(field_lengths)
            data = self._buffer[start : start + info.file_size]
            # torch.save writes a CRC of 0 if checksums are disabled.
            if info.CRC and _compute_crc32(data) != info.CRC:
                raise zipfile.BadZipFile(f"checksum mismatch in {quote_text(member_name)}")
            return data


def open_table(source: Source, stream: ByteStream, read_options: ReadOptions) -> Table:
    """Open the archive in `stream`, which reads `source`. Arrays are read on demand."""
    file = stream.to_file()
    with _translate_zip_errors(stream.name):
        archive = _MappedArchive(stream.name, file)
        for member_name in archive.zip_file.namelist():
            if member_name.endswith("/data.pkl"):
                return _open_torch_file(archive, member_name, read_options)
            if member_name == "xl/workbook.xml":
                return workbook.open_table(source, file, read_options)
        arrays = _read_npz_headers(archive)
    if not any(array.is_readable for array in arrays.values()):
        dtype_names = sorted({array.dtype_name for array in arrays.values()})
        reason = (
            "arrays of objects are supported only in a file of np.save"
            if PICKLED_DTYPE_NAME in dtype_names
            else f"the dtypes are {format_names(dtype_names)}"
        )
        raise CliError(f"{stream.name}: no array contains real numbers; {reason}")
    return ArrayTable(stream.name, arrays)


def _open_torch_file(archive: _MappedArchive, pickle_name: str, read_options: ReadOptions) -> Table:
    """Open the `archive` that `torch.save` wrote, whose pickle is the member `pickle_name`."""
    source_name = archive.source_name
    directory = pickle_name.removesuffix("data.pkl")

    def read_member(relative_name: str) -> Array:
        return archive.read_member(directory + relative_name)

    has_byte_order = f"{directory}byteorder" in archive.zip_file.namelist()
    if has_byte_order and read_member("byteorder").size != len("little"):
        raise CliError(f"{source_name}: only little-endian PyTorch files are supported")
    return build_object_table(source_name, unpickle_tensors(source_name, read_member), read_options)


def _read_npz_headers(archive: _MappedArchive) -> dict[str, LazyArray]:
    """Return the arrays of an `.npz` `archive` by name, without reading their data."""
    source_name = archive.source_name
    member_names = archive.zip_file.namelist()
    if not all(member_name.endswith(".npy") for member_name in member_names):
        raise CliError(
            f"{source_name}: this is a zip archive, or a workbook other than .xlsx; "
            "extract it or save it as CSV"
        )
    arrays = {}
    for member_name in member_names:
        header = npy.read_header(source_name, archive.zip_file.open(member_name))
        read_bytes = partial(archive.read_member, member_name, header.required_bytes)
        array_name = member_name.removesuffix(".npy")
        if array_name in arrays:
            raise CliError(f"{source_name}: several arrays are named {quote_text(array_name)}")
        arrays[array_name] = npy.create_lazy_array(source_name, header, read_bytes)
    return arrays


def _compute_crc32(data: Array) -> int:
    """Return the CRC-32 of the memory-mapped `data`, without keeping its pages resident."""
    checksum = 0
    for window in iter_slices(len(data), MAX_RESIDENT_BYTES):
        checksum = zlib.crc32(data[window].data, checksum)
        if len(data) > _SMALL_MEMBER_BYTES:
            release_pages(data)
    return checksum


@contextmanager
def _translate_zip_errors(source_name: str) -> Iterator[None]:
    """Convert the errors that a corrupt archive causes to a CliError for `source_name`."""
    try:
        yield
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, KeyError, ValueError) as error:
        raise CliError(f"{source_name}: this archive is truncated or corrupt: {error}") from None
