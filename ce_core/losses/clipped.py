"""Cross-entropy of clipped probabilities, as scikit-learn and Kaggle compute it."""

import math
from typing import override

import numpy as np

from ce_core.arrays import FloatArray
from ce_core.errors import InputError
from ce_core.losses.base import ClassLoss
from ce_core.validation import validate_positive


class ClippedCrossEntropy(ClassLoss):
    """-Σ y·log clip(p, epsilon, 1 - epsilon), not renormalized. A clipped p has no gradient."""

    def __init__(self, epsilon: float) -> None:
        self.epsilon = validate_positive("clip", epsilon)
        if self.epsilon >= 0.5:
            raise InputError(f"`clip` must be below 0.5, not {self.epsilon:g}")
        self._log_minimum = math.log(self.epsilon)
        self._log_maximum = math.log1p(-self.epsilon)

    @override
    def compute_class_loss(self, log_probabilities: FloatArray) -> FloatArray:
        return -log_probabilities.clip(self._log_minimum, self._log_maximum)

    @override
    def compute_gradient_factor(self, log_probabilities: FloatArray) -> FloatArray:
        is_unclipped = self._log_minimum <= log_probabilities
        is_unclipped &= log_probabilities <= self._log_maximum
        return is_unclipped.astype(np.float64)

    @override
    def format_class_formula(self, probability_symbol: str, log_symbol: str) -> str:
        return f"{log_symbol} clip({probability_symbol}, {self.epsilon:g}, 1 - {self.epsilon:g})"
