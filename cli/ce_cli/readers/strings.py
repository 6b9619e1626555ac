"""A column of strings in one byte buffer, which NumPy can process without a loop over rows."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import numpy as np

from ce_cli.readers.hashing import find_first_occurrences, hash_integers
from ce_core.arrays import Array, BoolArray, IndexArray

MAX_ASCII = 127

_WORD_BYTES = 8
# Element n selects the first n bytes of a little-endian word.
_PREFIX_MASKS = np.array([(1 << 8 * length) - 1 for length in range(_WORD_BYTES + 1)], np.uint64)


class StringColumn(NamedTuple):
    """A column of UTF-8 strings, in which row i is `data[starts[i]:ends[i]]`."""

    data: bytes
    starts: Array
    ends: Array

    @classmethod
    def from_strings(cls, strings: Sequence[str]) -> Self:
        """Encode `strings` into one buffer."""
        data = "".join(strings).encode(errors="surrogatepass")
        if data.isascii():
            byte_lengths = map(len, strings)
        else:
            byte_lengths = map(len, (string.encode(errors="surrogatepass") for string in strings))
        lengths = np.fromiter(byte_lengths, np.intp, len(strings))
        ends = lengths.cumsum()
        return cls(data, ends - lengths, ends)

    def decode_rows(self, rows: IndexArray) -> list[str]:
        """Return the strings at `rows`."""
        bounds = zip(self.starts[rows].tolist(), self.ends[rows].tolist())
        return [self.data[start:end].decode("utf-8", "surrogatepass") for start, end in bounds]

    def compact_buffer(self) -> StringColumn:
        """Return a copy with no unreferenced bytes and with a small offset dtype."""
        lengths = self.ends - self.starts
        offsets = np.append(0, lengths.cumsum())
        total_length = offsets[-1]
        byte_indices = np.repeat(self.starts - offsets[:-1], lengths) + np.arange(total_length)
        data = np.frombuffer(self.data, np.uint8).take(byte_indices).tobytes()
        # A signed dtype with twice the range leaves room for arithmetic on the offsets.
        offsets = offsets.astype(np.min_scalar_type(-2 * total_length))
        return StringColumn(data, offsets[:-1], offsets[1:])

    def transform_rows(
        self, row_mask: BoolArray, transform: Callable[[list[str]], Sequence[str]]
    ) -> StringColumn:
        """Apply `transform` to the rows in `row_mask`, passing it each unique string once."""
        rows = np.flatnonzero(row_mask)
        if not len(rows):
            return self
        selected = StringColumn(self.data, self.starts[rows], self.ends[rows])
        first_rows, inverse = selected.find_unique()
        transformed = StringColumn.from_strings(transform(selected.decode_rows(first_rows)))
        starts, ends = self.starts.astype(np.intp), self.ends.astype(np.intp)
        starts[rows] = len(self.data) + transformed.starts[inverse]
        ends[rows] = len(self.data) + transformed.ends[inverse]
        return StringColumn(self.data + transformed.data, starts, ends)

    def contains_marked_byte(self, byte_mask: BoolArray) -> BoolArray:
        """Return whether each row has a byte that is set in `byte_mask`, a mask of `data`."""
        offsets = np.flatnonzero(byte_mask)
        return np.asarray(offsets.searchsorted(self.starts) < offsets.searchsorted(self.ends))

    def is_non_ascii(self) -> BoolArray:
        """Return whether each row contains a non-ASCII character."""
        if self.data.isascii():
            return np.zeros(len(self.starts), bool)
        return self.contains_marked_byte(np.frombuffer(self.data, np.uint8) > MAX_ASCII)

    def get_byte(self, index: int) -> Array:
        """Return the byte at `index` of each row. A negative `index` counts from the end.

        The value is unspecified for a row that is too short.
        """
        offsets = (self.starts if index >= 0 else self.ends) + index
        byte_values: Array = np.frombuffer(self.data or b"\0", np.uint8).take(offsets, mode="clip")
        return byte_values

    def compute_hashes(self, seeds: Array | None = None) -> Array:
        """Hash each row to a uint64, one 8-byte word at a time.

        Args:
            seeds: Shape (rows,), the hashes of another column, to hash the pair of both keys.
        """
        has_padding = int(self.ends.max(initial=0)) + _WORD_BYTES <= len(self.data)
        data = self.data if has_padding else self.data + bytes(_WORD_BYTES)
        # An overlapping view, in which element i is the word that starts at byte i.
        words = np.ndarray(len(data) - _WORD_BYTES + 1, "<u8", data, strides=(1,))

        def load_words(offsets: Array, byte_counts: Array) -> Array:
            return np.asarray(words[offsets] & _PREFIX_MASKS.take(byte_counts, mode="clip"))

        lengths = np.subtract(self.ends, self.starts, dtype=np.int64)
        first_words = load_words(self.starts, lengths)
        hashes = hash_integers(first_words if seeds is None else first_words ^ seeds)

        rows: IndexArray | slice = slice(None)  # a slice avoids gathers while all rows continue
        hashed_length = _WORD_BYTES
        has_more = lengths > _WORD_BYTES
        while has_more.any():
            if not has_more.all():
                rows = np.flatnonzero(has_more) if isinstance(rows, slice) else rows[has_more]
            remaining_lengths = lengths[rows] - hashed_length
            next_words = load_words(self.starts[rows] + hashed_length, remaining_lengths)
            hashes[rows] = hash_integers(hashes[rows] ^ next_words)
            hashed_length += _WORD_BYTES
            has_more = remaining_lengths > _WORD_BYTES
        hashes += lengths.view(np.uint64)  # distinguishes strings that differ by trailing NULs
        return hashes

    def find_unique(self) -> tuple[IndexArray, IndexArray]:
        """Return the first row of each unique string, and each row's index into those."""
        return find_first_occurrences(self.compute_hashes())
