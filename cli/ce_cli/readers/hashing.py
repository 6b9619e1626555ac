"""Vectorized deduplication and lookup of keys that are represented by 64-bit hashes."""

from collections.abc import Callable, Iterable

import numpy as np

from ce_core.arrays import Array, IndexArray, append_array
from ce_core.parallel import get_batch_row_count, iter_slices

_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # 2⁶⁴ / golden ratio; odd, hence invertible
_MIN_SLOT_COUNT = 1 << 16
_MIN_SLOTS_PER_HASH = 4  # at a load factor of 1/4 or less, most lookups need one probe
_INSERTION_WORDS_PER_HASH = 8  # the temporary memory of an insertion, which sets the batch size
_MIN_MEAN_RUN_LENGTH = 4  # above this, sorting one value per run is faster than sorting all


def hash_integers(values: Array) -> Array:
    """Return the uint64 hashes of integer `values`. Each step is a bijection, so none collide."""
    hashes: Array = values.astype(np.uint64, copy=False) * _HASH_MULTIPLIER
    hashes ^= hashes >> np.uint64(32)
    hashes *= _HASH_MULTIPLIER
    hashes ^= hashes >> np.uint64(29)
    return hashes


def find_first_occurrences(values: Array) -> tuple[IndexArray, IndexArray]:
    """Find the unique `values` in order of first occurrence.

    Returns:
        first_rows: Shape (unique values,), the ascending index of each first occurrence.
        inverse: Shape (rows,), such that `values[first_rows][inverse]` equals `values`.
    """
    is_change = values[1:] != values[:-1]
    if _MIN_MEAN_RUN_LENGTH * np.count_nonzero(is_change) < len(is_change):
        run_bounds = np.concatenate([[0], np.flatnonzero(is_change) + 1, [len(values)]])
        first_runs, run_inverse = find_first_occurrences(values[run_bounds[:-1]])
        return run_bounds[first_runs], run_inverse.repeat(run_bounds[1:] - run_bounds[:-1])

    unique_values, inverse = np.unique(values, return_inverse=True)
    first_rows = np.full(len(unique_values), len(values))
    np.minimum.at(first_rows, inverse, np.arange(len(values)))
    order = first_rows.argsort()
    return first_rows[order], order.argsort()[inverse]


class HashIndex:
    """A growable array of hashes with vectorized lookup.

    This is an open-addressing hash table with linear probing. The leading bits of a hash select
    its first slot, and all hashes of one call probe simultaneously.

    The library alternatives are slower. With `argsort` and `searchsorted`, a join of 1.6 million
    shuffled rows takes 6% more CPU time in total. Arrow's `index_in` rebuilds its table on every
    call, that is, for every batch, which makes that join 14 times as slow.

    Attributes:
        hashes: The uint64 hashes, in insertion order.
    """

    def __init__(self, hashes: Array | None = None) -> None:
        self.hashes: Array = np.empty(0, np.uint64) if hashes is None else hashes
        self._rebuild_table()

    def find_indices(self, hashes: Array) -> IndexArray:
        """Return an index into `self.hashes` for each of `hashes`, or -1 where it is absent."""
        slots = self._get_initial_slots(hashes)
        indices = self._table.take(slots).astype(np.intp)
        pending_rows = np.flatnonzero(indices >= 0)
        while True:
            is_collision = self.hashes.take(indices[pending_rows]) != hashes[pending_rows]
            pending_rows = pending_rows[is_collision]
            if not len(pending_rows):
                return indices
            slots[pending_rows] += 1
            indices[pending_rows] = self._table.take(slots[pending_rows], mode="wrap")
            pending_rows = pending_rows[indices[pending_rows] >= 0]

    def add_hashes(self, hashes: Array) -> None:
        """Append `hashes` to `self.hashes` and index them."""
        start = len(self.hashes)
        self.hashes = append_array(self.hashes, hashes)
        if _MIN_SLOTS_PER_HASH * len(self.hashes) > len(self._table):
            self._rebuild_table()
        else:
            self._insert_hashes(start)

    def has_duplicates(self) -> bool:
        """Return whether any hash occurs more than once."""
        return int(np.count_nonzero(self._table >= 0)) < len(self.hashes)

    def _rebuild_table(self) -> None:
        """Allocate a power of two of slots, each -1 or an index into `self.hashes`."""
        slot_count = max(_MIN_SLOT_COUNT, _MIN_SLOTS_PER_HASH << len(self.hashes).bit_length())
        self._table = np.full(slot_count, -1, np.min_scalar_type(-slot_count))
        self._insert_hashes(0)

    def _insert_hashes(self, start: int) -> None:
        """Assign a slot to each of `self.hashes[start:]`. Equal hashes share one slot."""
        table = self._table
        batch_size = get_batch_row_count(_INSERTION_WORDS_PER_HASH)
        for batch_slice in iter_slices(len(self.hashes) - start, batch_size):
            indices = np.arange(batch_slice.start, batch_slice.stop) + start
            slots = self._get_initial_slots(self.hashes[indices])
            while len(indices):
                is_free = table.take(slots) < 0
                # Of several writes to one slot, one persists. The other hashes probe again.
                table[slots[is_free]] = indices[is_free]
                is_collision = self.hashes.take(table.take(slots)) != self.hashes.take(indices)
                indices = indices[is_collision]
                slots = (slots[is_collision] + 1) % len(table)

    def _get_initial_slots(self, hashes: Array) -> IndexArray:
        slot_bits = len(self._table).bit_length() - 1
        slots: IndexArray = (hashes >> np.uint64(64 - slot_bits)).view(np.int64)
        return slots


class KeyEncoder:
    """Assigns consecutive integer codes to keys, in order of first occurrence.

    Attributes:
        keys: The key of each code.
    """

    def __init__(self) -> None:
        self.keys: list[str] = []
        self._index = HashIndex()

    def encode_hashes(
        self, hashes: Array, get_keys: Callable[[IndexArray], Iterable[str]]
    ) -> IndexArray:
        """Return the code of each row, assigning new codes to unseen keys.

        Args:
            hashes: Shape (rows,), the hash of each row's key.
            get_keys: Returns the keys at the given row indices. It is asked only for unseen keys.
        """
        codes = self._index.find_indices(hashes)
        unseen_rows = np.flatnonzero(codes < 0)
        if len(unseen_rows):
            first_indices, inverse = find_first_occurrences(hashes[unseen_rows])
            first_rows = unseen_rows[first_indices]
            codes[unseen_rows] = len(self.keys) + inverse
            self.keys += get_keys(first_rows)
            self._index.add_hashes(hashes[first_rows])
        return codes
