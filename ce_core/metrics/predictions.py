"""The values of each prediction of a batch, from which the evaluation metrics are summed."""

from functools import cached_property

import numpy as np

from ce_core.arrays import (
    Array,
    BoolArray,
    FloatArray,
    IndexArray,
    apply_weights,
    compute_dot_products,
    count_true_per_row,
    find_row_maxima,
    gather_columns,
    scatter_columns,
)
from ce_core.losses.batch_loss import BatchLoss
from ce_core.losses.cross_entropy import CrossEntropy
from ce_core.losses.reductions import Reduction
from ce_core.losses.tokens import build_token_error
from ce_core.metrics.loss import compute_denominator_weights


class TokenBatch:
    """The input of the metrics of token log-probabilities, with a subset of `PredictionBatch`."""

    def __init__(self, batch_loss: BatchLoss, reduction: Reduction) -> None:
        self.losses = batch_loss.compute_losses()
        self.denominator_weights = compute_denominator_weights(batch_loss, reduction)
        self.nll = 0.0 - batch_loss.unmasked.scores[:, 0].astype(np.float64)
        row_weights = batch_loss.row_weights
        self.weights = np.ones(len(self.nll)) if row_weights is None else row_weights

    def apply_weights(self, values: Array) -> FloatArray:
        """Return the (rows,) `values` times `weights`."""
        return apply_weights(self.weights, values)


class PredictionBatch:
    """The input of the evaluation metrics: the unmasked rows of a batch.

    A row is one prediction, or one for each column under multi-label. `losses` and
    `denominator_weights` have shape (rows,), and the other vectors (predictions,).

    Attributes:
        distribution: The (predictions, classes) predicted distribution.
        target: Class indices, or (predictions, classes) target distributions.
        labels: The target's class, which for a distribution is its largest entry.
        weights: The weight of each prediction's row.
        nll: The cross-entropy in nats, without class weights, smoothing or other loss options.
        confidence: The probability of the top class.
        positive_probability: The probability of class 1, or None unless the scores are binary.
        squared_errors: Σ (p - y)² over the classes.
    """

    def __init__(
        self, batch_loss: BatchLoss, reduction: Reduction, top_k: int, bin_count: int
    ) -> None:
        if batch_loss.config.token_logprobs:
            raise build_token_error("the evaluation of each row")
        predictions = batch_loss.predictions
        self.batch_loss = batch_loss
        self.top_k = top_k
        self.bin_count = bin_count
        self.losses = batch_loss.compute_losses()
        self.denominator_weights = compute_denominator_weights(batch_loss, reduction)

        self.distribution = predictions.distribution
        self.target = predictions.target
        self.is_binary = predictions.config.link.binary
        self.labels = to_hard_labels(self.target)
        self.weights = _get_prediction_weights(batch_loss)

        probabilities = self.distribution.compute_probabilities()
        self.confidence = gather_columns(probabilities, self.distribution.top_class)
        self.positive_probability = probabilities[:, 1].copy() if self.is_binary else None
        errors = _overwrite_with_errors(probabilities, self.target)
        self.squared_errors = compute_dot_products(errors, errors)
        self.nll = CrossEntropy().compute_losses(self.distribution, self.target)
        self.is_correct = self.distribution.top_class == self.labels

    @cached_property
    def weighted_hits(self) -> FloatArray:
        """The weight of each correct prediction, and 0 for the others."""
        return self.apply_weights(self.is_correct)

    @cached_property
    def weighted_confidence(self) -> FloatArray:
        """`confidence` times `weights`."""
        return self.apply_weights(self.confidence)

    @cached_property
    def confidence_bins(self) -> IndexArray:
        """The calibration bin of each prediction."""
        return assign_probability_bins(self.confidence, self.bin_count)

    @property
    def is_soft_target(self) -> BoolArray:
        """Whether each target has mass on several classes."""
        if self.target.ndim == 1:
            return np.zeros(len(self.target), bool)
        is_fractional = (self.target > 0) & (self.target < 1)
        return np.asarray(is_fractional.any(axis=1))

    def apply_weights(self, values: Array) -> FloatArray:
        """Return the (predictions,) `values` times `weights`."""
        if self.batch_loss.row_weights is None:
            return values.astype(np.float64, copy=False)
        return apply_weights(self.weights, values)

    def compute_label_ranks(self) -> IndexArray:
        """Count the classes ranked above each label. As in argmax, the first class wins a tie."""
        logits = self.distribution.contiguous_logits
        label_logits = gather_columns(logits, self.labels)[:, None]
        is_above, is_tied = logits > label_logits, logits == label_logits
        if np.count_nonzero(is_tied) > len(self.labels):  # each label ties with itself
            precedes_label = np.arange(logits.shape[1]) < self.labels[:, None]
            is_above |= is_tied & precedes_label
        return count_true_per_row(is_above)


def to_hard_labels(target: Array) -> IndexArray:
    """Return the class of each row of `target`, which for a distribution is its largest entry."""
    return target if target.ndim == 1 else find_row_maxima(target)[1]


def assign_probability_bins(probabilities: FloatArray, bin_count: int) -> IndexArray:
    """Return the bin of each of `probabilities`, where bin i is (i, i + 1] / `bin_count`."""
    # Comparing with the nearest edge is exact where the ceiling of a rounded product is not.
    nearest_edges = np.rint(probabilities * bin_count)
    is_below_edge = probabilities <= nearest_edges / bin_count
    bin_indices: FloatArray = nearest_edges - is_below_edge
    return bin_indices.clip(0, bin_count - 1).astype(np.intp)


def _get_prediction_weights(batch_loss: BatchLoss) -> FloatArray:
    """Return the row weight of each prediction of `batch_loss`."""
    row_weights, count_per_row = batch_loss.row_weights, batch_loss.predictions.count_per_row
    if row_weights is None:
        return np.ones(len(batch_loss.predictions.target))
    return np.repeat(row_weights, count_per_row) if count_per_row > 1 else row_weights


def _overwrite_with_errors(probabilities: FloatArray, target: Array) -> FloatArray:
    """Overwrite `probabilities` with p - y, and return it."""
    if target.ndim == 1:
        scatter_columns(probabilities, target, gather_columns(probabilities, target) - 1)
    else:
        probabilities -= target
    return probabilities
