"""The mergeable state of the DSSM loss and the ranking metrics, overall and by group."""

from collections.abc import Sequence
from typing import Annotated, Any, NamedTuple

import numpy as np

from ce_core.arrays import Array, FloatArray, IndexArray
from ce_core.losses.reductions import Reduction
from ce_core.metrics.base import MetricCollection, RowMean
from ce_core.metrics.counting import SparseCounter
from ce_core.metrics.grouping import GroupedState, GroupIndex
from ce_core.metrics.loss import LossMetric
from ce_core.retrieval.ranking import BatchStats
from ce_core.retrieval.reductions import reduce_sum
from ce_core.state import All, Count, ExactNumber, ExactSum, round_to_float, sum_exactly

_MAX_COSINE_MARGIN = 2  # the positive has cosine 1, and a negative has cosine -1


class RetrievalState(NamedTuple):
    """Exact sums over score rows, at one γ."""

    row_count: Annotated[int, Count("rows")]
    loss_sum: Annotated[ExactNumber, ExactSum("loss_sum")]
    floor_sum: Annotated[ExactNumber, ExactSum("sums.floor")]  # the minimum losses of cosines
    chance_sum: Annotated[ExactNumber, ExactSum("sums.chance")]  # the losses of constant scores
    top1_count: Annotated[int, Count("sums.firsts")]
    reciprocal_rank_sum: Annotated[ExactNumber, ExactSum("sums.reciprocal_rank")]
    is_cosine: Annotated[bool, All("sums.cosines")]

    def compute_loss(self, reduction: Reduction) -> float:
        """Return the loss under `reduction`."""
        return reduce_sum(self.loss_sum, self.row_count, reduction)

    def compute_metrics(self, reduction: Reduction) -> dict[str, Any]:
        """Return the metrics by JSON key. `reduction` applies to the loss and its baselines."""
        floor = reduce_sum(self.floor_sum, self.row_count, reduction) if self.is_cosine else None
        return {
            "loss": self.compute_loss(reduction),
            "reduction": reduction,
            "rows": self.row_count,
            "chance": reduce_sum(self.chance_sum, self.row_count, reduction),
            "floor": floor,
            "top1": self.top1_count / self.row_count,
            "mrr": reduce_sum(self.reciprocal_rank_sum, self.row_count),
            "loss_sum": round_to_float(self.loss_sum),
        }


class RankedRows(NamedTuple):
    """The input of `GROUP_METRICS`. Each array is (rows,)."""

    losses: FloatArray
    denominator_weights: FloatArray
    ranks: Array


GROUP_METRICS = MetricCollection[RankedRows](
    LossMetric(),
    RowMean("top1", "firsts", lambda rows: rows.ranks == 1),
    RowMean("mrr", "reciprocal_rank", lambda rows: 1 / rows.ranks),
)


def compute_retrieval_states(stats: BatchStats, gammas: Sequence[float]) -> list[RetrievalState]:
    """Return the state of a batch at each of `gammas`, from its `stats` at those values.

    Losses and their baselines are averaged over the directions; ranks are query-to-document.
    """
    ranks = stats.forward.ranks
    # A baseline depends only on the number of negatives, which takes few distinct values.
    row_negative_counts = np.concatenate([ranked.negative_counts for ranked in stats.directions])
    negative_counts, frequencies = SparseCounter.from_keys(row_negative_counts)

    def sum_baseline_losses(odds: Array) -> ExactNumber:
        return sum_exactly(frequencies * np.log1p(odds)) / len(stats.directions)

    chance_sum = sum_baseline_losses(negative_counts)
    top1_count = int(np.count_nonzero(ranks == 1))
    reciprocal_rank_sum = sum_exactly(1 / ranks)
    return [
        RetrievalState(
            row_count=len(ranks),
            loss_sum=sum_exactly(losses),
            floor_sum=sum_baseline_losses(negative_counts * np.exp(-_MAX_COSINE_MARGIN * gamma)),
            chance_sum=chance_sum,
            top1_count=top1_count,
            reciprocal_rank_sum=reciprocal_rank_sum,
            is_cosine=stats.forward.is_cosine,
        )
        for gamma, losses in zip(gammas, stats.average_losses())
    ]


def compute_group_states(stats: BatchStats, group_ids: IndexArray) -> list[GroupedState]:
    """Return the state of `GROUP_METRICS` at each γ of `stats`, given the (rows,) `group_ids`."""
    index = GroupIndex.from_ids(group_ids)
    weights = np.ones(len(group_ids))
    return [
        GROUP_METRICS.compute_state(RankedRows(losses, weights, stats.forward.ranks), index)
        for losses in stats.average_losses()
    ]
