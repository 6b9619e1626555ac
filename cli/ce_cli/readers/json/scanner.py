"""Splitting a JSON stream into chunks of complete values, by its brackets alone."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ce_cli.errors import CliError
from ce_cli.limits import MAX_NESTING_DEPTH, MAX_RECORD_BYTES, MIB
from ce_cli.readers.source import ByteStream, find_line_ends, iter_chunks
from ce_cli.readers.table import SourceLocations
from ce_core.arrays import Array
from ce_core.parallel import iter_slices

_CASE_BIT = 0x20  # setting it maps [ to { and ] to }, and leaves " unchanged


class JsonChunk(NamedTuple):
    """Unparsed text, in which value i is `data[starts[i]:ends[i]]`."""

    data: bytes
    starts: Array
    ends: Array
    locations: SourceLocations  # of each value
    first_line: int  # the line number at which `data` starts


class JsonLinesChunk(NamedTuple):
    """Unparsed text in which each line has complete objects, so that no scan is needed yet."""

    data: bytes
    locations: SourceLocations  # of each line
    first_line: int

    def locate_values(self) -> JsonChunk:
        """Scan the brackets, since a line may have several objects or a malformed one."""
        scanner = _BracketScanner(self.locations.source_name, value_depth=0)
        scanner.line_number = self.first_line
        return scanner.consume_chunk(self.data)


class _Brackets(NamedTuple):
    """The brackets outside strings in some text."""

    offsets: Array  # (brackets,)
    depths: Array  # (brackets,) the nesting depth after each


class _BracketScanner:
    """Tracks the nesting depth over the consecutive chunks of `source_name`.

    The values are the lists and objects that open at `value_depth`.
    """

    def __init__(self, source_name: str, value_depth: int) -> None:
        self._source_name = source_name
        self._value_depth = value_depth
        self.depth = 0
        self.line_number = 1
        # What `find_chunk_end` found in the next chunk, which saves a second scan.
        self._next_brackets: _Brackets | None = None

    def find_chunk_end(self, data: bytes) -> int:
        """Return the offset after the last complete value in `data`, or 0 if there is none."""
        offsets, depths = _find_brackets(self._source_name, data, self.depth)
        boundaries = np.flatnonzero(depths <= self._value_depth)
        if len(boundaries) == 0:
            return 0
        bracket_count = boundaries[-1] + 1
        self._next_brackets = _Brackets(offsets[:bracket_count], depths[:bracket_count])
        end = int(offsets[bracket_count - 1]) + 1
        # Including the line end lets the next chunk qualify as JSON Lines.
        return end + next((len(text) for text in (b"\n", b"\r\n") if data.startswith(text, end)), 0)

    def consume_chunk(self, data: bytes) -> JsonChunk:
        """Locate the values in `data`, the next chunk, and advance to its end."""
        offsets, depths = self._next_brackets or _find_brackets(self._source_name, data, self.depth)
        previous_depths = np.concatenate([[self.depth], depths])[:-1]
        value_depth = self._value_depth
        starts = offsets[(previous_depths == value_depth) & (depths > value_depth)]
        ends = offsets[(previous_depths > value_depth) & (depths == value_depth)] + 1
        # An unterminated value extends to the end of the data, and fails when it is parsed.
        ends = np.append(ends, len(data))[: len(starts)]
        line_ends = np.flatnonzero(find_line_ends(data))
        line_numbers = self.line_number + line_ends.searchsorted(starts)
        locations = SourceLocations(self._source_name, line_numbers)
        chunk = JsonChunk(data, starts, ends, locations, self.line_number)

        self._next_brackets = None
        self.line_number += len(line_ends)
        if len(depths):
            self.depth = int(depths[-1])
        return chunk


def iter_json_chunks(stream: ByteStream, is_in_list: bool) -> Iterator[JsonChunk | JsonLinesChunk]:
    """Yield the top-level values of `stream` or, if `is_in_list`, the elements of those values."""
    scanner = _BracketScanner(stream.name, value_depth=int(is_in_list))
    line_count = 0  # of the next chunk, if it is JSON Lines

    def find_boundary(data: bytes) -> int:
        nonlocal line_count
        boundary, line_count = (0, 0) if is_in_list else _find_object_lines(data)
        return boundary or scanner.find_chunk_end(data)

    for data in iter_chunks(stream, find_boundary, MAX_RECORD_BYTES, "one JSON value"):
        if line_count:
            lines = range(scanner.line_number, scanner.line_number + line_count)
            locations = SourceLocations(stream.name, np.arange(lines.start, lines.stop))
            yield JsonLinesChunk(data, locations, lines.start)
            scanner.line_number, line_count = lines.stop, 0
        else:
            yield scanner.consume_chunk(data)
    if scanner.depth:
        raise CliError(
            f"{stream.name}, line {scanner.line_number}: "
            "the input ends inside a list; it may be truncated"
        )


def _find_object_lines(data: bytes) -> tuple[int, int]:
    """Return the length and the count of the leading lines of `data` if it is JSON Lines, or 0s.

    In valid JSON, a line end between `}` and `{` can only separate top-level values.
    """
    if not data.startswith(b"{"):
        return 0, 0
    text = np.frombuffer(data, np.uint8)
    line_ends = np.flatnonzero(find_line_ends(data)[:-1])
    last_offsets = line_ends - 1 - (text[line_ends - 1] == ord("\r"))
    separates_objects = (text[last_offsets] == ord("}")) & (text[line_ends + 1] == ord("{"))
    if len(line_ends) == 0 or not separates_objects.all():
        return 0, 0
    return int(line_ends[-1]) + 1, len(line_ends)


def _find_brackets(source_name: str, data: bytes, initial_depth: int) -> _Brackets:
    """Find the brackets in `data`, which starts outside a string and at `initial_depth`."""
    if b"\\" in data:  # mask the escapes, so that every remaining quote delimits a string
        data = data.replace(b"\\\\", b"__").replace(b'\\"', b"__")
    text = np.frombuffer(data, np.uint8)
    # Searching in windows bounds the size of the temporary arrays.
    offsets = np.concatenate(
        [_find_delimiters(text[window]) + window.start for window in iter_slices(len(text), MIB)]
    )
    delimiters = text.take(offsets) | _CASE_BIT
    is_quote = delimiters == ord('"')
    is_bracket = ~(np.logical_xor.accumulate(is_quote) | is_quote)
    depth_changes = ord("|") - delimiters[is_bracket].astype(np.int32)  # ASCII order is { | }
    depths = initial_depth + np.cumsum(depth_changes, dtype=np.int32)
    if depths.max(initial=0) > MAX_NESTING_DEPTH:
        raise CliError(
            f"{source_name}: brackets are nested deeper than the limit of {MAX_NESTING_DEPTH}"
        )
    if depths.min(initial=0) < 0:
        raise CliError(f"{source_name}: a closing bracket has no matching opening bracket")
    return _Brackets(offsets[is_bracket], depths)


def _find_delimiters(text: Array) -> Array:
    """Return the offsets of all brackets, braces and double quotes in the uint8 array `text`."""
    folded = text | _CASE_BIT
    return np.flatnonzero((folded == ord("{")) | (folded == ord("}")) | (text == ord('"')))
