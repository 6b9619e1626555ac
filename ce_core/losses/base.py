"""The interface of a loss, and its input: predicted distributions with validated targets."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, NamedTuple, override

import numpy as np

from ce_core.activations.distribution import Distribution, RowScale
from ce_core.activations.kernel import Softmax
from ce_core.activations.links import Link
from ce_core.arrays import Array, FloatArray, apply_weights, scatter_columns
from ce_core.batches import Batch
from ce_core.losses.targets import validate_target

type Activation = Callable[[Array, Link], Distribution]


def apply_link(scores: Array, link: Link) -> Distribution:
    """Return the distribution of `scores` under `link`. Only `explain` uses other activations."""
    return link.build_distribution(scores)


class PredictionConfig(NamedTuple):
    """The options that apply to every loss."""

    link: Link
    label_smoothing: float
    class_weights: FloatArray | None  # (classes,)
    one_based: bool
    pos_weight: FloatArray | None = None  # (1,) or (predictions,) factors of class 1's term
    activation: Activation = apply_link


@dataclass(eq=False, repr=False)
class Predictions:
    """The predictions of a batch. A row is one prediction, or under `multi_label` one per column.

    Attributes:
        scores: (predictions, columns).
        labels: Validated (predictions,) class indices from 0, or (predictions, classes)
            distributions. None if the teacher is the only target.
        config: The options that turn these into `distribution` and weighted targets.
        teacher_logits: (predictions, classes), for distillation.
        count_per_row: The number of consecutive predictions that belong to one row of the input.
        column_weights: (predictions,) factors of the losses, which do not enter the denominator
            of a mean.
    """

    scores: Array
    labels: Array | None
    config: PredictionConfig
    teacher_logits: Array | None = None
    count_per_row: int = 1
    column_weights: FloatArray | None = None

    @property
    def class_count(self) -> int:
        """The number of classes in each distribution."""
        return self.config.link.get_class_count(self.scores.shape[1])

    @cached_property
    def distribution(self) -> Distribution:
        """The predicted distributions."""
        if self.config.activation is not apply_link:
            return self.config.activation(self.scores, self.config.link)
        has_hard_labels = self.labels is not None and self.labels.ndim == 1
        hard_labels = self.labels if has_hard_labels else None
        return self.config.link.build_distribution(self.scores, hard_labels)

    @cached_property
    def target(self) -> Array:
        """`labels`, or without them the teacher's probabilities at T = 1."""
        if self.labels is not None:
            return self.labels
        assert self.teacher_logits is not None
        return Softmax(self.teacher_logits).compute_probabilities()

    @cached_property
    def target_class_weights(self) -> FloatArray | None:
        """(predictions,) Σ w·y / Σ y for the class weights w, or None if there are none."""
        class_weights = self.config.class_weights
        if class_weights is None:
            return None
        if self.target.ndim == 1:
            return np.asarray(class_weights[self.target])
        return np.asarray(self.target @ class_weights / self.target.sum(axis=1))

    def build_weighted_targets(self) -> list[tuple[RowScale | None, Array]]:
        """Return pairs (weight, y) whose sum of weight·y is the smoothed and class-weighted target.

        A weight of None stands for 1. Label smoothing is a second pair, with a uniform y of shape
        (1, classes), so that class indices never have to be expanded to one-hot rows.
        """
        pairs = self._build_smoothed_targets()
        if (pos_weight := self.config.pos_weight) is None:
            return pairs
        factors = np.column_stack([np.ones_like(pos_weight), pos_weight])
        return [
            (multiply_weight(weight, np.where(target, pos_weight, 1.0)), target)
            if target.ndim == 1
            else (weight, target * factors)
            for weight, target in pairs
        ]

    def _build_smoothed_targets(self) -> list[tuple[RowScale | None, Array]]:
        """Return the result of `build_weighted_targets` without `pos_weight`."""
        smoothing, class_weights = self.config.label_smoothing, self.config.class_weights
        weight, target = self.column_weights, self.target
        if class_weights is not None:
            if target.ndim == 1:
                weight = self.target_class_weights
            else:
                target = target * class_weights
        if not smoothing:
            return [(weight, target)]
        uniform_target = np.full((1, self.class_count), 1 / self.class_count)
        if class_weights is not None:
            uniform_target *= class_weights
        return [
            (multiply_weight(weight, 1 - smoothing), target),
            (multiply_weight(self.column_weights, smoothing), uniform_target),
        ]


