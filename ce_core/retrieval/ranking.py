"""The per-query statistics that every retrieval input reduces to: loss, rank, hardest negative."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ce_core.arrays import Array, BoolArray, IndexArray, count_true_per_row, find_row_maxima


class RankStats(NamedTuple):
    """The loss and rank of each query's positive among its negatives.

    A tie ranks the negative first; otherwise a constant model would have a perfect rank.
    """

    losses: Array  # (gammas, queries); the other arrays are (queries,)
    negative_counts: Array
    ranks: Array  # 1-based
    hardest_indices: Array  # the candidate index of the highest-scoring negative
    hardest_scores: Array
    positive_scores: Array
    is_cosine: bool = False  # whether every score is known to be in [-1, 1]

    @classmethod
    def from_scores(
        cls,
        losses: Array,
        positive_scores: Array,
        negative_scores: Array,
        negative_counts: Array,
        tie_tolerance: Array | float = 0,
    ) -> RankStats:
        """Rank `positive_scores` among `negative_scores`.

        Args:
            losses: (gammas, queries).
            positive_scores: (queries,).
            negative_scores: (queries, candidates), with -inf for an absent negative.
            negative_counts: (queries,) the number of negatives that are present.
            tie_tolerance: A scalar or (queries,). A negative this close to the positive is a tie.
        """
        hardest_scores, hardest_indices = find_row_maxima(negative_scores)
        thresholds = positive_scores - tie_tolerance
        higher_counts = count_true_per_row(negative_scores >= thresholds[:, None])
        # A positive of -inf ties with the absent negatives, which must not count.
        ranks = 1 + np.minimum(higher_counts, negative_counts)
        return cls(losses, negative_counts, ranks, hardest_indices, hardest_scores, positive_scores)

    @classmethod
    def concatenate_queries(cls, parts: Sequence[RankStats]) -> RankStats:
        """Concatenate `parts`, which cover consecutive ranges of queries."""
        return cls(
            losses=np.concatenate([part.losses for part in parts], axis=1),
            negative_counts=np.concatenate([part.negative_counts for part in parts]),
            ranks=np.concatenate([part.ranks for part in parts]),
            hardest_indices=np.concatenate([part.hardest_indices for part in parts]),
            hardest_scores=np.concatenate([part.hardest_scores for part in parts]),
            positive_scores=np.concatenate([part.positive_scores for part in parts]),
            is_cosine=all(part.is_cosine for part in parts),
        )

    def add_negatives(self, other: RankStats) -> RankStats:
        """Combine with `other`, which ranks the same positives among disjoint negatives."""
        # A loss is log1p(s), where s is a sum over the negatives. The combined loss is therefore
        # log(exp(high) + exp(low) - 1), which is rearranged so that exp(high) cannot overflow.
        low = np.minimum(self.losses, other.losses)
        high = np.maximum(self.losses, other.losses)
        log_ratio = np.fmin(low - high, 0)  # fmin maps the NaN of inf - inf to 0
        increment = np.exp(log_ratio) * -np.expm1(-low)
        is_other_harder = other.hardest_scores > self.hardest_scores
        return RankStats(
            losses=high + np.log1p(increment),
            negative_counts=self.negative_counts + other.negative_counts,
            ranks=self.ranks + other.ranks - 1,
            hardest_indices=np.where(is_other_harder, other.hardest_indices, self.hardest_indices),
            hardest_scores=np.maximum(self.hardest_scores, other.hardest_scores),
            positive_scores=self.positive_scores,
            is_cosine=self.is_cosine and other.is_cosine,
        )


class BatchStats(NamedTuple):
    """The statistics of one batch of queries."""

    directions: list[RankStats]  # query-to-document and, if symmetric, document-to-query
    duplicate_count: int = 0  # candidates that equal the positive of another query

    @property
    def forward(self) -> RankStats:
        """The query-to-document statistics, from which ranks are reported."""
        return self.directions[0]

    def average_losses(self) -> Array:
        """Return the (gammas, queries) losses, averaged over the directions."""
        loss_sums = self.forward.losses
        for stats in self.directions[1:]:
            loss_sums = loss_sums + stats.losses
        return loss_sums / len(self.directions)


def mask_query_minima(query_indices: IndexArray, values: Array) -> BoolArray:
    """Return a mask of the first minimum of `values` within each query of `query_indices`."""
    order = np.lexsort((values, query_indices))
    is_query_start = np.diff(query_indices[order], prepend=-1) != 0
    is_minimum = np.zeros(len(order), bool)
    is_minimum[order[is_query_start]] = True
    return is_minimum
