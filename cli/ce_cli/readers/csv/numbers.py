"""Vectorized parsing of numeric cells, given as byte offsets into a buffer."""

import sys
from contextlib import suppress

import numpy as np
lazy import pyarrow as pa
lazy import pyarrow.compute as pc

from ce_cli.readers.csv.cells import QUOTE, decode_cells, exclude_quotes
from ce_cli.readers.numbers import NUMBER_PATTERN, parse_number
from ce_core.arrays import Array, IndexArray

# Below these sizes, parsing in Python is faster than calling Arrow, or than importing it.
_MAX_CELLS_WITHOUT_ARROW = 500
_MIN_BYTES_TO_IMPORT_ARROW = 1 << 17

_SWAP_COMMA_AND_POINT = bytes.maketrans(b",.", b".,")
_EVEN_BITS = 0b01010101


def parse_numbers(
    data: bytes, starts: Array, ends: Array, has_decimal_comma: bool = False
) -> tuple[Array, IndexArray]:
    """Parse the cells between `starts` and `ends` as numbers.

    Args:
        data: The text.
        starts: The offset of each cell in `data`, of any shape, ascending in row-major order.
        ends: The end offsets, with the shape of `starts`.
        has_decimal_comma: Whether the decimal separator is a comma. A point is then invalid,
            because it would be a thousands separator.

    Returns:
        values: Shape (starts.size,), with NaN for missing and invalid cells.
        invalid_indices: The indices into `values` of the cells that are not numbers.
    """
    if (values := _parse_short_integers(data, starts, ends)) is not None:
        return values, np.empty(0, np.intp)
    if has_decimal_comma:
        data = data.translate(_SWAP_COMMA_AND_POINT)

    is_import_affordable = len(data) >= _MIN_BYTES_TO_IMPORT_ARROW or "pyarrow" in sys.modules
    if starts.size > _MAX_CELLS_WITHOUT_ARROW and is_import_affordable:
        values, unparsed_indices = _parse_with_arrow(data, starts, ends)
        if not len(unparsed_indices):
            return values, unparsed_indices
    else:
        values, unparsed_indices = np.empty(starts.size), np.arange(starts.size)

    cells = decode_cells(data, starts.ravel()[unparsed_indices], ends.ravel()[unparsed_indices])
    numbers = list(map(parse_number, cells))
    values[unparsed_indices] = numbers
    if None not in numbers:
        return values, np.empty(0, np.intp)
    return values, unparsed_indices[[number is None for number in numbers]]


def parse_flat_lists(data: bytes, starts: Array, ends: Array) -> tuple[Array, IndexArray] | None:
    """Parse cells of the form "[1.5, 2]" between `starts` and `ends`, which have shape (rows,).

    Returns:
        The concatenated values and the length of each list, or None if a cell has another form.
    """
    _, starts, ends = exclude_quotes(data, starts, ends)
    byte_values = np.frombuffer(data, np.uint8)
    closing_offsets = ends - 1
    if (byte_values.take(starts) != ord("[")).any():
        return None
    if (byte_values.take(closing_offsets) != ord("]")).any():
        return None

    # The cell bounds split the buffer into runs that are alternately outside and inside a cell.
    cell_bounds = np.column_stack([starts, ends]).ravel()
    run_lengths = np.diff(cell_bounds, prepend=0, append=len(data))
    is_inside_cell = np.repeat(np.arange(len(run_lengths)) % 2 == 1, run_lengths)
    is_element_end = (byte_values == ord(",")) & is_inside_cell
    is_element_end[closing_offsets] = True

    element_ends = np.flatnonzero(is_element_end)
    last_elements = element_ends.searchsorted(closing_offsets)
    first_elements = np.r_[0, last_elements[:-1] + 1]
    element_starts = np.roll(element_ends, 1) + 1
    element_starts[first_elements] = starts + 1
    values, invalid_indices = parse_numbers(data, element_starts, element_ends)
    if len(invalid_indices) or (element_starts == element_ends).any():
        return None
    return values, np.diff(last_elements, prepend=-1)


