"""The values of each row of a batch under two models."""

import math
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ce_core.activations.divergence import compute_kl_divergence
from ce_core.arrays import Array, BoolArray, FloatArray, apply_weights
from ce_core.batches import LocatedBatch
from ce_core.errors import attribute_errors_to
from ce_core.losses.batch_loss import BatchLoss
from ce_core.losses.config import LossConfig
from ce_core.losses.reductions import Reduction
from ce_core.metrics.loss import compute_denominator_weights
from ce_core.metrics.predictions import to_hard_labels

_KL_RELATIVE_TOLERANCE = 1e-10


class ModelConfigs(NamedTuple):
    """The loss options of models A and B, which differ at most in the type of their scores."""

    a: LossConfig
    b: LossConfig


class ModelPair:
    """The input of the comparison metrics: the unmasked rows of a batch that has `scores_b`.

    Attributes:
        distributions: The predicted distributions of A and B.
        losses: The (rows,) weighted losses of A and B, or None if there are no labels.
        weights: The (rows,) row weights, times the number of predictions in a row.
    """

    def __init__(
        self, batch: LocatedBatch, configs: ModelConfigs, reduction: Reduction = "mean"
    ) -> None:
        arrays, scores_b = batch.arrays, batch.arrays.scores_b
        assert scores_b is not None
        self._reduction = reduction
        self.has_tokens = configs.a.token_logprobs
        self.has_labels = arrays.labels is not None or self.has_tokens
        if not self.has_labels:  # `BatchLoss` requires labels, so every row gets class 0
            configs = ModelConfigs._make(
                replace(config, ignore_index=-1, one_based=False) for config in configs
            )
            arrays = arrays._replace(labels=np.zeros(len(scores_b), np.intp))
        self.batch_loss_a = BatchLoss(arrays, configs.a)
        with attribute_errors_to("b"):
            self.batch_loss_b = BatchLoss(arrays._replace(scores=scores_b), configs.b)
        self.count_per_row = self.batch_loss_a.predictions.count_per_row
        self.distributions = (
            self.batch_loss_a.predictions.distribution,
            self.batch_loss_b.predictions.distribution,
        )

        # The losses come first, because the divergence can reuse their normalizers.
        self.losses: tuple[FloatArray, FloatArray] | None = None
        if self.has_labels:
            self.losses = self.batch_loss_a.compute_losses(), self.batch_loss_b.compute_losses()
        row_weights = self.batch_loss_a.row_weights
        self.weights = np.full(len(self.batch_loss_a.unmasked.scores), float(self.count_per_row))
        if row_weights is not None:
            self.weights *= row_weights

    @cached_property
    def kl(self) -> FloatArray:
        """The (rows,) KL(A ‖ B), in the unit of the loss, as means over each row's predictions."""
        kl_nats = compute_kl_divergence(*self.distributions, _KL_RELATIVE_TOLERANCE)
        return self.average_by_row(kl_nats) / math.log(self.batch_loss_a.config.base)

    @cached_property
    def weighted_kl(self) -> FloatArray:
        """`kl` times `weights`."""
        return self.apply_weights(self.kl)

    @cached_property
    def loss_differences(self) -> FloatArray:
        """The (rows,) loss of B minus that of A, or zeros if there are no labels."""
        if self.losses is None:
            return np.zeros(len(self.kl))
        losses_a, losses_b = self.losses
        return losses_b - losses_a

    @cached_property
    def denominator_weights(self) -> FloatArray:
        """The (rows,) terms of the denominator of the mean loss."""
        return compute_denominator_weights(self.batch_loss_a, self._reduction)

    @cached_property
    def is_correct(self) -> tuple[BoolArray, BoolArray]:
        """Whether the top class of each prediction is its label, for A and for B."""
        labels = to_hard_labels(self.batch_loss_a.predictions.target)
        distribution_a, distribution_b = self.distributions
        return distribution_a.top_class == labels, distribution_b.top_class == labels

    def apply_weights(self, values: Array) -> FloatArray:
        """Return the (rows,) `values` times `weights`."""
        if self.batch_loss_a.row_weights is None and self.count_per_row == 1:
            return values
        return apply_weights(self.weights, values)

    def average_by_row(self, values: Array) -> FloatArray:
        """Return the (rows,) means of the (predictions,) `values`."""
        count_per_row = self.count_per_row
        if count_per_row == 1:
            return values.astype(np.float64, copy=False)
        return np.asarray(values.reshape(-1, count_per_row).mean(axis=1))

    def count_by_row(self, mask: BoolArray) -> Array:
        """Return the (rows,) number of true entries of the (predictions,) `mask`."""
        count_per_row = self.count_per_row
        return mask if count_per_row == 1 else mask.reshape(-1, count_per_row).sum(axis=1)

    def compute_row_divergences(self) -> FloatArray:
        """Return the weighted divergence of every row of the batch, with 0 for an ignored row.

        Token log-probabilities have no divergence, so theirs is the loss of B minus that of A.
        """
        values = self.loss_differences if self.has_tokens else self.weighted_kl
        return self.batch_loss_a.scatter_rows(values)
