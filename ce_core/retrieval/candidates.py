"""The DSSM loss on a flat list of scored candidates, such as a TREC run."""

from collections.abc import Iterator

import numpy as np

from ce_core.arrays import Array, BoolArray, FloatArray, IndexArray, is_ascending
from ce_core.parallel import get_batch_row_count, iter_slices
from ce_core.retrieval.ranking import mask_query_minima
from ce_core.retrieval.scores import compute_score_gradients

# The number of array elements that a candidate counts as when a pass is split into batches.
ELEMENTS_PER_CANDIDATE = 8


class CandidateLists:
    """Candidates indexed by query, with one score row for each positive.

    A row ranks one positive among all the negatives of its query. A query without positives or
    without negatives has no rows.

    Args:
        query_indices: (candidates,) the query of each candidate, 0-based and without gaps. The
            candidates can be in any order.
        scores: (candidates,) finite scores.
        is_relevant: (candidates,) true for a positive.
    """

    positive_indices: IndexArray  # (rows,) the candidate that is the positive of each row
    row_query_indices: IndexArray  # (rows,) ascending
    positive_counts: IndexArray  # (queries,)
    negative_counts: IndexArray  # (queries,)

    def __init__(self, query_indices: Array, scores: FloatArray, is_relevant: BoolArray) -> None:
        self._query_indices = query_indices
        self._scores = scores
        self._is_relevant = is_relevant

        positive_indices = np.flatnonzero(is_relevant)
        self._negative_indices = np.flatnonzero(~is_relevant)
        if not is_ascending(query_indices):
            positive_indices = _sort_by_query(positive_indices, query_indices)
            self._negative_indices = _sort_by_query(self._negative_indices, query_indices)

        candidate_counts = _count_candidates(query_indices)
        positive_queries = query_indices[positive_indices]
        self.positive_counts = np.bincount(positive_queries, minlength=len(candidate_counts))
        self.negative_counts = candidate_counts - self.positive_counts
        # The negatives of query q start at _negative_indices[_negative_offsets[q]].
        self._negative_offsets: IndexArray = np.cumsum(self.negative_counts) - self.negative_counts

        has_negatives = self.negative_counts[positive_queries] > 0
        self.positive_indices = positive_indices[has_negatives]
        self.row_query_indices = positive_queries[has_negatives].astype(np.intp)

    @property
    def row_count(self) -> int:
        """The number of score rows."""
        return len(self.positive_indices)

    @property
    def pair_count(self) -> int:
        """The number of (positive, negative) pairs in all rows."""
        return int(self.positive_counts @ self.negative_counts)

    def iter_row_slices(self, cost: int = 1) -> Iterator[slice]:
        """Yield slices of rows that each fill one batch when padded to their widest row.

        A score counts as `cost` elements of the batch.
        """
        max_element_count = ELEMENTS_PER_CANDIDATE * get_batch_row_count(ELEMENTS_PER_CANDIDATE)
        row_widths = self.negative_counts[self.row_query_indices] + 1
        start = 0
        while start < self.row_count:
            max_row_count = get_batch_row_count(int(row_widths[start]) * cost)
            padded_widths = np.maximum.accumulate(row_widths[start : start + max_row_count])
            element_counts = padded_widths * np.arange(1, len(padded_widths) + 1) * cost
            row_count = max(1, int(np.count_nonzero(element_counts <= max_element_count)))
            yield slice(start, start + row_count)
            start += row_count

    def build_score_rows(self, rows: slice) -> FloatArray:
        """Return the score rows in `rows`, padded with -inf."""
        candidate_indices, is_present = self._build_index_rows(rows)
        return np.where(is_present, self._scores.take(candidate_indices), -np.inf)

    def get_negative_indices(self, rows: IndexArray, columns: IndexArray) -> IndexArray:
        """Return the candidate at each (rows[i], columns[i]) of the score rows; columns are ≥ 1."""
        offsets = self._negative_offsets[self.row_query_indices[rows]]
        return self._negative_indices.take(offsets + columns - 1)

    def mask_lowest_positives(self) -> BoolArray:
        """Return a (rows,) mask of the lowest-scoring positive of each query."""
        return mask_query_minima(self.row_query_indices, self._scores[self.positive_indices])

    def compute_gradients(self, gamma: float, scale: float) -> FloatArray:
        """Return the (candidates,) gradients scale·dL/dscores at `gamma`.

        A negative occurs in one row for each positive of its query, and its gradients add up.
        """
        gradients = np.zeros(len(self._scores))
        for rows in self.iter_row_slices():
            candidate_indices, is_present = self._build_index_rows(rows)
            row_gradients = compute_score_gradients(self.build_score_rows(rows), gamma, scale)
            np.add.at(gradients, candidate_indices[is_present], row_gradients[is_present])
        return gradients

    def sum_reciprocal_ranks(self) -> float:
        """Return the sum over queries of 1/rank of the highest-scoring positive.

        A query without positives contributes 0, and one without negatives contributes 1.
        """
        positive_scores = self._scores[self.positive_indices]
        is_best = mask_query_minima(self.row_query_indices, -positive_scores)
        best_scores = np.full(len(self.positive_counts), np.inf)
        best_scores[self.row_query_indices[is_best]] = positive_scores[is_best]

        ranks = np.ones(len(best_scores), np.intp)
        batch_size = get_batch_row_count(ELEMENTS_PER_CANDIDATE)
        for candidates in iter_slices(len(self._scores), batch_size):
            query_indices = self._query_indices[candidates]
            is_higher = self._scores[candidates] >= best_scores[query_indices]
            np.add.at(ranks, query_indices[is_higher & ~self._is_relevant[candidates]], 1)
        return float(np.sum(1 / ranks[self.positive_counts > 0]))

    def _build_index_rows(self, rows: slice) -> tuple[IndexArray, BoolArray]:
        """Return the candidate in each cell of the score rows, and a mask that excludes padding."""
        query_indices = self.row_query_indices[rows]
        negative_counts = self.negative_counts[query_indices]
        columns = np.arange(negative_counts.max() + 1)
        offsets = (self._negative_offsets[query_indices] - 1)[:, None] + columns
        candidate_indices = self._negative_indices.take(offsets, mode="clip")
        candidate_indices[:, 0] = self.positive_indices[rows]
        return candidate_indices, columns <= negative_counts[:, None]


def _count_candidates(query_indices: Array) -> IndexArray:
    """Return the (queries,) number of candidates of each query."""
    query_count = int(query_indices.max()) + 1
    candidate_counts = np.zeros(query_count, np.intp)
    # bincount copies its input to intp, so batches bound the memory that it takes.
    batch_size = max(get_batch_row_count(ELEMENTS_PER_CANDIDATE), query_count)
    for candidates in iter_slices(len(query_indices), batch_size):
        candidate_counts += np.bincount(query_indices[candidates], minlength=query_count)
    return candidate_counts


def _sort_by_query(candidate_indices: IndexArray, query_indices: Array) -> IndexArray:
    """Sort `candidate_indices` stably by query."""
    # NumPy uses radix sort for narrow integers, which is several times as fast.
    key_dtype = np.min_scalar_type(query_indices.max())
    sort_keys = query_indices.take(candidate_indices).astype(key_dtype)
    return candidate_indices.take(sort_keys.argsort(kind="stable"))
