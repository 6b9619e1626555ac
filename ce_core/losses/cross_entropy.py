"""Cross-entropy: -Σ y·log p."""

from typing import override

import numpy as np

from ce_core.activations.distribution import Distribution, RowScale
from ce_core.arrays import Array, FloatArray, apply_weights
from ce_core.losses.base import ClassLoss


class CrossEntropy(ClassLoss):
    """-Σ y·log p. Its gradient factor is 1, so it needs fewer passes than a general `ClassLoss`."""

    @override
    def compute_class_loss(self, log_probabilities: FloatArray) -> FloatArray:
        return -log_probabilities

    @override
    def compute_gradient_factor(self, log_probabilities: FloatArray) -> FloatArray:
        return np.ones_like(log_probabilities)

    @override
    def format_class_formula(self, probability_symbol: str, log_symbol: str) -> str:
        return f"{log_symbol} {probability_symbol}"

    @override
    def compute_losses(self, distribution: Distribution, target: Array) -> FloatArray:
        if target.ndim == 1:
            return distribution.compute_nll(target)
        is_uniform = len(target) == 1 and target.min() == target.max()  # as from label smoothing
        if is_uniform:
            return apply_weights(target.sum(), distribution.compute_mean_nll())
        # Σy·log_normalizer and -Σ y·shifted_logits are both non-negative, so nothing cancels.
        weighted_logits = apply_weights(target, distribution.shifted_logits).sum(axis=1)
        return np.asarray(target.sum(axis=1) * distribution.log_normalizer - weighted_logits)

    @override
    def compute_gradient(
        self, distribution: Distribution, target: Array, scale: RowScale
    ) -> FloatArray:
        return distribution.subtract_target(target, scale)
