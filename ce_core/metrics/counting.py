"""Counts and sums by integer key."""

import math
from typing import Any, NamedTuple, Self, override

import numpy as np

from ce_core.arrays import Array, FloatArray, IndexArray
from ce_core.state import Reducer

# Counting into a dense array beats sorting while the keys span at most this many values per key.
_MAX_DENSE_RANGE_RATIO = 4


class SparseCounter(NamedTuple):
    """The number of occurrences of each integer key that has occurred."""

    keys: IndexArray  # distinct and ascending
    counts: IndexArray

    @classmethod
    def from_keys(cls, keys: IndexArray) -> Self:
        """Count the occurrences of each value of `keys`."""
        if len(keys):
            min_key = keys.min()
            if keys.max() - min_key < _MAX_DENSE_RANGE_RATIO * len(keys):
                dense_counts = np.bincount(keys - min_key)
                offsets = np.flatnonzero(dense_counts)
                return cls(offsets + min_key, dense_counts[offsets])
        return cls(*np.unique(keys, return_counts=True))


class CounterSum(Reducer[SparseCounter]):
    """The sum of sparse counters."""

    @override
    def update_total(self, total: SparseCounter, value: SparseCounter) -> SparseCounter:
        indices = total.keys.searchsorted(value.keys)
        is_shared = indices < len(total.keys)
        is_shared[is_shared] = total.keys[indices[is_shared]] == value.keys[is_shared]
        counts = total.counts.copy()
        counts[indices[is_shared]] += value.counts[is_shared]
        is_new = ~is_shared
        return SparseCounter(
            np.insert(total.keys, indices[is_new], value.keys[is_new]),
            np.insert(counts, indices[is_new], value.counts[is_new]),
        )

    @override
    def serialize_value(self, value: SparseCounter) -> dict[str, IndexArray]:
        return {"keys": value.keys, "counts": value.counts}

    @override
    def deserialize_value(self, stored: Any) -> SparseCounter:
        return SparseCounter(np.array(stored["keys"], np.intp), np.array(stored["counts"], np.intp))


class HistogramSum(Reducer[IndexArray]):
    """The sum of dense histograms of `bin_count` integers."""

    def __init__(self, key: str, bin_count: int) -> None:
        super().__init__(key)
        self._bin_count = bin_count

    @override
    def update_total(self, total: IndexArray, value: IndexArray) -> IndexArray:
        return total + value

    @override
    def deserialize_value(self, stored: Any) -> IndexArray:
        return np.array(stored, np.intp).reshape(self._bin_count)


def sum_by_group(group_indices: IndexArray, group_count: int, values: Array) -> FloatArray:
    """Return the (group_count,) float64 sums of `values`, by their entries in `group_indices`."""
    if group_count == 1:
        return np.asarray(values.sum(dtype=np.float64, keepdims=True))
    return np.asarray(np.bincount(group_indices, values, group_count), np.float64)


def assign_log_bins(values: FloatArray, edges: FloatArray) -> IndexArray:
    """Return the bin index of each of `values`. The first and last bins are unbounded.

    `edges` must be evenly spaced in the logarithm, over an integer number of decades.
    """
    bin_count = len(edges) - 1
    decade_count = round(math.log10(edges[-1] / edges[0]))
    clipped_values = values.clip(edges[0], edges[-1])
    decades = np.log10(clipped_values / edges[0])
    return np.asarray(np.minimum(bin_count / decade_count * decades, bin_count - 1), np.intp)


def find_largest_indices(values: Array, count: int) -> list[int]:
    """Return the indices of the `count` largest `values`, descending, with ties in index order."""
    count = min(count, len(values))
    if not count:
        return []
    threshold = np.partition(values, -count)[-count]
    candidates = np.flatnonzero(values >= threshold)
    order = np.argsort(-values[candidates], kind="stable")
    indices: list[int] = candidates[order[:count]].tolist()
    return indices
