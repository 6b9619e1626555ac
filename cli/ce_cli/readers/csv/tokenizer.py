"""A vectorized tokenizer that finds the lines, cells and quotes in a chunk of delimited text."""

import re
from typing import NamedTuple, Self

import numpy as np

from ce_cli.readers.csv.cells import QUOTE, decode_cells
from ce_cli.readers.numbers import infer_cell_type
from ce_cli.readers.source import find_line_ends
from ce_cli.readers.table import ColumnType
from ce_core.arrays import Array, BoolArray

WHITESPACE = " "  # as a delimiter, stands for any run of spaces and tabs
# Writers that use these delimiters escape quotes. Others may write a quote as literal text.
QUOTING_DELIMITERS = ",;"

_LF, _CR = b"\n\r"
_EDGE_CELL_COUNT = 8  # the cells that are inspected at either end of a long line


class TextChunk(NamedTuple):
    """Complete lines of text."""

    data: bytes
    first_line_number: int
    is_line_end: BoolArray  # a mask of `data`
    line_count: int

    @classmethod
    def from_bytes(cls, data: bytes, first_line_number: int = 1) -> Self:
        """Find the line ends in `data`, which must end with one."""
        is_line_end = find_line_ends(data)
        return cls(data, first_line_number, is_line_end, int(np.count_nonzero(is_line_end)))


class TokenizedChunk(NamedTuple):
    """The cells and lines of a chunk. A line here includes the line breaks in its quoted cells.

    Attributes:
        data: The text.
        starts: Shape (cells,), the offset of each cell in `data`.
        ends: Shape (cells,), the end offset of each cell.
        first_cells: Shape (lines,), the index of each line's first cell.
        cell_counts: Shape (lines,), the number of cells in each line, which is at least 1.
        line_numbers: Shape (lines,), the 1-based line number in the input.
    """

    data: bytes
    starts: Array
    ends: Array
    first_cells: Array
    cell_counts: Array
    line_numbers: Array

    @property
    def line_count(self) -> int:
        """The number of lines."""
        return len(self.line_numbers)

    def decode_line(self, index: int, max_cells: int | None = None) -> list[str]:
        """Return the cells of line `index`, or at most `max_cells` of them from its two ends."""
        first_cell = self.first_cells[index]
        cells = np.arange(first_cell, first_cell + self.cell_counts[index])
        if max_cells and len(cells) > max_cells:
            leading_count = max_cells - _EDGE_CELL_COUNT
            cells = np.concatenate([cells[:leading_count], cells[-_EDGE_CELL_COUNT:]])
        return decode_cells(self.data, self.starts[cells], self.ends[cells])

    def get_raw_line(self, index: int) -> bytes:
        """Return the bytes of line `index`, from its first cell to its last."""
        first_cell = self.first_cells[index]
        last_cell = first_cell + self.cell_counts[index] - 1
        return self.data[self.starts[first_cell] : self.ends[last_cell]]


def tokenize_chunk(chunk: TextChunk, delimiter: str) -> TokenizedChunk:
    """Split `chunk` into lines and cells at `delimiter`. An unclosed quote is literal text."""
    data = chunk.data
    byte_values = np.frombuffer(data, np.uint8)
    is_separator = byte_values == ord(delimiter)
    is_separator |= chunk.is_line_end
    if delimiter == WHITESPACE and b"\t" in data:
        is_separator |= byte_values == ord("\t")

    ends = np.flatnonzero(is_separator)
    if QUOTE in data:
        quote_offsets = find_enclosing_quotes(data, delimiter)
        paired_count = len(quote_offsets) // 2 * 2
        ends = _drop_quoted_separators(ends, quote_offsets[:paired_count])
    starts = _get_following_indices(ends)

    last_cells = _find_last_cells(chunk, ends)
    if len(last_cells) == chunk.line_count:
        line_numbers = np.arange(chunk.first_line_number, chunk.first_line_number + len(last_cells))
    else:  # quoted cells contain line breaks
        line_starts = starts[_get_following_indices(last_cells)]
        line_ends = np.flatnonzero(chunk.is_line_end)
        line_numbers = chunk.first_line_number + line_ends.searchsorted(line_starts)

    if _CR in data:  # exclude the CR of a CRLF from the last cell
        ends_with_cr = byte_values.take(ends[last_cells] - 1) == _CR
        ends[last_cells] -= ends_with_cr & (ends[last_cells] > starts[last_cells])
    if delimiter == WHITESPACE and (starts == ends).any():
        starts, ends, last_cells = _drop_empty_cells(starts, ends, last_cells)
    first_cells = _get_following_indices(last_cells)
    cell_counts = last_cells + 1 - first_cells
    return TokenizedChunk(data, starts, ends, first_cells, cell_counts, line_numbers)


