"""Distributions over two classes, from the logit of class 1."""

from functools import cached_property
from typing import override

import numpy as np

from ce_core.activations.distribution import Distribution, RowScale
from ce_core.activations.kernel import Softmax, get_scaling_dtype
from ce_core.arrays import Array, FloatArray, IndexArray, Precision


class Sigmoid(Distribution):
    """sigmoid(z / T) = softmax((0, z) / T)[1], for (rows,) `positive_logit` z.

    The negative log-likelihood needs only z. Every other result is delegated to a `Softmax`, which
    is built on first use. The other arguments are those of `Softmax`.
    """

    def __init__(
        self,
        positive_logit: Array,
        temperature: float,
        precision: Precision,
        labels: IndexArray | None = None,
    ) -> None:
        self.temperature = temperature
        self._positive_logit = positive_logit
        self._precision = precision
        self._labels = labels

    @override
    def compute_nll(self, classes: IndexArray) -> FloatArray:
        return self._label_nll if classes is self._labels else self._compute_softplus(classes)

    @cached_property
    def _label_nll(self) -> FloatArray:
        assert self._labels is not None
        return self._compute_softplus(self._labels)

    def _compute_softplus(self, classes: IndexArray) -> FloatArray:
        """Return log1p(exp(m)) = log1p(exp(-|m|)) + max(m, 0), for the other class's margin m."""
        dtype = get_scaling_dtype(self._positive_logit, self.temperature, self._precision)
        margin = np.multiply(self._positive_logit, 1 - 2 * classes, dtype=dtype)
        if self.temperature != 1:
            margin /= self.temperature
        result = np.abs(margin)
        np.negative(result, out=result)
        np.exp(result, out=result)
        np.log1p(result, out=result)
        result += margin.clip(0, np.inf, out=margin)
        return np.asarray(result, np.float64)

    @cached_property
    def _softmax(self) -> Softmax:
        return Softmax(self.logits, self.temperature, self._precision)

    @override
    @cached_property
    def logits(self) -> Array:
        return expand_binary_logits(self._positive_logit)

    @override
    @cached_property
    def contiguous_logits(self) -> Array:
        return self._softmax.contiguous_logits

    @override
    @cached_property
    def shifted_logits(self) -> FloatArray:
        return self._softmax.shifted_logits

    @override
    @cached_property
    def log_normalizer(self) -> FloatArray:
        return self._softmax.log_normalizer

    @override
    @cached_property
    def top_class(self) -> IndexArray:
        return self._softmax.top_class

    @override
    def to_softmax(self) -> Softmax:
        return self._softmax

    @override
    def gather_shifted_logits(self, classes: IndexArray) -> FloatArray:
        return self._softmax.gather_shifted_logits(classes)

    @override
    def compute_mean_nll(self) -> FloatArray:
        return self._softmax.compute_mean_nll()

    @override
    def compute_logsumexp(self) -> FloatArray:
        return self._softmax.compute_logsumexp()

    @override
    def compute_probabilities(self, scale: RowScale = 1.0) -> FloatArray:
        return self._softmax.compute_probabilities(scale)

    @override
    def compute_expectation(self, values: Array) -> FloatArray:
        return self._softmax.compute_expectation(values)

    @override
    def subtract_one_hot(self, classes: IndexArray, scale: RowScale = 1.0) -> FloatArray:
        return self._softmax.subtract_one_hot(classes, scale)


def expand_binary_logits(positive_logit: Array) -> Array:
    """Return the column-major (rows, 2) logits (0, z) for (rows,) `positive_logit` z."""
    return np.stack([np.zeros(len(positive_logit)), positive_logit]).T
