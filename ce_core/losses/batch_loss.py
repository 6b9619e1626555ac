"""The loss of each row of one batch, and its gradient, with masks and weights applied."""

import copy
import math
from typing import Self

import numpy as np

from ce_core.activations.distribution import RowScale
from ce_core.arrays import Array, FloatArray, apply_weights
from ce_core.batches import Batch
from ce_core.errors import InputError
from ce_core.losses.base import Activation, LossTerm, apply_link, multiply_weight
from ce_core.losses.config import LossConfig
from ce_core.losses.targets import find_unmasked_rows, validate_weights


class MaskedBatch:
    """The rows of `batch` that are not ignored under `config`, with validated labels and weights.

    Results have one entry for each unmasked row, and `scatter_rows` expands them to all the rows.
    The `row` of an `InputError` is an index in `batch`.

    Attributes:
        row_count: The number of rows in `batch`, the ignored ones included.
        unmasked_indices: The index in `batch` of each unmasked row, or None if no row is ignored.
        unmasked: The loss inputs of the unmasked rows.
        predictions: Their predictions, whose distribution `activation` computes on first use.
        row_weights: Their weights as float64, or None if there are none.
    """

    def __init__(
        self, batch: Batch, config: LossConfig, activation: Activation = apply_link
    ) -> None:
        self.config = config
        self.row_count = len(batch.scores)
        self.class_count = config.get_class_count(batch.scores.shape[1])
        self.unmasked_indices = find_unmasked_rows(
            batch, config.ignore_index, config.one_based, config.multi_label
        )
        self.unmasked: Batch = batch.select_loss_inputs()
        if self.unmasked_indices is not None:
            self.unmasked = self.unmasked.select_rows(self.unmasked_indices)

        prediction_config = config.prediction_config
        if activation is not apply_link:
            prediction_config = prediction_config._replace(activation=activation)
        weights = self.unmasked.weights
        try:
            self.predictions = config.loss.build_predictions(self.unmasked, prediction_config)
            self.row_weights = None if weights is None else validate_weights(weights)
        except InputError as error:
            self._relocate_error(error)
            raise

    def get_row_index(self, unmasked_row: int) -> int:
        """Convert `unmasked_row`, an index among the unmasked rows, to an index in the batch."""
        if self.unmasked_indices is None:
            return unmasked_row
        return int(self.unmasked_indices[unmasked_row])

    def scatter_rows(self, values: Array) -> Array:
        """Expand `values` of the unmasked rows to all the rows, with zeros for the ignored ones."""
        if self.unmasked_indices is None:
            return values
        result = np.zeros((self.row_count, *values.shape[1:]), values.dtype)
        result[self.unmasked_indices] = values
        return result

    def compute_denominator_weights(self) -> FloatArray | None:
        """Return (rows,) what a row's predictions each add to the total weight, or None for 1."""
        class_weights = self.predictions.target_class_weights
        if class_weights is None:
            return self.row_weights
        return class_weights if self.row_weights is None else class_weights * self.row_weights

    def _relocate_error(self, error: InputError) -> None:
        if error.row is not None:
            error.row = self.get_row_index(error.row)


class BatchLoss(MaskedBatch):
    """A `MaskedBatch` with validated scores and the `terms` of its loss.

    Row weights, the z-loss and the base of the logarithm are applied here, for every loss.
    """

    def __init__(
        self, batch: Batch, config: LossConfig, activation: Activation = apply_link
    ) -> None:
        super().__init__(batch, config, activation)
        try:
            self.terms = config.loss.build_terms(self.predictions)
        except InputError as error:
            self._relocate_error(error)
            raise
        self._z_loss_weight_override: float | None = None

    def replace_terms(self, terms: list[LossTerm]) -> Self:
        """Return a copy whose loss is the sum of `terms`."""
        result = copy.copy(self)
        result.terms = terms
        return result

    def replace_z_loss_weight(self, weight: float) -> Self:
        """Return a copy whose coefficient of logsumexp² is `weight`, whatever the class weights."""
        result = copy.copy(self)
        result._z_loss_weight_override = weight
        return result

    def get_z_loss_weight(self) -> RowScale:
        """Return the coefficient of logsumexp² in the loss of each prediction."""
        if self._z_loss_weight_override is not None:
            return self._z_loss_weight_override
        return multiply_weight(self.predictions.target_class_weights, self.config.z_loss)

    def compute_losses(self) -> FloatArray:
        """Return (rows,) the weighted loss of each unmasked row."""
        summands = []
        for term in self.terms:
            losses = term.loss.compute_losses(term.distribution, term.target)
            summands.append(losses if term.weight is None else apply_weights(term.weight, losses))
        if self.config.z_loss:
            logsumexp = self.predictions.distribution.compute_logsumexp()
            summands.append(apply_weights(self.get_z_loss_weight(), np.square(logsumexp)))
        return self.reduce_to_rows(_sum_arrays(summands))

    def compute_gradient(self, upstream: RowScale = 1.0) -> FloatArray:
        """Return (rows, columns) the gradient of Σ upstream·losses by the unmasked scores."""
        predictions = self.predictions
        scale = self.compute_prediction_scale(upstream)
        summands = []
        for term in self.terms:
            term_scale = multiply_weight(term.weight, scale / term.temperature)
            summands.append(term.loss.compute_gradient(term.distribution, term.target, term_scale))
        if self.config.z_loss:  # d logsumexp²/dz = 2·logsumexp·p / T
            logsumexp = predictions.distribution.compute_logsumexp()
            factor = 2 * logsumexp * self.get_z_loss_weight() / self.config.temperature
            summands.append(predictions.distribution.compute_probabilities(factor * scale))
        link = predictions.config.link
        gradient = link.backpropagate_gradient(_sum_arrays(summands), predictions.scores)
        return gradient.reshape(self.unmasked.scores.shape)

    def reduce_to_rows(self, values: FloatArray) -> FloatArray:
        """Convert (predictions,) `values` in nats to (rows,) weighted sums in the chosen base."""
        if self.predictions.count_per_row > 1:
            values = values.reshape(-1, self.predictions.count_per_row).sum(axis=1)
        if self.row_weights is not None:
            values = apply_weights(self.row_weights, values)
        return values if self.config.base == math.e else values / math.log(self.config.base)

    def compute_prediction_scale(self, upstream: RowScale = 1.0) -> RowScale:
        """Return the derivative of Σ upstream·reduce_to_rows(values) by each of the values."""
        count_per_row = self.predictions.count_per_row
        scale = multiply_weight(self.row_weights, upstream / math.log(self.config.base))
        return np.repeat(scale, count_per_row) if count_per_row > 1 and np.ndim(scale) else scale


def _sum_arrays(arrays: list[FloatArray]) -> FloatArray:
    """Sum `arrays`, without a copy if there is only one."""
    return sum(arrays[1:], arrays[0])