def count_longest_line_cells(data: bytes, delimiter: str) -> int:
    """Count the cells in the longest line of `data`, with far less memory than tokenizing it."""
    longest_line = max(data.splitlines(), key=len)
    is_delimiter = np.frombuffer(longest_line, np.uint8) == ord(delimiter)
    if delimiter == WHITESPACE:  # count only the start of each run
        is_delimiter = is_delimiter[1:] > is_delimiter[:-1]
    return 1 + int(np.count_nonzero(is_delimiter))


def find_last_line_end(data: bytes, delimiter: str) -> int:
    """Return the offset after the last unquoted line end in `data`, or 0 if there is none."""
    if QUOTE in data:
        quote_offsets = find_enclosing_quotes(data, delimiter)
    else:
        quote_offsets = np.empty(0, np.intp)
    search_end = len(data)
    while True:
        last_lf = data.rfind(b"\n", 0, search_end)
        # A CR in the final byte may be the first half of a CRLF.
        last_cr = data.rfind(b"\r", last_lf + 1, min(search_end, len(data) - 1))
        line_end = max(last_lf, last_cr)
        preceding_quote_count = int(quote_offsets.searchsorted(line_end))
        if preceding_quote_count % 2 == 0:
            return line_end + 1
        search_end = int(quote_offsets[preceding_quote_count - 1])


def find_enclosing_quotes(data: bytes, delimiter: str) -> Array:
    """Return the offsets in `data` of the quotes that alternately open and close cells.

    The last quote may be unclosed. A quote inside a cell, as in `5" disk`, is literal text. So is
    an opening quote whose cell would span lines that are valid rows.
    """
    if (first_cr := data.find(_CR)) >= 0 and not data.startswith(b"\r\n", first_cr):
        data = re.sub(rb"\r(?!\n)", b"\n", data)  # the functions below search only for LF
    byte_values = np.frombuffer(data, np.uint8)
    quote_offsets = np.flatnonzero(byte_values == QUOTE)
    separators = (delimiter + "\r\n" + ("\t" if delimiter == WHITESPACE else "")).encode()
    has_literal_quote = _has_literal_opening_quote(data, quote_offsets, delimiter, separators)
    if not has_literal_quote and _are_at_cell_bounds(data, quote_offsets, delimiter, separators):
        return quote_offsets
    return _scan_quoted_cells(data, delimiter, separators)


def _has_literal_opening_quote(
    data: bytes, quote_offsets: Array, delimiter: str, separators: bytes
) -> bool:
    """Return whether pairing consecutive quotes would merge valid rows into one cell."""
    byte_values = np.frombuffer(data, np.uint8)
    opening_offsets = quote_offsets[0::2]
    is_separator = _make_byte_table(separators)
    fills_cell = is_separator[byte_values.take(opening_offsets + 1, mode="clip")]
    candidates = np.flatnonzero(fills_cell | (delimiter not in QUOTING_DELIMITERS))
    if not len(candidates):
        return False
    lf_offsets = np.flatnonzero(byte_values == _LF)
    quote_lines = lf_offsets.searchsorted(np.append(quote_offsets, len(data)))
    spans_lines = quote_lines[2 * candidates] != quote_lines[2 * candidates + 1]
    # The second quote of an escaped pair belongs to the cell of an earlier opening quote.
    opens_cell = np.r_[True, opening_offsets[1:] > quote_offsets[1:-1:2] + 1]
    cell_indices = np.unique(opens_cell.cumsum()[candidates[spans_lines]] - 1)
    offsets = opening_offsets[opens_cell][cell_indices].tolist()
    return any(_is_in_valid_row(data, offset, delimiter) for offset in offsets)


def _are_at_cell_bounds(
    data: bytes, quote_offsets: Array, delimiter: str, separators: bytes
) -> bool:
    """Return whether the quotes alternately open and close cells, or are escaped by doubling."""
    byte_values = np.frombuffer(data, np.uint8)
    opening_offsets, closing_offsets = quote_offsets[0::2], quote_offsets[1::2]
    is_boundary = _make_byte_table(separators + b'"')
    preceding_offsets = opening_offsets - 1
    if delimiter != WHITESPACE:  # one space may follow the delimiter
        preceding_offsets -= byte_values.take(preceding_offsets) == ord(" ")
    opens_cell = is_boundary[byte_values.take(preceding_offsets, mode="clip")]
    opens_cell |= preceding_offsets < 0
    closes_cell = is_boundary[byte_values.take(closing_offsets + 1, mode="clip")]
    return bool(opens_cell.all() and closes_cell.all())