def multiply_weight(weight: RowScale | None, factor: RowScale) -> RowScale:
    """Return weight·factor, where a `weight` of None stands for 1."""
    return factor if weight is None else weight * factor


class LossTerm(NamedTuple):
    """One summand of each prediction's loss: weight·loss(distribution, target)."""

    weight: RowScale | None  # None stands for 1
    loss: ClassLoss
    distribution: Distribution
    target: Array  # (predictions,) class indices, or rows of weights
    temperature: float  # that of `distribution`

    def build_dense_target(self, scale: RowScale = 1.0) -> FloatArray:
        """Return (predictions, classes) scale·target, without `weight`."""
        dense_target: FloatArray = np.zeros_like(self.distribution.shifted_logits, np.float64)
        if self.target.ndim == 1:
            scatter_columns(dense_target, self.target, scale)
        else:
            np.multiply(self.target, np.reshape(scale, (-1, 1)), out=dense_target)
        return dense_target


class Loss(ABC):
    """A loss function: it turns a batch into predictions, and the predictions into terms.

    `Link` interprets the scores before it. `BatchLoss` applies masks and row weights around it.
    """

    incompatible_options: ClassVar[tuple[str, ...]] = ()  # fields of `LossConfig`

    def build_predictions(self, batch: Batch, config: PredictionConfig) -> Predictions:
        """Validate the labels of `batch`, and return its predictions under `config`."""
        class_count = config.link.get_class_count(batch.scores.shape[1])
        labels = validate_target(batch.labels, class_count, config.one_based)
        return Predictions(batch.scores, labels, config, batch.teacher_logits)

    @abstractmethod
    def build_terms(self, predictions: Predictions) -> list[LossTerm]:
        """Return the terms whose sum is the loss of each of `predictions`."""

    @abstractmethod
    def format_formula(self, label: str | None, log_symbol: str) -> str:
        """Format the loss of one row, for the class `label` or, if that is None, any target y."""


class ClassLoss(Loss):
    """A loss of the form Σ y·f(p). A subclass implements the three abstract methods."""

    @abstractmethod
    def compute_class_loss(self, log_probabilities: FloatArray) -> FloatArray:
        """Return f elementwise: the loss if each class of `log_probabilities` were the label."""

    @abstractmethod
    def compute_gradient_factor(self, log_probabilities: FloatArray) -> FloatArray:
        """Return -df/d(log p) elementwise at `log_probabilities`. It is 1 for cross-entropy."""

    @abstractmethod
    def format_class_formula(self, probability_symbol: str, log_symbol: str) -> str:
        """Format -f, with `probability_symbol` for p and `log_symbol` for the logarithm."""

    def compute_losses(self, distribution: Distribution, target: Array) -> FloatArray:
        """Return (predictions,) Σ y·f(p), for `target` y as class indices or rows of weights."""
        if target.ndim == 1:
            return self.compute_class_loss(-distribution.compute_nll(target))
        class_losses = self.compute_class_loss(distribution.compute_log_probabilities())
        return np.asarray(apply_weights(target, class_losses).sum(axis=1))

    def compute_gradient(
        self, distribution: Distribution, target: Array, scale: RowScale
    ) -> FloatArray:
        """Return (predictions, classes) `scale` times the gradient of `compute_losses` by z / T.

        By the chain rule it is that of cross-entropy, for `target` times the gradient factor.
        """
        if target.ndim == 1:
            factors = self.compute_gradient_factor(-distribution.compute_nll(target))
            return distribution.subtract_target(target, scale * factors)
        factors = self.compute_gradient_factor(distribution.compute_log_probabilities())
        return distribution.subtract_target(target * factors, scale)

    @override
    def build_terms(self, predictions: Predictions) -> list[LossTerm]:
        temperature = predictions.config.link.temperature
        return [
            LossTerm(weight, self, predictions.distribution, target, temperature)
            for weight, target in predictions.build_weighted_targets()
        ]

    @override
    def format_formula(self, label: str | None, log_symbol: str) -> str:
        if label is None:
            return f"-Σ y·{self.format_class_formula('p', log_symbol)}"
        return f"-{self.format_class_formula(f'p[{label}]', log_symbol)}"
