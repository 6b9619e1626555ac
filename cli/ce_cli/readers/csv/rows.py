"""Selection of the lines that are data rows, and arrangement of their cells in a grid."""

from typing import NamedTuple

import numpy as np

from ce_cli.errors import AmbiguousInputError, CliError, format_count, quote_text
from ce_cli.readers.csv.cells import QUOTE, decode_cells
from ce_cli.readers.csv.dialect import CsvDialect, is_comment
from ce_cli.readers.csv.tokenizer import TokenizedChunk
from ce_cli.readers.lists import get_padded_shape
from ce_cli.readers.table import SourceLocations
from ce_core.arrays import Array, BoolArray

# Only a line within these lengths is tested for consisting of blank cells, such as `"", ""`.
_MAX_BLANK_CELL_BYTES = 4
_MAX_BLANK_LINE_BYTES = 64  # for a line with one cell
_PREVIEW_BYTES = 61  # one more than `quote_text` shows, so that it marks the truncation


class CellGrid(NamedTuple):
    """The cells of some rows. `starts` and `ends` are offsets in `data`, shape (rows, columns)."""

    data: bytes
    starts: Array
    ends: Array
    locations: SourceLocations

    def take_head(self, row_count: int) -> CellGrid:
        """Return the first `row_count` rows."""
        rows = slice(row_count)
        return CellGrid(self.data, self.starts[rows], self.ends[rows], self.locations[rows])

    def decode_column(self, column: int) -> list[str]:
        """Return the cells of `column` as strings."""
        return decode_cells(self.data, self.starts[:, column], self.ends[:, column])


def build_cell_grid(
    source_name: str, tokens: TokenizedChunk, dialect: CsvDialect, allow_ragged: bool
) -> CellGrid:
    """Arrange the data rows of `tokens` in a grid.

    With `allow_ragged`, the grid is as wide as its widest row, and short rows end in empty cells.
    Otherwise a row whose width differs from `dialect.width` raises `CliError`.
    """
    row_lines: Array | slice = slice(None)
    if not _has_only_rows(tokens, dialect):
        row_lines = _find_row_lines(source_name, tokens, dialect)
    first_cells, cell_counts = tokens.first_cells[row_lines], tokens.cell_counts[row_lines]
    locations = SourceLocations(source_name, tokens.line_numbers[row_lines])

    width = dialect.width
    if allow_ragged:
        _, max_cell_count = get_padded_shape(cell_counts, locations)
        width = max(width, max_cell_count)
    elif (cell_counts != width).any():
        _validate_widths(source_name, tokens, np.arange(tokens.line_count)[row_lines], dialect)

    if len(first_cells) and cell_counts[0] >= width and _is_rectangular(first_cells, cell_counts):
        cells = slice(first_cells[0], first_cells[-1] + cell_counts[0])
        shape = (len(first_cells), cell_counts[0])
        starts = tokens.starts[cells].reshape(shape)[:, :width]
        ends = tokens.ends[cells].reshape(shape)[:, :width]
    else:
        # A missing cell is an empty range at the end of the row's last cell.
        columns = np.arange(width)
        cell_indices = first_cells[:, None] + np.minimum(columns, cell_counts[:, None] - 1)
        ends = tokens.ends.take(cell_indices)
        starts = np.where(columns < cell_counts[:, None], tokens.starts.take(cell_indices), ends)
    return CellGrid(tokens.data, starts, ends, locations)


def _is_rectangular(first_cells: Array, cell_counts: Array) -> bool:
    """Return whether the rows have equal widths and are adjacent, so that a reshape suffices."""
    is_contiguous = first_cells[-1] - first_cells[0] == cell_counts[0] * (len(first_cells) - 1)
    return bool(is_contiguous and (cell_counts == cell_counts[0]).all())


def _has_only_rows(tokens: TokenizedChunk, dialect: CsvDialect) -> bool:
    """Return whether the first byte of every line suffices to show that it is a data row."""
    if not tokens.line_count or tokens.line_numbers[0] < dialect.first_line_number:
        return False
    line_starts = tokens.starts.take(tokens.first_cells)
    first_bytes = np.frombuffer(tokens.data, np.uint8).take(line_starts)
    if first_bytes.min() <= ord("#"):  # whitespace, a line end, a quote or a comment
        return False
    non_row_starts = b"`/,;|" + dialect.delimiter.encode() + dialect.raw_header[:1]
    first_byte_string = first_bytes.tobytes()
    return not any(byte in first_byte_string for byte in non_row_starts)