def _scan_quoted_cells(data: bytes, delimiter: str, separators: bytes) -> Array:
    """Find the enclosing quotes one cell at a time, for text that also has literal quotes."""
    separator = b"[" + re.escape(separators) + b"]"
    quoted_cell = re.compile(
        rb'(?:^|(?<=%b)) *+"((?:[^"]++|"")*+)(?:"(?= *(?:%b|\Z))|\Z)' % (separator, separator)
    )
    quote_offsets: list[int] = []
    position = 0
    while match := quoted_cell.search(data, position):
        content_start, content_end = match.span(1)
        if b"\n" in match[1] and _is_in_valid_row(data, content_start - 1, delimiter):
            position = content_start
        else:
            quote_offsets += [content_start - 1, content_end]
            position = match.end()
    return np.array([offset for offset in quote_offsets if offset < len(data)], np.intp)


def _is_in_valid_row(data: bytes, quote_offset: int, delimiter: str) -> bool:
    """Return whether the quote's line and the next share their width and a numeric column."""
    line_start = data.rfind(b"\n", 0, quote_offset) + 1
    line_end = data.find(b"\n", quote_offset)
    next_line_end = data.find(b"\n", line_end + 1)
    if line_end < 0 or next_line_end < 0:
        return False
    separator = None if delimiter == WHITESPACE else delimiter.encode()
    cells = data[line_start:line_end].split(separator)
    next_cells = data[line_end + 1 : next_line_end].split(separator)
    if len(cells) != len(next_cells):
        return False
    cell_pairs = list(zip(cells, next_cells))
    return any(
        _is_number_cell(cell) and _is_number_cell(next_cell)
        for cell, next_cell in cell_pairs[:_EDGE_CELL_COUNT] + cell_pairs[-_EDGE_CELL_COUNT:]
    )


def _is_number_cell(cell: bytes) -> bool:
    return infer_cell_type(cell.decode(errors="replace")) == ColumnType.NUMBER


def _make_byte_table(members: bytes) -> BoolArray:
    """Return a lookup table, indexed by byte value, that is true for `members`."""
    table = np.zeros(256, bool)
    table[list(members)] = True
    return table


def _get_following_indices(last_indices: Array) -> Array:
    """Return the first index of each consecutive segment, given the `last_indices` of each."""
    first_indices: Array = np.empty_like(last_indices)
    first_indices[:1] = 0
    np.add(last_indices[:-1], 1, out=first_indices[1:])
    return first_indices


def _find_last_cells(chunk: TextChunk, ends: Array) -> Array:
    """Return the indices of the cells whose `ends` are line ends."""
    # If all lines have the same width, testing every width-th cell is sufficient.
    width = len(ends) // max(chunk.line_count, 1)
    is_divisible = width and width * chunk.line_count == len(ends)
    if is_divisible and chunk.is_line_end.take(ends[width - 1 :: width]).all():
        return np.arange(width - 1, len(ends), width)
    return np.flatnonzero(chunk.is_line_end.take(ends))


def _drop_quoted_separators(separator_offsets: Array, quote_offsets: Array) -> Array:
    """Remove the `separator_offsets` that are between a pair of `quote_offsets`."""
    bounds = separator_offsets.searchsorted(quote_offsets)
    if (bounds[0::2] == bounds[1::2]).all():
        return separator_offsets
    run_lengths = np.diff(bounds, prepend=0, append=len(separator_offsets))
    is_unquoted = np.repeat(np.arange(len(run_lengths)) % 2 == 0, run_lengths)
    unquoted_offsets: Array = separator_offsets[is_unquoted]
    return unquoted_offsets


def _drop_empty_cells(starts: Array, ends: Array, last_cells: Array) -> tuple[Array, Array, Array]:
    """Remove the empty cells within runs of whitespace. A blank line keeps one empty cell."""
    is_retained = ends > starts
    cell_counts = np.add.reduceat(is_retained, _get_following_indices(last_cells), dtype=np.intp)
    is_retained[last_cells] |= cell_counts == 0
    retained_cells = np.flatnonzero(is_retained)
    last_cells = np.cumsum(np.maximum(cell_counts, 1)) - 1
    return starts.take(retained_cells), ends.take(retained_cells), last_cells
