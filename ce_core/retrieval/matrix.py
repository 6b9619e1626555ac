"""The DSSM loss on a similarity matrix, which has each query's positive on the diagonal."""

from typing import NamedTuple

import numpy as np

from ce_core.arrays import Array, FloatArray, find_first_true
from ce_core.errors import InputError
from ce_core.parallel import map_batches
from ce_core.retrieval.duplicates import Duplicates
from ce_core.retrieval.scores import (
    compute_negative_probabilities,
    compute_query_losses,
    validate_negatives,
)


class SimilarityMatrix(NamedTuple):
    """The scores of N queries against M ≥ N documents. Those after the first N are negatives."""

    scores: Array  # (N, M)
    symmetric: bool = False  # whether each of the first N documents is also ranked by query
    masked_duplicates: Duplicates | None = None

    def build_score_rows(self, rows: slice) -> list[FloatArray]:
        """Return the score rows of the queries in `rows` and, if symmetric, of their documents."""
        if self.symmetric:
            return [self._build_query_rows(rows), self._build_document_rows(rows)]
        return [self._build_query_rows(rows)]

    def compute_reverse_losses(self, gamma: float) -> FloatArray | None:
        """Return the (N,) document-to-query losses at `gamma`, or None if not symmetric."""
        if not self.symmetric:
            return None

        def compute_batch_losses(rows: slice) -> Array:
            return compute_query_losses(self._build_document_rows(rows), gamma)

        query_count = len(self.scores)
        return np.concatenate(list(map_batches(compute_batch_losses, (query_count, query_count))))

    def compute_gradients(
        self, rows: slice, gamma: float, scale: float, reverse_losses: FloatArray | None
    ) -> FloatArray:
        """Return the (rows, M) gradients scale·dL/dscores of the queries in `rows`.

        Each direction contributes gamma·P off the diagonal and gamma·(P - 1) on it.
        `reverse_losses` is the result of `compute_reverse_losses(gamma)`.
        """
        score_rows = self._build_query_rows(rows)
        positive_scores, negative_scores = score_rows[:, 0], score_rows[:, 1:]
        losses = compute_query_losses(score_rows, gamma)
        gradients = compute_negative_probabilities(negative_scores, positive_scores, losses, gamma)
        diagonal_gradients = np.expm1(-losses)  # P - 1
        direction_count = 1
        if reverse_losses is not None:
            direction_count = 2
            query_count = len(self.scores)
            diagonal = self.scores.diagonal().astype(np.float64)
            gradients[:, :query_count] += compute_negative_probabilities(
                negative_scores[:, :query_count].T, diagonal, reverse_losses, gamma
            ).T
            diagonal_gradients += np.expm1(-reverse_losses[rows])
        np.fill_diagonal(gradients[:, rows], diagonal_gradients)
        return gradients * (gamma * scale / direction_count)

    def _build_query_rows(self, rows: slice) -> FloatArray:
        """Return the query-to-document score rows."""
        return prepend_diagonal(self.scores[rows], rows, self.masked_duplicates)

    def _build_document_rows(self, rows: slice) -> FloatArray:
        """Return the document-to-query score rows."""
        return prepend_diagonal(self.scores[:, rows].T, rows, self.masked_duplicates)


def validate_matrix_rows(matrix: Array, rows: slice) -> None:
    """Raise InputError if the loss of `matrix[rows]` is undefined. Its `row` indexes that slice."""
    is_invalid = ~(matrix[rows] < np.inf)
    if is_invalid.any():
        row, column = find_first_true(is_invalid)
        raise InputError("the score is NaN, +inf or empty", row, column)
    score_rows = prepend_diagonal(matrix[rows], rows, None)
    is_positive_absent = score_rows[:, 0] == -np.inf
    if is_positive_absent.any():
        (row,) = find_first_true(is_positive_absent)
        raise InputError("the positive's score is -inf", row, rows.start + row)
    validate_negatives(score_rows)


def prepend_diagonal(
    scores: Array, rows: slice, masked_duplicates: Duplicates | None
) -> FloatArray:
    """Convert `scores`, the slice `rows` of a similarity matrix, to (rows, 1 + M) score rows.

    Column 0 is a copy of the diagonal. The diagonal itself and `masked_duplicates` become -inf, so
    document j stays in column 1 + j for every query.
    """
    row_count, document_count = scores.shape
    score_rows = np.empty((row_count, 1 + document_count))
    score_rows[:, 0] = scores[:, rows].diagonal()
    negative_scores = score_rows[:, 1:]
    negative_scores[:] = scores
    np.fill_diagonal(negative_scores[:, rows], -np.inf)
    if masked_duplicates:
        negative_scores[masked_duplicates.build_mask(rows, slice(document_count))] = -np.inf
    return score_rows
