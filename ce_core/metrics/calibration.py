"""The expected calibration error (ECE), and the bins of a reliability diagram."""

from typing import Annotated, NamedTuple, Self, override

import numpy as np

from ce_core.arrays import FloatArray, IndexArray
from ce_core.losses.reductions import Reduction
from ce_core.metrics.base import WEIGHT_SUM, Metric, MetricArrays, RowValues, divide_or_nan
from ce_core.metrics.counting import sum_by_group
from ce_core.metrics.grouping import BinnedValues, GroupBinnedSum, GroupedState, GroupSum
from ce_core.metrics.predictions import PredictionBatch, assign_probability_bins
from ce_core.state import Sum

SOFT_TARGET_COUNT = GroupSum("soft")
OVERCONFIDENCE = GroupBinnedSum("overconfidence")  # Σ w·(confidence - is_correct) in each bin


class CalibrationMetric(Metric[PredictionBatch]):
    """The ECE, Σ |overconfidence| / Σ w over the bins. It is undefined for soft targets."""

    fields = (WEIGHT_SUM, SOFT_TARGET_COUNT, OVERCONFIDENCE)

    @override
    def compute_state(self, batch: PredictionBatch) -> RowValues:
        overconfidence = batch.weighted_confidence - batch.weighted_hits
        return {
            WEIGHT_SUM: batch.weights,
            SOFT_TARGET_COUNT: batch.is_soft_target,
            OVERCONFIDENCE: BinnedValues(overconfidence, batch.confidence_bins, batch.bin_count),
        }

    @override
    def compute_result(self, state: GroupedState, reduction: Reduction) -> MetricArrays:
        ece = _compute_ece(state[OVERCONFIDENCE], state[WEIGHT_SUM])
        return {"ece": np.where(state[SOFT_TARGET_COUNT] > 0, np.nan, ece)}


class CalibrationBins(NamedTuple):
    """The (bins,) weighted sums over the predictions in each bin of confidence."""

    weight: Annotated[FloatArray, Sum("weight")]
    confidence: Annotated[FloatArray, Sum("confidence")]
    hits: Annotated[FloatArray, Sum("hits")]

    @classmethod
    def from_top_class(cls, batch: PredictionBatch) -> Self:
        """Bin the predictions of `batch` by the probability of their top class."""
        terms = (batch.weights, batch.weighted_confidence, batch.weighted_hits)
        return cls._make(
            sum_by_group(batch.confidence_bins, batch.bin_count, term) for term in terms
        )

    @classmethod
    def from_positive_class(cls, batch: PredictionBatch) -> Self | None:
        """Bin `batch` by the probability of class 1, or return None unless it is binary."""
        probabilities = batch.positive_probability
        if probabilities is None:
            return None
        bin_indices = assign_probability_bins(probabilities, batch.bin_count)
        terms = (
            batch.weights,
            batch.apply_weights(probabilities),
            batch.apply_weights(batch.labels),
        )
        return cls._make(sum_by_group(bin_indices, batch.bin_count, term) for term in terms)

    @property
    def overconfidence(self) -> FloatArray:
        """Σ w·(confidence - is_correct) in each bin."""
        return self.confidence - self.hits

    def compute_ece(self) -> float:
        """Return the expected calibration error."""
        return float(_compute_ece(self.overconfidence, np.asarray(self.weight.sum())))

    def compute_reliability(self) -> tuple[IndexArray, FloatArray, FloatArray, FloatArray]:
        """Return the index, weight fraction, mean confidence and accuracy of each nonempty bin."""
        indices = np.flatnonzero(self.weight)
        weight = self.weight[indices]
        confidence, accuracy = self.confidence[indices] / weight, self.hits[indices] / weight
        return indices, weight / weight.sum(), confidence, accuracy


def _compute_ece(overconfidence: FloatArray, weight_sum: FloatArray) -> FloatArray:
    """Return the ECE from (..., bins) sums of `overconfidence` and the (...) `weight_sum`."""
    return divide_or_nan(np.abs(overconfidence).sum(axis=-1), weight_sum)
