"""Machine-readable numbers: the shortest decimal strings that round-trip exactly."""

import math
from typing import Any

import numpy as np
import orjson

from ce_cli.writers.base import ColumnarRecords
from ce_core.arrays import Array


def format_number_lines(
    values: Array,
    infinity_quote: bytes = b"",
    missing_cell: bytes = b"",
    trim_integers: bool = False,
) -> bytearray:
    """Format a matrix as lines of comma-separated numbers.

    Args:
        values: Shape (rows, columns). NaN marks a cell that its row does not have.
        infinity_quote: Written before and after `inf` and `-inf`.
        missing_cell: Replaces each NaN together with the comma before it.
        trim_integers: Whether to omit the ".0" of integer values.
    """
    dtype = np.float32 if values.dtype == np.float32 else np.float64
    # Adding 0.0 turns -0.0 into 0.0. orjson is fastest on a one-dimensional array.
    flat_values: Array = np.add(values, 0.0, dtype=dtype, order="C").ravel()
    lines = _split_json_list(
        orjson.dumps(flat_values, option=orjson.OPT_SERIALIZE_NUMPY), values.shape[1]
    )
    if trim_integers:
        lines = lines.replace(b".0,", b",").replace(b".0\n", b"\n")
    is_finite = np.isfinite(flat_values)
    if is_finite.all():
        return lines

    non_finite = flat_values[~is_finite]  # orjson wrote null for each of these
    infinities = [infinity_quote + text + infinity_quote for text in (b"inf", b"-inf")]
    tokens = np.array([b"null", *infinities], object)
    token_indices = (non_finite > 0) + 2 * (non_finite < 0)
    lines = lines.replace(b"null", b"%b") % tuple(tokens[token_indices])
    return lines.replace(b",null", missing_cell) if np.isnan(non_finite).any() else lines


def enclose_lines(lines: bytearray, prefix: bytes, suffix: bytes) -> bytes:
    """Enclose each of the newline-terminated `lines` in a non-empty `prefix` and a `suffix`."""
    text = lines.replace(b"\n", suffix + b"\n" + prefix)
    return b"".join([prefix, memoryview(text)[: -len(prefix)]])


def to_strict_json(value: Any) -> Any:
    """Convert `value` recursively to JSON types. Infinities and NaN become strings."""
    if isinstance(value, dict):
        return {key: to_strict_json(item) for key, item in value.items()}
    if isinstance(value, ColumnarRecords):
        return to_strict_json(value.to_records())
    if isinstance(value, np.ndarray):
        return value.tolist() if np.isfinite(value).all() else to_strict_json(value.tolist())
    if isinstance(value, list | tuple):
        return list(map(to_strict_json, value))
    if isinstance(value, float):
        return float(value) + 0.0 if math.isfinite(value) else str(value)
    return value


def _split_json_list(json_list: bytes, column_count: int) -> bytearray:
    """Convert a flat `json_list` of numbers to lines of `column_count` numbers each.

    The comma after each row becomes a newline. No number is shorter than "0.0", so a 4-byte word
    contains at most one comma, and the search can examine a word at a time.
    """
    text = bytearray(memoryview(json_list)[1:])
    text[-1] = ord("\n")
    aligned_bytes = np.frombuffer(text, np.uint8)[: len(text) // 4 * 4]
    comma_flags = (aligned_bytes == ord(",")).view(np.uint32)  # 1 in the byte of a word's comma
    row_end_words = np.flatnonzero(comma_flags != 0)[column_count - 1 :: column_count]
    words = aligned_bytes.view(np.uint32)
    words[row_end_words] -= comma_flags[row_end_words] * (ord(",") - ord("\n"))
    return text
