"""NumPy `.npy` output."""

import math
from collections.abc import Iterator
from itertools import chain
from typing import IO, override

import numpy as np

from ce_cli.writers.base import OutputBatch, OutputSchema, Report, Writer
from ce_core.arrays import Array

# Transposed output needs a seek per class and buffer, so rows are buffered up to this many values.
_TRANSPOSE_BUFFER_SIZE = 1 << 20
# Stands for an unknown row count: it has enough digits to reserve header space for the real one.
_PLACEHOLDER_ROW_COUNT = 10**18


class NpyWriter(Writer):
    """Writes the numeric columns as one array, in the shape of the input."""

    writes_text_columns = False
    requires_seek = True
    memory_factor = 1

    @override
    def write_report(self, report: Report, file: IO[bytes]) -> None:
        has_row_axis = report.is_list or report.columnar_records is not None
        np.save(file, np.array(report.values if has_row_axis else report.values[0]))

    @override
    def write_rows(
        self, schema: OutputSchema, batches: Iterator[OutputBatch], file: IO[bytes]
    ) -> None:
        first_batch = next(batches)
        dtype = "<f4" if first_batch.values.dtype == np.float32 else "<f8"
        matrices = (
            np.ascontiguousarray(batch.values, dtype) for batch in chain([first_batch], batches)
        )
        row_shape = (_PLACEHOLDER_ROW_COUNT,) if schema.row_shape is None else schema.row_shape
        class_count = len(schema.number_names)
        class_shape: tuple[int, ...] = ()
        if schema.class_axis is not None and (schema.vector_name or class_count > 1):
            class_shape = (class_count,)
            axis = schema.class_axis % (len(row_shape) + 1)
            if inner_shape := row_shape[axis:]:  # the class axis is not the last
                _write_header(file, (*row_shape[:axis], class_count, *inner_shape), dtype)
                _write_transposed(file, matrices, math.prod(inner_shape))
                return

        _write_header(file, (*row_shape, *class_shape), dtype)
        row_count = 0
        for matrix in matrices:
            file.write(matrix.data)
            row_count += len(matrix)
        if schema.row_shape is None:
            file.seek(0)
            _write_header(file, (row_count, *class_shape), dtype)


def _write_header(file: IO[bytes], shape: tuple[int, ...], dtype: str) -> None:
    """Write the `.npy` header of a C-order array of `shape` and `dtype` to `file`."""
    header = {"descr": dtype, "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(file, header)


def _write_transposed(file: IO[bytes], matrices: Iterator[Array], inner_size: int) -> None:
    """Write rows of logical shape (outer, inner, classes) in the order (outer, classes, inner).

    Args:
        file: A seekable file, positioned at the start of the array's data.
        matrices: Consecutive rows, each matrix of shape (rows, classes).
        inner_size: Product of the axis lengths that follow the class axis in the output.
    """
    data_offset = file.tell()
    written_row_count = 0
    for rows in _coalesce_matrices(matrices):
        class_count, item_size = rows.shape[1], rows.itemsize
        while len(rows):
            inner_index = written_row_count % inner_size
            slab_offset = data_offset + (written_row_count - inner_index) * class_count * item_size
            if inner_index == 0 and len(rows) >= inner_size:
                # Complete (inner, classes) slabs are contiguous in the output.
                row_count = len(rows) - len(rows) % inner_size
                slabs = rows[:row_count].reshape(-1, inner_size, class_count)
                file.seek(slab_offset)
                file.write(slabs.swapaxes(1, 2).tobytes())
            else:
                # Part of a slab is one contiguous segment per class.
                row_count = min(len(rows), inner_size - inner_index)
                for class_index, segment in enumerate(np.ascontiguousarray(rows[:row_count].T)):
                    file.seek(slab_offset + (class_index * inner_size + inner_index) * item_size)
                    file.write(segment.data)
            rows = rows[row_count:]
            written_row_count += row_count


def _coalesce_matrices(matrices: Iterator[Array]) -> Iterator[Array]:
    """Concatenate consecutive `matrices` until they fill the transpose buffer."""
    buffered: list[Array] = []
    buffered_size = 0
    for matrix in matrices:
        buffered.append(matrix)
        buffered_size += matrix.size
        if buffered_size >= _TRANSPOSE_BUFFER_SIZE:
            yield np.concatenate(buffered)
            buffered, buffered_size = [], 0
    if buffered:
        yield np.concatenate(buffered)
