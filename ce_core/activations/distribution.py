"""The interface through which losses and metrics read a batch of predicted distributions."""

from abc import abstractmethod
from typing import Protocol

import numpy as np

from ce_core.arrays import Array, FloatArray, IndexArray, scatter_columns
lazy from ce_core.activations.kernel import Softmax

type RowScale = FloatArray | float  # a (rows,) factor, or one factor for all rows


class Distribution(Protocol):
    """A distribution p over the classes for each row, as log p = shifted_logits - log_normalizer.

    The first part is never positive and the second never negative, so nothing cancels.
    Implementations compute a (rows, classes) array only when a result needs it. Such arrays are
    float32 or float64, and those of shape (rows,) are float64. Callers may modify the results of
    `compute_probabilities` and `subtract_*`, and no others.
    """

    temperature: float  # T

    @property
    @abstractmethod
    def logits(self) -> Array:
        """(rows, classes) z, before the temperature."""

    @property
    @abstractmethod
    def contiguous_logits(self) -> Array:
        """(rows, classes) z, as floats in the compute layout."""

    @property
    @abstractmethod
    def shifted_logits(self) -> FloatArray:
        """(rows, classes) (z - max z) / T, or log p if that was given."""

    @property
    @abstractmethod
    def log_normalizer(self) -> FloatArray:
        """(rows,) log Σ exp(shifted_logits), or 0 if log p was given."""

    @property
    @abstractmethod
    def top_class(self) -> IndexArray:
        """(rows,) the first of the most probable classes."""

    @abstractmethod
    def to_softmax(self) -> Softmax:
        """Return softmax(logits / temperature), which renormalizes given probabilities."""

    @abstractmethod
    def gather_shifted_logits(self, classes: IndexArray) -> FloatArray:
        """Return (rows,) `shifted_logits` at (rows,) `classes`."""

    @abstractmethod
    def compute_nll(self, classes: IndexArray) -> FloatArray:
        """Return (rows,) the negative log-likelihood -log p at (rows,) `classes`."""

    @abstractmethod
    def compute_probabilities(self, scale: RowScale = 1.0) -> FloatArray:
        """Return (rows, classes) scale·p."""

    @abstractmethod
    def compute_expectation(self, values: Array) -> FloatArray:
        """Return (rows,) Σ p·values, for (rows, classes) `values`."""

    @abstractmethod
    def compute_logsumexp(self) -> FloatArray:
        """Return (rows,) log Σ exp(z / T)."""

    @abstractmethod
    def subtract_one_hot(self, classes: IndexArray, scale: RowScale = 1.0) -> FloatArray:
        """Return (rows, classes) scale·(p - onehot(classes)), for (rows,) `classes`."""

    def compute_log_probabilities(self) -> FloatArray:
        """Return (rows, classes) log p."""
        log_normalizer = self.log_normalizer.astype(self.shifted_logits.dtype)
        return self.shifted_logits - log_normalizer[:, None]

    def compute_mean_nll(self) -> FloatArray:
        """Return (rows,) the mean of -log p over the classes."""
        # Divide first, since the sum could overflow.
        summands = self.shifted_logits / self.shifted_logits.shape[1]
        return np.asarray(self.log_normalizer - summands.sum(axis=1, dtype=np.float64))

    def compute_entropy(self) -> FloatArray:
        """Return (rows,) -Σ p·log p in nats, as a sum of two parts that are never negative."""
        mean_logit = self.compute_expectation(self.shifted_logits)
        if np.isnan(mean_logit).any():  # 0·log 0, at a masked class
            is_masked = self.shifted_logits == -np.inf
            mean_logit = self.compute_expectation(np.where(is_masked, 0, self.shifted_logits))
        return self.log_normalizer - mean_logit

    def subtract_target(self, target: Array, scale: RowScale = 1.0) -> FloatArray:
        """Return (rows, classes) scale·(p·Σy - y), the gradient of -Σ y·log p by z / T.

        With t the one-hot row of the top class, it is computed as Σy·(p - t) - (y - Σy·t), which
        does not cancel even if y is one-hot.

        Args:
            target: y, as (rows,) class indices or as (rows, classes) or (1, classes) weights.
            scale: The factor of each row.
        """
        if target.ndim == 1:
            return self.subtract_one_hot(target, scale)
        target_residual = np.empty_like(self.shifted_logits)
        np.multiply(target, np.reshape(scale, (-1, 1)), out=target_residual)
        scatter_columns(target_residual, self.top_class, 0.0)
        scatter_columns(target_residual, self.top_class, -target_residual.sum(axis=1))
        difference = self.subtract_one_hot(self.top_class, target.sum(axis=1) * scale)
        difference -= target_residual
        return difference
