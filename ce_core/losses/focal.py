"""Focal loss: cross-entropy that down-weights confident, correct predictions."""

from typing import override

import numpy as np

from ce_core.arrays import FloatArray, apply_weights
from ce_core.losses.base import ClassLoss
from ce_core.validation import validate_range


class FocalLoss(ClassLoss):
    """-Σ y·(1 - p)^G·log p, where G is `exponent`."""

    incompatible_options = ("clip",)

    def __init__(self, exponent: float) -> None:
        self.exponent = validate_range("focal", exponent, 0)

    @override
    def compute_class_loss(self, log_probabilities: FloatArray) -> FloatArray:
        return _compute_complement(log_probabilities) ** self.exponent * -log_probabilities

    @override
    def compute_gradient_factor(self, log_probabilities: FloatArray) -> FloatArray:
        # (1 - p)^G·(1 + G·ratio), where ratio = -p·log p / (1 - p) tends to 1 as p does.
        complement = _compute_complement(log_probabilities)
        entropy_terms = apply_weights(np.exp(log_probabilities), -log_probabilities)
        ratio = np.where(complement > 0, entropy_terms / complement, 1)
        return complement**self.exponent * (1 + self.exponent * ratio)

    @override
    def format_class_formula(self, probability_symbol: str, log_symbol: str) -> str:
        return f"(1 - {probability_symbol})^{self.exponent:g}·{log_symbol} {probability_symbol}"


def _compute_complement(log_probabilities: FloatArray) -> FloatArray:
    """Return 1 - p, without cancellation where p is close to 1."""
    complement: FloatArray = np.maximum(-np.expm1(log_probabilities), 0)
    return complement
