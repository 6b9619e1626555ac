"""Decoding of cells, given as byte offsets into a buffer, to strings."""

import numpy as np

from ce_core.arrays import Array, BoolArray

QUOTE = ord('"')

# Gathering builds an index for every byte, which is faster than slicing only for many short cells.
_MIN_CELLS_TO_GATHER = 200
_MAX_MEAN_LENGTH_TO_GATHER = 48


def decode_cells(data: bytes, starts: Array, ends: Array) -> list[str]:
    """Decode each cell `data[starts[i]:ends[i]]`, with the same cleanup as `strip_cells`."""
    if len(starts) < _MIN_CELLS_TO_GATHER or (ends - starts).mean() > _MAX_MEAN_LENGTH_TO_GATHER:
        bounds = zip(starts.tolist(), ends.tolist())
        return strip_cells([data[start:end].decode() for start, end in bounds])

    is_quoted, starts, ends = exclude_quotes(data, starts, ends)
    joined = _join_cells(data, starts, ends)
    cells = joined.decode().split("\0")
    may_have_whitespace = b" " in joined or b"\t" in joined or not joined.isascii()
    if may_have_whitespace:
        if not is_quoted.any():
            return strip_cells(cells)
        cells = [
            cell if had_quotes else cell.strip()
            for cell, had_quotes in zip(cells, is_quoted.tolist())
        ]
    if QUOTE not in joined:
        return cells
    return [
        cell.replace('""', '"') if had_quotes else _unquote_cell(cell)
        for cell, had_quotes in zip(cells, is_quoted.tolist())
    ]


def strip_cells(raw_cells: list[str]) -> list[str]:
    """Remove the surrounding whitespace, and then the quoting, from each of `raw_cells`."""
    cells = list(map(str.strip, raw_cells))
    return list(map(_unquote_cell, cells)) if '"' in "".join(cells) else cells


def exclude_quotes(data: bytes, starts: Array, ends: Array) -> tuple[BoolArray, Array, Array]:
    """Return a mask of the quoted cells, and `starts` and `ends` moved inside their quotes."""
    byte_values = np.frombuffer(data, np.uint8)
    starts_with_quote = byte_values.take(starts) == QUOTE
    ends_with_quote = byte_values.take(ends - 1) == QUOTE
    is_quoted = starts_with_quote & ends_with_quote & (ends - starts > 1)
    return is_quoted, starts + is_quoted, ends - is_quoted


def _join_cells(data: bytes, starts: Array, ends: Array) -> bytes:
    """Concatenate the cells with NUL separators. Validated text contains no NUL."""
    terminated_lengths = ends - starts + 1
    output_ends = np.cumsum(terminated_lengths)
    byte_indices = np.repeat(ends + 1 - output_ends, terminated_lengths) + np.arange(
        output_ends[-1]
    )
    output = np.frombuffer(data, np.uint8).take(byte_indices, mode="clip")
    output[output_ends - 1] = 0
    joined: bytes = output[:-1].tobytes()
    return joined


def _unquote_cell(cell: str) -> str:
    is_quoted = len(cell) > 1 and cell[0] == '"' == cell[-1]
    return cell[1:-1].replace('""', '"') if is_quoted else cell
