"""Reductions of per-query losses. Queries have no weights or masks."""

from collections.abc import Iterable
from fractions import Fraction

import numpy as np

from ce_core.arrays import Array
from ce_core.losses.reductions import LossState, Reduction
from ce_core.state import ExactNumber, sum_exactly


def compute_reduction_scale(query_count: int, reduction: Reduction) -> float:
    """Return the factor that `reduction` applies to each of `query_count` losses."""
    return _make_loss_state(0, query_count).compute_scale(reduction)


def reduce_sum(loss_sum: ExactNumber, query_count: int, reduction: Reduction = "mean") -> float:
    """Apply `reduction` to `loss_sum`, the sum over `query_count` queries."""
    return _make_loss_state(loss_sum, query_count).compute_loss(reduction)


def reduce_losses(
    loss_batches: Iterable[Array], shape: tuple[int, ...], reduction: Reduction
) -> Array | float:
    """Apply `reduction` to `loss_batches`; "none" concatenates them into an array of `shape`."""
    if reduction == "none":
        return np.concatenate([np.empty(0), *loss_batches]).reshape(shape)
    loss_sum: ExactNumber = 0
    query_count = 0
    for losses in loss_batches:
        loss_sum += sum_exactly(losses)
        query_count += len(losses)
    return reduce_sum(loss_sum, query_count, reduction)


def _make_loss_state(loss_sum: ExactNumber, query_count: int) -> LossState:
    """Return the state of `query_count` rows of weight 1."""
    return LossState(row_count=query_count, loss_sum=loss_sum, weight_sum=Fraction(query_count))