def _parse_short_integers(data: bytes, starts: Array, ends: Array) -> Array | None:
    """Parse cells of one or two digits, as labels and masks usually are, or else return None."""
    if not starts.size or ends.flat[0] - starts.flat[0] > 2:
        return None
    first_offsets, last_offsets = starts.flatten(), ends.flatten() - 1
    extra_digit_counts = last_offsets - first_offsets
    if extra_digit_counts.min() < 0 or extra_digit_counts.max() > 1:
        return None
    byte_values = np.frombuffer(data, np.uint8)
    # The subtraction wraps around in uint8, so every non-digit gives a value above 9.
    first_digits = byte_values.take(first_offsets) - np.uint8(ord("0"))
    last_digits = byte_values.take(last_offsets) - np.uint8(ord("0"))
    if max(first_digits.max(), last_digits.max()) > 9:
        return None
    values: Array = 10.0 * extra_digit_counts * first_digits + last_digits
    return values


def _parse_with_arrow(data: bytes, starts: Array, ends: Array) -> tuple[Array, IndexArray]:
    """Parse the cells in standard notation, and also return the indices of the other cells.

    `data` is viewed without copying as one Arrow string array, in which the cells have the even
    indices and the gaps between them are null. The cost is thus independent of the column count.
    """
    if data[starts.flat[0]] == QUOTE:
        _, starts, ends = exclude_quotes(data, starts, ends)
    offsets = np.empty(2 * starts.size, np.int32)
    offsets[0::2].reshape(starts.shape)[...] = starts
    offsets[1::2].reshape(ends.shape)[...] = ends
    validity_bitmap = np.full(starts.size // 4 + 1, _EVEN_BITS, np.uint8)
    buffers = [pa.py_buffer(buffer) for buffer in (validity_bitmap, offsets, data)]
    strings = pa.Array.from_buffers(pa.string(), len(offsets) - 1, buffers)

    # A failed cast is slow, so skip it if the first or the last cell shows that it would fail.
    outer_cells = data[offsets[0] : offsets[1]] + data[offsets[-2] : offsets[-1]]
    if b" " not in outer_cells:
        with suppress(pa.ArrowInvalid):
            return _cast_even_elements(strings), np.empty(0, np.intp)
    strings = pc.ascii_trim(strings, " \t")
    with suppress(pa.ArrowInvalid):
        return _cast_even_elements(strings), np.empty(0, np.intp)
    return _cast_standard_numbers(strings, validity_bitmap)


def _cast_standard_numbers(strings: pa.Array, validity_bitmap: Array) -> tuple[Array, IndexArray]:
    """Cast the `strings` that match `NUMBER_PATTERN`, and return the other cells' indices too."""
    matches = pc.match_substring_regex(strings, f"^(?:{NUMBER_PATTERN})$", ignore_case=True)
    match_bitmap = np.frombuffer(matches.buffers()[1], np.uint8)
    is_match = np.unpackbits(match_bitmap, count=len(strings), bitorder="little")
    is_cell = np.unpackbits(validity_bitmap, count=len(strings), bitorder="little")
    is_number = is_match & is_cell
    number_bitmap = pa.py_buffer(np.packbits(is_number, bitorder="little"))
    buffers = [number_bitmap, *strings.buffers()[1:]]
    numbers = pa.Array.from_buffers(pa.string(), len(strings), buffers)
    return _cast_even_elements(numbers), np.flatnonzero(is_number[::2] == 0)


def _cast_even_elements(strings: pa.Array) -> Array:
    """Cast `strings` to float64, and return the elements at even indices."""
    # Array.cast imports pyarrow.compute, which doubles the import time. A reader's cast does not.
    reader = pa.Table.from_arrays([strings], [""]).to_reader().cast(pa.schema({"": pa.float64()}))
    value_buffer = reader.read_next_batch().column(0).buffers()[1]
    return np.frombuffer(value_buffer, np.float64, len(strings))[::2]
