"""Array types, and the array operations that the rest of the engine shares."""

from collections.abc import Iterable
from functools import reduce
from typing import Any, Literal

import numpy as np
from numpy.typing import DTypeLike, NDArray

type Array = NDArray[Any]  # of any dtype, as it was passed or stored
type FloatArray = NDArray[np.float64]
type IndexArray = NDArray[np.intp]
type BoolArray = NDArray[np.bool_]
type Precision = Literal["float64", "float32"]

# The compute layout of a matrix is column-major up to this many columns, so that a reduction over
# the classes runs along the long axis. Its sums are then sequential, not pairwise, which is
# accurate enough for so few terms. Wider matrices are row-major.
COLUMN_MAJOR_MAX_WIDTH = 64
# Elements transposed at once: few enough to stay in cache until every column is copied.
_TILE_ELEMENT_COUNT = 1 << 16
# The capacity that `grow_array` allocates, as a multiple of the requested length.
_GROWTH_FACTOR = 4

# Infinities and underflow are ordinary values in the engine, which checks for NaN explicitly.
ignore_float_errors = np.errstate(all="ignore")


def copy_to_compute_layout(matrix: Array, dtype: DTypeLike = np.float64) -> Array:
    """Copy `matrix` to `dtype`, in the memory order that is fastest for its width."""
    row_count, width = matrix.shape
    if width > COLUMN_MAJOR_MAX_WIDTH:
        return np.array(matrix, dtype, order="C")
    if matrix.size <= _TILE_ELEMENT_COUNT or matrix.flags.f_contiguous:
        return np.array(matrix, dtype, order="F")
    result = np.empty((row_count, width), dtype, order="F")
    tile_row_count = _TILE_ELEMENT_COUNT // width
    for start in range(0, row_count, tile_row_count):
        result[start : start + tile_row_count] = matrix[start : start + tile_row_count]
    return result


def to_compute_layout(matrix: Array) -> Array:
    """Return `matrix` as float32 or float64 in the compute layout, without a copy if possible."""
    dtype = np.float32 if matrix.dtype in (np.float16, np.float32) else np.float64
    is_wide = matrix.shape[1] > COLUMN_MAJOR_MAX_WIDTH
    has_layout = matrix.flags.c_contiguous if is_wide else matrix.flags.f_contiguous
    return matrix if has_layout and matrix.dtype == dtype else copy_to_compute_layout(matrix, dtype)


def find_row_maxima(matrix: Array) -> tuple[Array, Array]:
    """Return the maximum of each row of `matrix`, NaN if it contains one, and its first column."""
    if matrix.flags.c_contiguous and matrix.flags.writeable:  # argmax copies any other array
        columns = matrix.argmax(axis=1)
        return gather_columns(matrix, columns), columns
    maxima = matrix.max(axis=1)
    return maxima, find_first_columns(matrix, maxima)


def find_first_columns(matrix: Array, values: Array) -> IndexArray:
    """Return for each row i the first column j with `matrix[i, j] == values[i]`."""
    is_match = matrix == values[:, None]
    if is_match.flags.c_contiguous:
        return np.asarray(is_match.argmax(axis=1))
    # argmax across the memory order is ten times as slow as a maximum of small integers.
    width = matrix.shape[1]
    distances_to_end = np.arange(width, 0, -1, dtype=np.min_scalar_type(width))
    match_distances = is_match.view(np.uint8) * distances_to_end
    return np.asarray(width - match_distances.max(axis=1, initial=1), np.intp)


def count_true_per_row(mask: BoolArray) -> IndexArray:
    """Count the true entries in each row of `mask`."""
    # A sum in the narrowest type is several times as fast as np.count_nonzero along an axis.
    counts = mask.view(np.uint8).sum(axis=1, dtype=np.min_scalar_type(mask.shape[1]))
    return np.asarray(counts, np.intp)


def gather_columns(matrix: Array, columns: Array) -> Array:
    """Return `matrix[i, columns[i]]` for each row i."""
    values: Array = matrix[np.arange(len(matrix)), columns]
    return values


def scatter_columns(matrix: Array, columns: Array, values: Array | float) -> None:
    """Set `matrix[i, columns[i]] = values[i]` for each row i. `matrix` must be contiguous."""
    matrix.ravel("A")[_compute_flat_indices(matrix, columns)] = values


def split_row_sums(matrix: Array, columns: Array) -> tuple[Array, Array]:
    """Return `matrix[i, columns[i]]` and the sum of the other entries, for each row i.

    `matrix` must be contiguous and writable. It is modified during the call, and then restored.
    """
    flat_matrix = matrix.ravel("A")
    flat_indices = _compute_flat_indices(matrix, columns)
    selected = flat_matrix.take(flat_indices)
    flat_matrix[flat_indices] = 0
    other_sums = matrix.sum(axis=1)
    flat_matrix[flat_indices] = selected
    return selected, other_sums


def _compute_flat_indices(matrix: Array, columns: Array) -> Array:
    """Return the index in `matrix.ravel("A")` of `matrix[i, columns[i]]`, for each row i.

    Assigning through pairs of indices instead makes a loss over few classes 20% slower.
    """
    row_count, width = matrix.shape
    if matrix.flags.f_contiguous:
        return np.asarray(columns * row_count + np.arange(row_count))
    return np.asarray(columns + np.arange(0, row_count * width, width))


def grow_array(values: Array, length: int) -> Array:
    """Pad `values` with zeros to at least `length` rows, in amortized constant time per row.

    The result is a view of the start of a larger buffer, whose unwritten pages use no memory.
    `values` must own its memory, or be a result of this function.
    """
    if len(values) >= length:
        return values
    buffer: Array | None = values.base if len(values) else None
    if buffer is None or len(buffer) < length:
        buffer = np.zeros((_GROWTH_FACTOR * length, *values.shape[1:]), values.dtype)
        buffer[: len(values)] = values
    return buffer[:length]


def append_array(values: Array, new_values: Array) -> Array:
    """Return `values` followed by `new_values`. `values` is restricted as in `grow_array`."""
    result = grow_array(values, len(values) + len(new_values))
    result[len(values) :] = new_values
    return result


def is_ascending(values: Array) -> bool:
    """Return whether `values` is in non-decreasing order."""
    return bool((values[1:] >= values[:-1]).all())


def compute_dot_products(left: Array, right: Array) -> Array:
    """Return the dot products of `left` and `right` along the last axis."""
    products: Array = np.einsum("...d,...d->...", left, right)
    return products


def find_first_true(mask: Array) -> tuple[int, ...]:
    """Return the index of the first true entry of `mask`, or of its maximum if it is numeric."""
    return tuple(int(index) for index in np.unravel_index(mask.argmax(), mask.shape))


def find_repeated_values(sorted_values: Array) -> Array:
    """Return the entries of `sorted_values` that equal their predecessor."""
    repeated: Array = sorted_values[1:][sorted_values[1:] == sorted_values[:-1]]
    return repeated


def union_masks(masks: Iterable[BoolArray | None]) -> BoolArray | None:
    """Return the logical OR of `masks`. None stands for a mask that is false everywhere."""
    present_masks = [mask for mask in masks if mask is not None]
    return reduce(np.logical_or, present_masks) if present_masks else None


def apply_weights(weights: Array | float, values: Array) -> Array:
    """Return `weights * values`, with 0 wherever the weight is 0, so that 0·log 0 = 0."""
    product = np.asarray(weights * values)
    if np.isnan(product.sum()):
        np.copyto(product, 0.0, where=np.equal(weights, 0))
    return product
