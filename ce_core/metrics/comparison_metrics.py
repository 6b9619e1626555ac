"""The metrics that `ce compare` reports for all rows and for each group."""

from functools import partial
from typing import override

import numpy as np

from ce_core.arrays import Array, FloatArray
from ce_core.losses.cross_entropy import CrossEntropy
from ce_core.losses.reductions import Reduction
from ce_core.metrics.base import (
    UNMASKED_COUNT,
    WEIGHT_SUM,
    EventCount,
    Metric,
    MetricArrays,
    MetricCollection,
    RowValues,
    UndefinedMetrics,
    WeightedMean,
    divide_or_nan,
)
from ce_core.metrics.grouping import GroupedState, GroupSum
from ce_core.metrics.loss import DENOMINATOR, ROW_MOMENTS, get_denominator
from ce_core.metrics.model_pair import ModelPair
from ce_core.metrics.moments import ResidualMoments
from ce_core.metrics.sequences import SEQUENCE_COUNT, SEQUENCE_MOMENTS, select_sum_error

_MODEL_A, _MODEL_B = 0, 1  # indices into the tuples of a `ModelPair`

KL_SUM = GroupSum("kl")
# Σ -log p(top class) under A, which tells shards apart even if the models agree on every row.
CHECKSUM = GroupSum("checksum")
LOSS_SUM_A = GroupSum("loss_a")
LOSS_SUM_B = GroupSum("loss_b")
DIFFERENCE_SUM = GroupSum("difference")


class DivergenceMetric(Metric[ModelPair]):
    """KL(A ‖ B), reduced over the rows. Class weights do not apply to it."""

    # The stored format has the moments of the loss differences even without labels.
    fields = (WEIGHT_SUM, KL_SUM, CHECKSUM, ROW_MOMENTS)

    @override
    def compute_state(self, batch: ModelPair) -> RowValues:
        distribution = batch.distributions[_MODEL_A]
        top_class_nll = batch.average_by_row(distribution.compute_nll(distribution.top_class))
        return {
            WEIGHT_SUM: batch.weights,
            KL_SUM: batch.weighted_kl,
            CHECKSUM: top_class_nll,
            ROW_MOMENTS: (batch.loss_differences, batch.denominator_weights),
        }

    @override
    def compute_result(self, state: GroupedState, reduction: Reduction) -> MetricArrays:
        denominators = {
            "mean": state[WEIGHT_SUM],
            "row-mean": ResidualMoments.from_array(state[ROW_MOMENTS]).weight_sum,
            "sum": np.ones(state.group_count),
        }
        return {"kl": divide_or_nan(state[KL_SUM], denominators[reduction])}


class PairedLossMetric(Metric[ModelPair]):
    """The losses of A and B, and their difference with its standard error.

    The samples of the standard error are sequences if a group has several, and otherwise rows.
    Sequences span batches, so their fields come from `attach_sequence_fields`.
    """

    fields = (
        LOSS_SUM_A,
        LOSS_SUM_B,
        DIFFERENCE_SUM,
        DENOMINATOR,
        ROW_MOMENTS,
        SEQUENCE_COUNT,
        SEQUENCE_MOMENTS,
    )

    @override
    def compute_state(self, batch: ModelPair) -> RowValues:
        assert batch.losses is not None
        return {
            LOSS_SUM_A: batch.losses[_MODEL_A],
            LOSS_SUM_B: batch.losses[_MODEL_B],
            DIFFERENCE_SUM: batch.loss_differences,
            DENOMINATOR: batch.denominator_weights,
            ROW_MOMENTS: (batch.loss_differences, batch.denominator_weights),
        }

    @override
    def compute_result(self, state: GroupedState, reduction: Reduction) -> MetricArrays:
        row_moments = ResidualMoments.from_array(state[ROW_MOMENTS])
        sum_error = select_sum_error(state, row_moments.compute_sum_error(state[UNMASKED_COUNT]))
        sum_error[~np.isfinite(state[DIFFERENCE_SUM])] = np.nan
        denominator = get_denominator(state, reduction)
        return {
            "loss_a": divide_or_nan(state[LOSS_SUM_A], denominator),
            "loss_b": divide_or_nan(state[LOSS_SUM_B], denominator),
            "difference": divide_or_nan(state[DIFFERENCE_SUM], denominator),
            "standard_error": divide_or_nan(sum_error, denominator),
        }


def compute_agreement(pair: ModelPair) -> FloatArray:
    """Return the fraction of each row's predictions whose top class is the same in A and B."""
    distribution_a, distribution_b = pair.distributions
    return pair.average_by_row(distribution_a.top_class == distribution_b.top_class)


def compute_accuracy(model_index: int, pair: ModelPair) -> FloatArray:
    """Return the fraction of each row's predictions that model `model_index` gets right."""
    return pair.average_by_row(pair.is_correct[model_index])


def compute_nll(model_index: int, pair: ModelPair) -> FloatArray:
    """Return each row's cross-entropy in nats under model `model_index`, without loss options."""
    target = pair.batch_loss_a.predictions.target
    nll = CrossEntropy().compute_losses(pair.distributions[model_index], target)
    return pair.average_by_row(nll)


def count_fixed_predictions(pair: ModelPair) -> Array:
    """Count the predictions of each row that are wrong in A and correct in B."""
    is_correct_a, is_correct_b = pair.is_correct
    return pair.count_by_row(~is_correct_a & is_correct_b)


def count_broken_predictions(pair: ModelPair) -> Array:
    """Count the predictions of each row that are correct in A and wrong in B."""
    is_correct_a, is_correct_b = pair.is_correct
    return pair.count_by_row(is_correct_a & ~is_correct_b)


UNLABELED_METRICS = MetricCollection[ModelPair](
    DivergenceMetric(),
    WeightedMean("agreement", "agreement", compute_agreement),
)
LABELED_METRICS = MetricCollection[ModelPair](
    *UNLABELED_METRICS.metrics,
    PairedLossMetric(),
    WeightedMean("accuracy_a", "hits_a", partial(compute_accuracy, _MODEL_A)),
    WeightedMean("perplexity_a", "cross_entropy_a", partial(compute_nll, _MODEL_A), np.exp),
    WeightedMean("accuracy_b", "hits_b", partial(compute_accuracy, _MODEL_B)),
    WeightedMean("perplexity_b", "cross_entropy_b", partial(compute_nll, _MODEL_B), np.exp),
    EventCount("fixed", count_fixed_predictions),
    EventCount("broken", count_broken_predictions),
)
TOKEN_METRICS = MetricCollection[ModelPair](
    UndefinedMetrics("kl", "agreement"),
    PairedLossMetric(),
    WeightedMean("perplexity_a", "cross_entropy_a", partial(compute_nll, _MODEL_A), np.exp),
    WeightedMean("perplexity_b", "cross_entropy_b", partial(compute_nll, _MODEL_B), np.exp),
)


def get_comparison_metrics(has_labels: bool, has_tokens: bool) -> MetricCollection[ModelPair]:
    """Return the metrics of a comparison with or without labels, or of token log-probabilities."""
    if has_tokens:
        return TOKEN_METRICS
    return LABELED_METRICS if has_labels else UNLABELED_METRICS
