"""Splitting of delimited text into chunks of complete lines."""

from collections.abc import Iterator

from ce_cli import limits
from ce_cli.errors import CliError
from ce_cli.readers.csv.dialect import DIALECT_SAMPLE_LINES
from ce_cli.readers.csv.tokenizer import QUOTING_DELIMITERS, TextChunk, find_last_line_end
from ce_cli.readers.source import ByteStream, count_line_ends, iter_chunks
from ce_cli.readers.table import MAX_SAMPLE_BYTES, MIN_SAMPLE_ROWS, get_sample_size

# Memory use is proportional to the cell count, so shorter cells than this get smaller chunks.
_FULL_CHUNK_CELL_BYTES = 7
_MAX_LINE_END_BYTES = len(b"\r\n")


def iter_text_chunks(stream: ByteStream, delimiter: str) -> Iterator[TextChunk]:
    """Yield the text of `stream` in chunks that end at an unquoted line end."""
    boundary = 0

    def find_boundary(data: bytes) -> int:
        nonlocal boundary
        boundary = _find_chunk_boundary(data, delimiter, stream.is_line_buffered)
        return boundary

    line_number = 1
    size_fraction = _get_chunk_size_fraction(stream.head, delimiter)
    for data in iter_chunks(stream, find_boundary, limits.MAX_LINE_BYTES, "a line", size_fraction):
        is_final_remainder = len(data) != boundary
        if is_final_remainder:
            data += b"\n"
            if _has_unclosed_quote(data, delimiter):
                raise CliError(f"{stream.name}, line {line_number}: a quote is never closed")
        chunk = TextChunk.from_bytes(data, line_number)
        yield chunk
        line_number += chunk.line_count
        boundary = 0


def read_sample_chunk(chunks: Iterator[TextChunk], delimiter: str) -> tuple[TextChunk, bool]:
    """Consume enough `chunks` for the title lines, the header and the sample.

    Returns:
        Their concatenation, and whether it is known to be the entire input.
    """
    buffers: list[bytes] = []
    line_count = byte_count = 0
    is_entire_input = True
    for chunk in chunks:
        data = chunk.data
        buffers.append(data)
        byte_count += len(data)
        comment_count = data.count(b"\n#") + data.count(b"\r#") if b"#" in data else 0
        line_count += chunk.line_count - comment_count
        if byte_count > MAX_SAMPLE_BYTES:
            required_line_count = MIN_SAMPLE_ROWS + 1
        else:
            sample_size = get_sample_size(_count_last_line_cells(data, delimiter))
            required_line_count = sample_size + DIALECT_SAMPLE_LINES
        if line_count > required_line_count or byte_count > limits.MAX_LINE_BYTES:
            is_entire_input = False
            break
    return TextChunk.from_bytes(b"".join(buffers)), is_entire_input


def read_head_chunk(chunks: Iterator[TextChunk], stream: ByteStream) -> TextChunk:
    """Consume and concatenate the `chunks` that cover the head of `stream`."""
    data = b""
    while len(data) < len(stream.head) and (chunk := next(chunks, None)):
        data += chunk.data
    return TextChunk.from_bytes(data)


def _find_chunk_boundary(data: bytes, delimiter: str, is_line_buffered: bool) -> int:
    """Return the length of the lines at the start of `data` that can be parsed on their own."""
    boundary = find_last_line_end(data, delimiter)
    # A line of only delimiters is a row of NaN if other rows follow it, so it cannot end a chunk.
    separator = delimiter.encode()
    if is_line_buffered:
        last_line = data[:boundary].rstrip(b"\r\n").rpartition(b"\n")[2]
        return boundary if last_line.strip(separator) else 0
    tail = data[max(boundary - _MAX_LINE_END_BYTES - 1, 0) : boundary]
    if tail.rstrip(b"\r\n").endswith(separator):
        return find_last_line_end(data[:boundary].rstrip(separator + b"\r\n"), delimiter)
    return boundary


def _get_chunk_size_fraction(head: bytes, delimiter: str) -> float:
    """Return the fraction of the full chunk size that suits the mean cell length in `head`."""
    cell_count = head.count(delimiter.encode()) + count_line_ends(head) + 1
    mean_cell_bytes = max(len(head) // cell_count, 1)
    return min(mean_cell_bytes, _FULL_CHUNK_CELL_BYTES) / _FULL_CHUNK_CELL_BYTES


def _has_unclosed_quote(data: bytes, delimiter: str) -> bool:
    """Return whether the final chunk `data` ends inside a quoted cell."""
    unclosed_text = data[find_last_line_end(data, delimiter) :].rstrip(b"\r\n")
    if not unclosed_text:
        return False
    if count_line_ends(unclosed_text):
        return True
    # In the last line, a quote is literal if it is an entire cell, or if writers do not escape it.
    is_entire_cell = '"' in unclosed_text.decode(errors="replace").split(delimiter)
    return delimiter in QUOTING_DELIMITERS and not is_entire_cell


def _count_last_line_cells(data: bytes, delimiter: str) -> int:
    """Count the cells in the last line of `data`, ignoring quotes."""
    previous_line_end = max(data.rfind(end, 0, -_MAX_LINE_END_BYTES) for end in (b"\n", b"\r"))
    return data.count(delimiter.encode(), previous_line_end + 1) + 1
