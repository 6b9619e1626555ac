"""Arrow's IPC formats: Feather files and streams."""

from collections.abc import Iterator, Sequence
from typing import Any, override

import pyarrow as pa

from ce_cli.readers.arrow import ArrowReader, ArrowTable, translate_arrow_errors
from ce_cli.readers.fields import FieldPath
from ce_cli.readers.integrity import raise_concatenated
from ce_cli.readers.memory_map import contains_pattern, map_file, release_pages
from ce_cli.readers.source import ByteStream
from ce_cli.readers.table import ReadOptions, Table
from ce_core.parallel import iter_slices

_FILE_HEADER = b"ARROW1\0\0"
_FILE_BOUNDARY_PATTERN = rb"ARROW1ARROW1\0\0"


class FeatherReader(ArrowReader):
    """Reads the memory-mapped IPC data in `stream`. A compressed batch is decompressed whole."""

    format_name = "Arrow"

    def __init__(self, stream: ByteStream) -> None:
        self._buffer = map_file(stream.to_file())
        self._is_file_format = stream.head.startswith(_FILE_HEADER)
        if self._is_concatenated():
            raise_concatenated(stream.name, self.format_name)
        with translate_arrow_errors(stream.name, self.format_name):
            self.schema = self._open_ipc_reader([]).schema
            # The metadata has no row count, so count the rows of one inexpensive column.
            batches = self._iter_stored_batches([_find_primitive_column(self.schema)])
            self.row_count = sum(map(len, batches))

    @override
    def iter_batches(
        self, columns: Sequence[int], paths: Sequence[FieldPath], batch_size: int
    ) -> Iterator[Sequence[pa.Array]]:
        for batch in self._iter_stored_batches(columns):
            batch.validate(full=True)  # its offsets come from the file unchecked
            for rows in iter_slices(len(batch), batch_size):
                yield batch[rows].columns

    def _is_concatenated(self) -> bool:
        """Return whether other data follows the first stream, or the file that contains it."""
        messages = pa.BufferReader(pa.py_buffer(self._buffer))
        messages.seek(len(_FILE_HEADER) if self._is_file_format else 0)
        try:
            for _ in pa.ipc.MessageReader.open_stream(messages):
                release_pages(self._buffer)
        except pa.ArrowException, OSError:
            # Some writers' files do not embed a valid stream. Reading reports any corruption.
            return contains_pattern(self._buffer, _FILE_BOUNDARY_PATTERN)
        trailing_pattern = _FILE_BOUNDARY_PATTERN if self._is_file_format else rb"[^\0]"
        return contains_pattern(self._buffer[messages.tell() :], trailing_pattern)

    def _iter_stored_batches(self, columns: Sequence[int]) -> Iterator[pa.RecordBatch]:
        """Yield `columns` in the batches in which they were written."""
        batches = reader = self._open_ipc_reader(columns)
        if self._is_file_format:
            batches = map(reader.get_batch, range(reader.num_record_batches))
        for batch in batches:
            yield batch
            release_pages(self._buffer)

    def _open_ipc_reader(self, columns: Sequence[int]) -> Any:
        """Open Arrow's reader for `columns`, or for all columns if there are none."""
        options = pa.ipc.IpcReadOptions(included_fields=list(columns), use_threads=False)
        open_reader = pa.ipc.open_file if self._is_file_format else pa.ipc.open_stream
        return open_reader(pa.py_buffer(self._buffer), options=options)


def open_table(stream: ByteStream, read_options: ReadOptions) -> Table:
    """Open the Feather file or Arrow stream in `stream`."""
    return ArrowTable(stream.name, FeatherReader(stream), read_options)


def _find_primitive_column(schema: pa.Schema) -> int:
    """Return the index of the first fixed-width column in `schema`, or 0 if there is none."""
    for column, arrow_type in enumerate(schema.types):
        if pa.types.is_primitive(arrow_type):
            return column
    return 0
