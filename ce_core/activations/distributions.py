"""Distributions that are given as probabilities or log-probabilities, and not renormalized."""

from abc import abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import override

import numpy as np

from ce_core.activations.distribution import Distribution, RowScale
from ce_core.activations.kernel import Softmax
from ce_core.arrays import (
    Array,
    FloatArray,
    IndexArray,
    compute_dot_products,
    find_row_maxima,
    gather_columns,
    ignore_float_errors,
    scatter_columns,
    to_compute_layout,
)


class _ExplicitDistribution(Distribution):
    """A distribution whose `logits` are log p itself, even if p does not sum to exactly 1.

    A subclass provides `logits`, `_probabilities` and `gather_shifted_logits`.
    """

    def __init__(self, row_count: int) -> None:
        self.temperature = 1.0
        self._row_count = row_count

    @property
    @abstractmethod
    def _probabilities(self) -> FloatArray:
        """(rows, classes) p."""

    @override
    @cached_property
    def contiguous_logits(self) -> Array:
        return to_compute_layout(self.logits)

    @override
    @cached_property
    def shifted_logits(self) -> FloatArray:
        return self.logits

    @override
    @cached_property
    def log_normalizer(self) -> FloatArray:
        return np.zeros(self._row_count)

    @override
    @cached_property
    def top_class(self) -> IndexArray:
        _, columns = find_row_maxima(self._probabilities)
        return columns

    @override
    def to_softmax(self) -> Softmax:
        return Softmax(self.logits)

    @override
    def compute_nll(self, classes: IndexArray) -> FloatArray:
        return 0.0 - self.gather_shifted_logits(classes)  # negation would give -0.0 at p = 1

    @override
    def compute_logsumexp(self) -> FloatArray:
        return self.to_softmax().compute_logsumexp()

    @override
    def compute_probabilities(self, scale: RowScale = 1.0) -> FloatArray:
        scaled: FloatArray = self._probabilities * np.reshape(scale, (-1, 1))
        return scaled

    @override
    def compute_expectation(self, values: Array) -> FloatArray:
        return compute_dot_products(self._probabilities, values)

    @override
    def subtract_one_hot(self, classes: IndexArray, scale: RowScale = 1.0) -> FloatArray:
        difference = self.compute_probabilities(scale)
        class_probabilities = gather_columns(self._probabilities, classes)
        scatter_columns(difference, classes, (class_probabilities - 1) * scale)
        return difference


class Probabilities(_ExplicitDistribution):
    """The distributions in (rows, classes) `probabilities`, which must be contiguous."""

    def __init__(self, probabilities: FloatArray) -> None:
        super().__init__(len(probabilities))
        self._matrix = probabilities

    @property
    @override
    def _probabilities(self) -> FloatArray:
        return self._matrix

    @override
    @cached_property
    @ignore_float_errors
    def logits(self) -> Array:
        return np.asarray(np.log(self._matrix))

    @override
    @ignore_float_errors
    def gather_shifted_logits(self, classes: IndexArray) -> FloatArray:
        return np.asarray(np.log(gather_columns(self._matrix, classes)))


class Bernoulli(_ExplicitDistribution):
    """Two classes from (rows,) `positive_probability` p, that of class 1.

    The log-probability of class 0 is log1p(-p), since 1 - p loses the digits of a small p.
    """

    def __init__(self, positive_probability: FloatArray) -> None:
        super().__init__(len(positive_probability))
        self._positive = positive_probability

    @override
    @cached_property
    def _probabilities(self) -> FloatArray:
        return np.stack([1 - self._positive, self._positive]).T

    @override
    @cached_property
    @ignore_float_errors
    def logits(self) -> Array:
        return np.stack([np.log1p(-self._positive), np.log(self._positive)]).T

    @override
    @ignore_float_errors
    def gather_shifted_logits(self, classes: IndexArray) -> FloatArray:
        log_probabilities: FloatArray = np.log(self._positive)
        negative_rows = np.flatnonzero(classes == 0)  # log1p is too slow to apply to every row
        log_probabilities[negative_rows] = np.log1p(-self._positive.take(negative_rows))
        return log_probabilities


class LogProbabilities(_ExplicitDistribution):
    """The distributions with log p = transform(entries), for (rows, classes) `entries`.

    `transform`, by default the identity, is elementwise. For hard labels it is applied only to the
    (rows, 1) entries at the labels.
    """

    def __init__(
        self, entries: FloatArray, transform: Callable[[FloatArray], FloatArray] | None = None
    ) -> None:
        super().__init__(len(entries))
        self._entries = entries
        self._transform = transform or np.asarray

    @override
    @cached_property
    def _probabilities(self) -> FloatArray:
        return np.asarray(np.exp(self.logits))

    @override
    @cached_property
    def logits(self) -> Array:
        return self._transform(self._entries)

    @override
    @cached_property
    def top_class(self) -> IndexArray:
        _, columns = find_row_maxima(self.logits)  # the probabilities may all underflow
        return columns

    @override
    def gather_shifted_logits(self, classes: IndexArray) -> FloatArray:
        class_entries = gather_columns(self._entries, classes)
        return self._transform(class_entries[:, None])[:, 0]
