"""The DSSM loss on score rows: the cross-entropy of softmax(γ·scores) at class 0.

A score row holds a query's positive in column 0, followed by its negatives. A score of -inf marks
an absent negative, so rows of different lengths fit in one array.
"""

from collections.abc import Sequence

import numpy as np

from ce_core.activations.kernel import Softmax
from ce_core.arrays import (
    Array,
    IndexArray,
    copy_to_compute_layout,
    count_true_per_row,
    find_first_true,
)
from ce_core.errors import InputError
from ce_core.losses.reductions import Reduction
from ce_core.parallel import concatenate_batches, map_batches
from ce_core.retrieval.ranking import RankStats
from ce_core.retrieval.reductions import compute_reduction_scale, reduce_losses
from ce_core.validation import ArrayLike, to_real_array, validate_positive, validate_precision

MAX_COSINE = 1 + 1e-6  # a float32 cosine can exceed 1 by a rounding error


def dssm_loss(
    pos: ArrayLike, neg: ArrayLike, gamma: float = 5, *, reduction: Reduction = "mean"
) -> Array | float:
    """Compute the DSSM loss, -log P(D+|Q), where P(D|Q) = softmax(gamma·scores).

    Args:
        pos: (...) the score of each query's positive document.
        neg: (..., k) the scores of its negatives, or (...) if k is 1. A score of -inf marks an
            absent negative.
        gamma: The factor on the scores, which is the inverse of the temperature.
        reduction: "mean", "sum" or "none".

    Returns:
        A float, or an array in the shape of `pos` if `reduction` is "none".
    """
    gamma = validate_positive("gamma", gamma)
    scores, query_shape = _stack_score_rows(pos, neg)

    def compute_batch_losses(rows: slice) -> Array:
        losses: Array = compute_rank_stats(scores[rows], [gamma]).losses[0]
        return losses

    return reduce_losses(map_batches(compute_batch_losses, scores.shape), query_shape, reduction)


def dssm_grad(
    pos: ArrayLike, neg: ArrayLike, gamma: float = 5, *, reduction: Reduction = "none"
) -> tuple[Array, Array]:
    """Compute the gradients of `dssm_loss`, which takes the same arguments.

    Returns:
        The (...) gradient with respect to `pos`, gamma·(P - 1), and the (..., k) gradient with
        respect to `neg`, gamma·P. Both are scaled by `reduction`.
    """
    gamma = validate_positive("gamma", gamma)
    scores, query_shape = _stack_score_rows(pos, neg)
    query_count, column_count = scores.shape
    scale = compute_reduction_scale(query_count, reduction)

    def compute_batch_gradients(rows: slice) -> Array:
        return compute_score_gradients(scores[rows], gamma, scale)

    gradients = concatenate_batches(compute_batch_gradients, scores.shape, column_count)
    gradients = gradients.reshape(*query_shape, column_count)
    return gradients[..., 0], gradients[..., 1:]


def make_positive_labels(scores: Array) -> IndexArray:
    """Return the (rows,) class labels of the score rows `scores`, which are all 0."""
    return np.zeros(len(scores), np.intp)


def compute_query_losses(scores: Array, gamma: float) -> Array:
    """Return the (rows,) losses at `gamma` of the score rows `scores`, in their own precision."""
    softmax = Softmax(scores, 1 / gamma, validate_precision(scores.dtype))
    return softmax.compute_nll(make_positive_labels(scores))


def compute_rank_stats(scores: Array, gammas: Sequence[float]) -> RankStats:
    """Rank the score rows `scores` at each of `gammas`. Every row must have a negative."""
    stats = compute_rank_stats_inplace(copy_to_compute_layout(scores), gammas)
    _validate_negative_counts(stats.negative_counts)
    return stats


def compute_rank_stats_inplace(scores: Array, gammas: Sequence[float]) -> RankStats:
    """Rank the floating-point score rows `scores` at each of `gammas`, overwriting column 0.

    `hardest_indices` are columns of `scores`, so the first negative has index 1.
    """
    losses = np.stack([compute_query_losses(scores, gamma) for gamma in gammas])
    min_score = scores.min(initial=0)
    negative_counts = np.full(len(scores), scores.shape[1] - 1)
    if min_score == -np.inf:
        is_present = scores > -np.inf
        min_score = scores.min(initial=0, where=is_present)
        negative_counts = count_true_per_row(is_present[:, 1:])
    positive_scores = scores[:, 0].copy()
    scores[:, 0] = -np.inf  # unlike scores[:, 1:], this keeps the array contiguous
    stats = RankStats.from_scores(losses, positive_scores, scores, negative_counts)
    max_score = max(stats.hardest_scores.max(initial=0), positive_scores.max(initial=0))
    return stats._replace(is_cosine=bool(max(-min_score, max_score) <= MAX_COSINE))


def compute_score_gradients(scores: Array, gamma: float, scale: float = 1.0) -> Array:
    """Return scale·dL/dscores = scale·gamma·(P - onehot(0)) for the score rows `scores`."""
    validate_negatives(scores)
    softmax = Softmax(scores, 1 / gamma)
    return softmax.subtract_one_hot(make_positive_labels(scores), gamma * scale)


def compute_padded_gradients(scores: Array, gamma: float, scale: float, column_count: int) -> Array:
    """Return `compute_score_gradients` as (rows, column_count), with NaN for trailing padding."""
    is_present = scores != -np.inf
    is_within_row = np.logical_or.accumulate(is_present[:, ::-1], axis=1)[:, ::-1]
    gradients = compute_score_gradients(scores, gamma, scale)
    padded_gradients = np.full((len(scores), column_count), np.nan)
    np.copyto(padded_gradients[:, : scores.shape[1]], gradients, where=is_within_row)
    return padded_gradients


def compute_negative_probabilities(
    negative_scores: Array, positive_scores: Array, losses: Array, gamma: float
) -> Array:
    """Return P(D-|Q) = exp(gamma·(negative - positive) - loss), which needs no sum over the row.

    Args:
        negative_scores: (rows, k) any subset of each query's negatives.
        positive_scores: (rows,).
        losses: (rows,) the loss of each query against all of its negatives.
        gamma: The factor on the scores.
    """
    # One expression, so that NumPy reuses its temporary arrays.
    probabilities: Array = np.exp(
        gamma * (negative_scores - positive_scores[:, None]) - losses[:, None]
    )
    return probabilities


def validate_negatives(scores: Array) -> None:
    """Raise InputError if one of the score rows `scores` has only padding after its positive."""
    _validate_negative_counts(count_true_per_row(scores[:, 1:] != -np.inf))


def _validate_negative_counts(negative_counts: Array) -> None:
    """Raise InputError at the first query whose count is 0."""
    if not negative_counts.all():
        raise InputError("this query has no negatives", find_first_true(negative_counts == 0)[0])


def _stack_score_rows(pos: ArrayLike, neg: ArrayLike) -> tuple[Array, tuple[int, ...]]:
    """Return the (queries, 1 + k) score rows of `pos` and `neg`, and the shape of `pos`."""
    positives, negatives = to_real_array(pos), to_real_array(neg)
    if negatives.shape == positives.shape:
        negatives = negatives[..., None]
    if negatives.shape[:-1] != positives.shape:
        raise InputError(
            f"`neg` has shape {negatives.shape}, which does not match the shape "
            f"{positives.shape} of `pos`"
        )
    scores = np.concatenate([positives[..., None], negatives], axis=-1)
    return scores.reshape(-1, scores.shape[-1]), positives.shape
