"""The intermediate values of one row's softmax, loss and gradient, for step-by-step tables."""

from typing import NamedTuple

import numpy as np

from ce_core.activations.links import Link
from ce_core.arrays import Array, FloatArray, apply_weights, ignore_float_errors
from ce_core.errors import InputError
from ce_core.losses.batch_loss import BatchLoss
from ce_core.losses.reductions import LossState, Reduction

MAX_EXP_ARGUMENT = 690  # beyond this, exp or a sum of many such terms leaves the range of float64


class SoftmaxSteps(NamedTuple):
    """The steps from one row's scores to its probabilities. The arrays are (classes,)."""

    inputs: FloatArray  # the logits or probabilities
    scaled_logits: FloatArray  # after the softcap and the temperature
    max_logit: float  # the maximum of `scaled_logits`
    shifted_logits: FloatArray  # scaled_logits - max_logit
    shifted_exp: FloatArray  # exp(shifted_logits)
    log_normalizer: float  # log Σ shifted_exp
    logsumexp: float
    p: FloatArray
    log_p: FloatArray

    @property
    def is_exp_representable(self) -> bool:
        """Whether exp(scaled_logits) is in the range of float64."""
        return abs(self.max_logit) < MAX_EXP_ARGUMENT

    @property
    def exponents(self) -> FloatArray:
        """`scaled_logits` if their exponentials are representable, and else `shifted_logits`."""
        return self.scaled_logits if self.is_exp_representable else self.shifted_logits

    @property
    def exp(self) -> FloatArray:
        """The exponentials of `exponents`."""
        return np.exp(self.exponents)

    @property
    def non_top_sum(self) -> float:
        """The sum of `shifted_exp` without the top class, whose term is exactly 1."""
        return float(np.delete(self.shifted_exp, self.shifted_logits.argmax()).sum())


@ignore_float_errors
def compute_softmax_steps(scores: Array, link: Link) -> SoftmaxSteps:
    """Return the steps of one row of (columns,) `scores` under `link`."""
    distribution = link.build_distribution(scores[None])
    inputs = scores.astype(np.float64)
    if link.from_logprobs:
        inputs = link.compute_logits(scores[None])[0]
    elif link.binary:
        inputs = np.array([1 - inputs[0] if link.from_probs else 0, inputs[0]])
    scaled_logits = link.compute_logits(scores[None])[0].astype(np.float64) / link.temperature
    shifted_logits = distribution.shifted_logits[0] - distribution.shifted_logits.max()
    shifted_exp = np.exp(shifted_logits)
    # Probabilities are not renormalized, so their distribution has not computed this sum.
    log_normalizer = (
        np.log(shifted_exp.sum()) if link.is_explicit else distribution.log_normalizer[0]
    )
    return SoftmaxSteps(
        inputs=inputs,
        scaled_logits=scaled_logits,
        max_logit=float(scaled_logits.max()),
        shifted_logits=shifted_logits,
        shifted_exp=shifted_exp,
        log_normalizer=float(log_normalizer),
        logsumexp=float(distribution.compute_logsumexp()[0]),
        p=distribution.compute_probabilities()[0],
        log_p=distribution.compute_log_probabilities()[0],
    )


class NaiveSoftmax(NamedTuple):
    """The results of the textbook formulas, with no shift. The arrays are (classes,)."""

    exp: FloatArray
    total: float  # Σ exp
    logsumexp: float
    p: FloatArray
    log_p: FloatArray


@ignore_float_errors
def compute_naive_softmax(logits: FloatArray, dtype: str) -> NaiveSoftmax:
    """Compute exp(logits) / Σ exp(logits) in `dtype`, with any inf and NaN that results."""
    exp = np.exp(logits.astype(dtype))
    total = exp.sum()
    probabilities = exp / total
    return NaiveSoftmax(
        exp, float(total), float(np.log(total)), probabilities, np.log(probabilities)
    )


class LossPoint(NamedTuple):
    """One row under one loss: a step of gradient descent, or a temperature of a sweep."""

    scores: FloatArray  # (columns,)
    probabilities: FloatArray  # (classes,)
    label: int | None  # None unless the target is a single class
    loss: float

    @classmethod
    def from_batch_loss(cls, batch_loss: BatchLoss, reduction: Reduction) -> LossPoint:
        """Return the point of `batch_loss`, which has one row, under `reduction`."""
        if not len(batch_loss.unmasked.scores):
            raise InputError("the row is ignored: its loss and gradient are 0")
        config, predictions = batch_loss.config, batch_loss.predictions
        probabilities = predictions.distribution.compute_probabilities()
        uses_labels = not config.teacher or config.alpha < 1
        has_hard_label = uses_labels and not config.multi_label and predictions.target.ndim == 1
        state = LossState.from_losses(batch_loss, batch_loss.compute_losses())
        return cls(
            scores=batch_loss.unmasked.scores[0],
            probabilities=probabilities[:, 1] if config.multi_label else probabilities[0],
            label=int(predictions.target[0]) if has_hard_label else None,
            loss=state.compute_loss(reduction),
        )


def build_dense_target(batch_loss: BatchLoss) -> FloatArray:
    """Return the smoothed and weighted (predictions, classes) target of a one-row `batch_loss`."""
    predictions = batch_loss.predictions
    classes = np.arange(predictions.class_count)
    result = np.zeros((len(predictions.scores), predictions.class_count))
    for weight, target in predictions.build_weighted_targets():
        dense_target = classes == target[:, None] if target.ndim == 1 else target
        result += dense_target if weight is None else dense_target * np.reshape(weight, (-1, 1))
    return result if batch_loss.row_weights is None else result * batch_loss.row_weights[0]


class ChainRuleSteps(NamedTuple):
    """The gradient of one prediction as a product of derivatives. The arrays are (classes,)."""

    target: FloatArray  # y
    probability_gradient: FloatArray  # dL/dp = -y·(gradient factor) / p
    score_gradient: FloatArray  # dL/dp times the Jacobian of softmax


@ignore_float_errors
def compute_chain_rule(batch_loss: BatchLoss) -> ChainRuleSteps:
    """Apply the chain rule to a one-row `batch_loss`: to its teacher's term, if it has one."""
    term = batch_loss.terms[0]
    distribution = term.distribution
    has_teacher = batch_loss.config.teacher
    target = term.build_dense_target() if has_teacher else build_dense_target(batch_loss)
    factors = term.loss.compute_gradient_factor(distribution.compute_log_probabilities())
    scaled_target = target * factors
    probability_gradient = apply_weights(-scaled_target, 1 / distribution.compute_probabilities())
    score_gradient = distribution.subtract_target(scaled_target)
    return ChainRuleSteps(target[0], probability_gradient[0], score_gradient[0])