def _find_row_lines(source_name: str, tokens: TokenizedChunk, dialect: CsvDialect) -> Array | slice:
    """Return an indexer of the lines that are not titles, headers, comments or blank."""
    line_starts = tokens.starts.take(tokens.first_cells)
    line_ends = tokens.ends.take(tokens.first_cells + tokens.cell_counts - 1)
    has_content = line_ends - line_starts >= tokens.cell_counts  # more bytes than its delimiters
    is_below_header = tokens.line_numbers >= dialect.first_line_number
    is_row = has_content & is_below_header

    needs_inspection = is_row & _may_be_blank_or_comment(tokens, line_starts, line_ends, dialect)
    for index in np.flatnonzero(needs_inspection).tolist():
        is_row[index] = not _is_blank_or_comment(tokens, index, dialect)

    if dialect.has_only_scores and dialect.width > 1:
        precedes_last_row = tokens.line_numbers < tokens.line_numbers[is_row].max(initial=0)
        is_nan_row = ~has_content & (tokens.cell_counts == dialect.width)
        is_row |= is_nan_row & is_below_header & precedes_last_row

    has_header_length = is_row & (line_ends - line_starts == len(dialect.raw_header))
    repeated_headers = _filter_by_prefix(
        np.flatnonzero(has_header_length), tokens.data, line_starts, dialect.raw_header
    )
    is_header_numeric = not dialect.raw_header.strip(b"0123456789 \t,;|")
    if len(repeated_headers) and is_header_numeric:
        raise AmbiguousInputError(
            f"{source_name}, line {tokens.line_numbers[repeated_headers[0]]}: this line could be "
            "a row or a repeated header; remove it unless it is a row",
            [{"header": True}],
        )
    is_row[repeated_headers] = False
    return slice(None) if is_row.all() else np.flatnonzero(is_row)


def _may_be_blank_or_comment(
    tokens: TokenizedChunk, line_starts: Array, line_ends: Array, dialect: CsvDialect
) -> BoolArray:
    """Return a mask of the lines that `_is_blank_or_comment` must test, judged by their ends."""
    data, cell_counts = tokens.data, tokens.cell_counts
    byte_values = np.frombuffer(data, np.uint8)
    first_bytes = byte_values.take(line_starts)
    is_candidate: BoolArray = (
        (first_bytes == ord("#")) | (first_bytes == ord("`")) | (first_bytes == ord("/"))
    )
    if b" " in data or b"\t" in data or QUOTE in data:
        # In ASCII, whitespace precedes the quote, and digits, signs and letters follow it.
        has_blank_ends = (first_bytes <= QUOTE) & (byte_values.take(line_ends - 1) <= QUOTE)
        max_lengths = np.where(
            cell_counts == 1, _MAX_BLANK_LINE_BYTES, _MAX_BLANK_CELL_BYTES * cell_counts
        )
        is_candidate |= has_blank_ends & (line_ends - line_starts <= max_lengths)
        if b"#" in data:  # an indented comment
            is_candidate |= (first_bytes <= ord(" ")) & (cell_counts != dialect.width)
    return is_candidate


def _is_blank_or_comment(tokens: TokenizedChunk, index: int, dialect: CsvDialect) -> bool:
    line = tokens.get_raw_line(index)
    # In a table with one column, "" is a missing value and not a blank line.
    if not line.strip(b' \t,;|"') and line.strip() != b'""':
        return True
    if not is_comment(line):
        return False
    is_code_fence = line.strip() == b"```"
    return (
        is_code_fence
        or dialect.allows_full_width_comments
        or not _has_width(tokens, index, dialect.width)
    )


def _has_width(tokens: TokenizedChunk, index: int, width: int) -> bool:
    """Return whether line `index` has `width` cells, followed by none but empty cells."""
    first_cell, cell_count = tokens.first_cells[index], tokens.cell_counts[index]
    extra_cells = slice(first_cell + width, first_cell + cell_count)
    are_extra_cells_empty = (tokens.starts[extra_cells] == tokens.ends[extra_cells]).all()
    return bool(cell_count >= width and are_extra_cells_empty)


def _filter_by_prefix(lines: Array, data: bytes, line_starts: Array, prefix: bytes) -> Array:
    """Return those of the line indices `lines` whose text starts with `prefix`."""
    byte_values = np.frombuffer(data, np.uint8)
    for offset, byte in enumerate(prefix):
        if not len(lines):
            break
        lines = lines[byte_values.take(line_starts[lines] + offset) == byte]
    return lines


def _validate_widths(
    source_name: str, tokens: TokenizedChunk, row_lines: Array, dialect: CsvDialect
) -> None:
    """Raise unless each of `row_lines` has `dialect.width` cells, and then only empty cells."""
    width = dialect.width
    row_lines = row_lines[tokens.cell_counts[row_lines] != width]
    first_cells, cell_counts = tokens.first_cells[row_lines], tokens.cell_counts[row_lines]
    line_ends = tokens.ends[first_cells + cell_counts - 1]
    last_column_ends = tokens.ends[first_cells + np.minimum(cell_counts, width) - 1]
    # Extra cells that are empty take one byte each, for their delimiter.
    has_only_extra_delimiters = line_ends - last_column_ends == cell_counts - width
    for index in row_lines[~has_only_extra_delimiters].tolist():
        cells = tokens.decode_line(index)
        if len(cells) < width or any(cells[width:]):
            reference = (
                "the header" if dialect.column_names else f"line {dialect.first_line_number}"
            )
            preview = tokens.get_raw_line(index)[:_PREVIEW_BYTES].decode(errors="ignore")
            raise CliError(
                f"{source_name}, line {tokens.line_numbers[index]}: this row has "
                f"{format_count(len(cells), 'cell')}, but {reference} has {width} "
                f"(the row starts with {quote_text(preview)})"
            )
