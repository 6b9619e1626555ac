"""Candidates that equal a query's positive, and are therefore false negatives of that query."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ce_core.arrays import Array, BoolArray, IndexArray, find_repeated_values, ignore_float_errors


class Duplicates(NamedTuple):
    """The equal candidates of a batch, in which candidate i is the positive of query i."""

    first_indices: IndexArray  # (candidates,) the first candidate that equals each one
    duplicate_count: int  # candidates that equal a positive other than themselves

    def build_mask(self, queries: slice, candidates: slice) -> BoolArray:
        """Return a (queries, candidates) mask of the candidates that equal the query's positive."""
        is_equal: BoolArray = self.first_indices[queries, None] == self.first_indices[candidates]
        return is_equal


@ignore_float_errors
def find_duplicates(candidate_arrays: Sequence[Array], positive_count: int) -> Duplicates | None:
    """Find the equal rows of `candidate_arrays`, or return None if no positive has a duplicate.

    Args:
        candidate_arrays: (candidates, D) arrays, whose rows are indexed as if concatenated.
        positive_count: The number of leading rows that are positives.
    """
    # Dense vectors rarely share a fingerprint, so few rows have to be compared in full.
    fingerprints = np.concatenate([array[:, 0] + array[:, -1] for array in candidate_arrays])
    repeated_fingerprints = find_repeated_values(np.sort(fingerprints))
    if not len(repeated_fingerprints):
        return None

    vectors = [vector for array in candidate_arrays for vector in array]
    colliding_indices = np.flatnonzero(np.isin(fingerprints, repeated_fingerprints))
    first_indices = np.arange(len(vectors))
    buckets: dict[int, list[int]] = {}  # the indices of distinct vectors, by hash
    for index in colliding_indices.tolist():
        vector_bytes = (vectors[index] + 0.0).tobytes()  # adding 0.0 converts -0.0 to 0.0
        bucket = buckets.setdefault(hash(vector_bytes), [])
        for earlier_index in bucket:
            if np.array_equal(vectors[earlier_index], vectors[index]):
                first_indices[index] = earlier_index
                break
        else:
            bucket.append(index)

    copy_counts = np.bincount(first_indices)[:positive_count]
    duplicate_count = int(copy_counts[copy_counts > 1].sum())
    return Duplicates(first_indices, duplicate_count) if duplicate_count else None
