"""The float64 reference for a kernel's results, and the error that a correct kernel may have.

The reference is computed from the logits as given, so the tolerances exclude their rounding.
"""

from collections.abc import Iterator
from functools import reduce
from typing import NamedTuple

import numpy as np

from ce_core.activations.distribution import Distribution, RowScale
from ce_core.arrays import Array, FloatArray, apply_weights
from ce_core.explanation.float_formats import FLOAT32, FloatFormat, compute_summation_error
from ce_core.losses.base import multiply_weight
from ce_core.losses.batch_loss import BatchLoss
from ce_core.verification.error_stats import Reference

# Of the error in log p that large logits can cause, at most this much counts toward the strict
# tolerance. A kernel that needs more is inconclusive.
MAX_STRICT_OFFSET_ERROR = 0.05
# Below this error in log p, expm1(error) ≈ error, so the pass that applies expm1 is skipped.
LINEAR_LOG_ERROR_LIMIT = 1e-3
MAX_LOG_ERROR = 10  # keeps expm1(error) finite
OFFSET_ROUNDING_COUNT = 4  # a bound on the roundings at the magnitude of the logits


class Tolerance(NamedTuple):
    """The rule for the error that a correct kernel may have."""

    float_format: FloatFormat
    rtol: float | None = None  # replaces every term that the format implies, except underflow
    atol: float | None = None  # replaces the term for underflow

    def compute_floor(self, scale: RowScale = 1.0) -> RowScale:
        """Return the minimum tolerance of the entries of a row that was multiplied by `scale`."""
        if self.atol is not None:
            return self.atol
        return self.float_format.underflow_error * np.maximum(scale, 1)

    def compute_bounds(
        self, magnitudes: Array, log_rounding_errors: Array, scale: RowScale = 1.0
    ) -> FloatArray:
        """Return rtol·`magnitudes` + the floor at `scale` + `log_rounding_errors`.

        The last term is the effect of rounding log p. It is omitted if `rtol` is set.
        """
        if self.rtol is not None:
            return np.asarray(self.rtol * magnitudes + self.compute_floor(scale))
        bounds: FloatArray = self.float_format.rtol * magnitudes
        bounds += self.compute_floor(scale)
        bounds += log_rounding_errors
        return bounds


class GradientOperands(NamedTuple):
    """The operands of p - y in one term of a gradient, to which its rounding error is relative."""

    distribution: Distribution
    probabilities: FloatArray  # (predictions, classes) p, scaled as in the gradient
    targets: FloatArray  # (predictions, classes) y, scaled likewise, or (predictions, 1) zeros


class _GradientErrorTerms(NamedTuple):
    """The components of a gradient's tolerance, of shape (predictions, classes) unless noted."""

    magnitude: FloatArray  # p + y
    row_scale: FloatArray  # (predictions, 1) Σ y
    probability_error: FloatArray  # of p, caused by rounding log p
    excess_offset_error: FloatArray | float  # of p, beyond MAX_STRICT_OFFSET_ERROR
    cancellation: FloatArray  # min(p, y), which cancels in p - y


def iter_gradient_operands(
    batch_loss: BatchLoss, upstream: RowScale = 1.0
) -> Iterator[GradientOperands]:
    """Yield the operands of each term of `batch_loss.compute_gradient(upstream)`."""
    scale = np.abs(batch_loss.compute_prediction_scale(upstream))
    for term in batch_loss.terms:
        targets = term.build_dense_target(multiply_weight(term.weight, scale / term.temperature))
        probabilities = term.distribution.compute_probabilities(targets.sum(axis=1))
        yield GradientOperands(term.distribution, probabilities, targets)
    if batch_loss.config.z_loss:
        # The gradient is 2·logsumexp·p / T. Adding 1 covers the error of a logsumexp near 0.
        distribution = batch_loss.predictions.distribution
        logsumexp_bound = np.abs(distribution.compute_logsumexp()) + 1
        factor = (
            2 * logsumexp_bound * batch_loss.get_z_loss_weight() / batch_loss.config.temperature
        )
        probabilities = distribution.compute_probabilities(factor * scale)
        yield GradientOperands(distribution, probabilities, np.zeros((len(factor), 1)))


def compute_gradient_reference(
    batch_loss: BatchLoss, upstream: RowScale, tolerance: Tolerance
) -> Reference:
    """Compute the gradient of Σ `upstream`·loss, and the tolerances of its entries.

    A correct kernel rounds p - 1 to 0 in a confident row, so errors are measured relative to p + y.
    It also rounds log p, and exp turns that absolute error into a relative error in p.

    Args:
        batch_loss: The batch.
        upstream: A scalar, or one factor for each row, including the ignored rows.
        tolerance: The rule for the tolerances.

    Returns:
        A reference of shape (rows, columns).
    """
    unmasked_indices = batch_loss.unmasked_indices
    if isinstance(upstream, np.ndarray) and upstream.ndim and unmasked_indices is not None:
        upstream = upstream[unmasked_indices]
    errors_by_term = [
        _compute_gradient_error_terms(batch_loss, operands, tolerance.float_format)
        for operands in iter_gradient_operands(batch_loss, upstream)
    ]
    errors = _GradientErrorTerms._make(reduce(np.add, addends) for addends in zip(*errors_by_term))

    def to_score_layout(class_bounds: Array) -> FloatArray:
        """Convert (predictions, classes) `class_bounds` to shape (rows, columns).

        They are not multiplied by a softcap's derivative, because a kernel's 1 - tanh² cancels.
        """
        bounds = batch_loss.predictions.config.link.select_score_columns(class_bounds)
        bounds = bounds.reshape(batch_loss.unmasked.scores.shape)
        if not tolerance.atol:
            return batch_loss.scatter_rows(bounds)
        # atol applies to the ignored rows too.
        return batch_loss.scatter_rows(bounds - tolerance.atol) + tolerance.atol

    gradient = batch_loss.scatter_rows(batch_loss.compute_gradient(upstream))
    strict_bounds = to_score_layout(
        tolerance.compute_bounds(errors.magnitude, errors.probability_error, errors.row_scale)
    )
    if tolerance.rtol is not None:
        return Reference(gradient, strict_bounds)

    unavoidable_error = errors.cancellation
    unavoidable_error *= 2 * tolerance.float_format.unit_roundoff  # one rounding for each operand
    unavoidable_error += tolerance.compute_floor(errors.row_scale)
    bounds = strict_bounds
    if np.any(errors.excess_offset_error):
        bounds = strict_bounds + to_score_layout(np.asarray(errors.excess_offset_error))
    return Reference(gradient, bounds, strict_bounds, to_score_layout(unavoidable_error))


def compute_loss_reference(batch_loss: BatchLoss, tolerance: Tolerance) -> Reference:
    """Compute the loss of each row of `batch_loss` and its tolerances, with shape (rows, 1).

    A correct kernel rounds 1 + s, so even a tiny loss may have an error of one unit roundoff times
    the weight of its row.
    """
    float_format = tolerance.float_format
    prediction_count = len(batch_loss.predictions.scores)
    rounding_error, excess_offset_error, unavoidable_error = np.zeros((3, prediction_count))
    for term in batch_loss.terms:
        targets = term.build_dense_target(multiply_weight(term.weight, 1.0))
        target_sums = targets.sum(axis=1)
        entry_errors, offset_errors = _compute_log_probability_errors(
            batch_loss, term.distribution, float_format
        )
        strict_offset_errors = offset_errors.clip(None, MAX_STRICT_OFFSET_ERROR)
        weighted_entry_errors = apply_weights(targets, entry_errors).sum(axis=1)
        rounding_error += weighted_entry_errors + target_sums * strict_offset_errors
        excess_offset_error += target_sums * (offset_errors - MAX_STRICT_OFFSET_ERROR).clip(0, None)
        summation_error = compute_summation_error(term.distribution, targets.shape[1], float_format)
        unavoidable_error += target_sums * (summation_error + 2 * float_format.accumulator_roundoff)

    def to_column(row_bounds: FloatArray) -> FloatArray:
        """Convert the bounds of the unmasked rows to shape (rows, 1), replacing infinity by 0."""
        return batch_loss.scatter_rows(np.nan_to_num(row_bounds, posinf=0))[:, None]

    losses = batch_loss.compute_losses()
    values = batch_loss.scatter_rows(losses)[:, None]
    row_rounding_error = batch_loss.reduce_to_rows(rounding_error)
    strict_bounds = to_column(tolerance.compute_bounds(losses, row_rounding_error))
    if tolerance.rtol is not None:
        return Reference(values, strict_bounds)
    bounds = strict_bounds + to_column(batch_loss.reduce_to_rows(excess_offset_error))
    row_unavoidable_error = batch_loss.reduce_to_rows(unavoidable_error) + tolerance.compute_floor()
    return Reference(values, bounds, strict_bounds, to_column(row_unavoidable_error))


def _compute_gradient_error_terms(
    batch_loss: BatchLoss, operands: GradientOperands, float_format: FloatFormat
) -> _GradientErrorTerms:
    """Return the components of the tolerance for the gradient term with these `operands`."""
    distribution, probabilities, targets = operands
    # An error e in log p is an error of p·expm1(e) in p. The array is converted in place.
    errors, row_offset_errors = _compute_log_probability_errors(
        batch_loss, distribution, float_format
    )
    offset_errors = row_offset_errors[:, None]
    errors += offset_errors.clip(None, MAX_STRICT_OFFSET_ERROR)
    if not errors.max(initial=0) < LINEAR_LOG_ERROR_LIMIT:
        np.expm1(errors.clip(None, MAX_LOG_ERROR), out=errors)
    errors *= probabilities

    excess_log_errors = (offset_errors - MAX_STRICT_OFFSET_ERROR).clip(0, MAX_LOG_ERROR)
    excess_relative_errors = np.expm1(excess_log_errors)
    has_excess = excess_relative_errors.any()
    return _GradientErrorTerms(
        magnitude=probabilities + targets,
        row_scale=targets.sum(axis=1, keepdims=True),
        probability_error=errors,
        excess_offset_error=probabilities * excess_relative_errors if has_excess else 0.0,
        cancellation=np.minimum(probabilities, targets),
    )


def _compute_log_probability_errors(
    batch_loss: BatchLoss, distribution: Distribution, float_format: FloatFormat
) -> tuple[FloatArray, FloatArray]:
    """Bound the rounding error of log p in a kernel that computes `distribution` in `float_format`.

    Returns:
        The (predictions, classes) error from rounding log p, the sum and its logarithm, and the
        (predictions,) offset error, which grows with the distance of the logits from 0.
    """
    config = batch_loss.config
    unit_roundoff = float_format.unit_roundoff
    is_scaled = config.temperature != 1 or config.softcap is not None
    # A wide kernel rounds z - max and log p. A 16-bit kernel subtracts in float32, so it rounds
    # only log p. Scaling or capping the logits adds two roundings.
    rounding_count = 2 if float_format.significand_bits >= FLOAT32.significand_bits else 1
    if is_scaled:
        rounding_count += 2

    normalizer_errors = unit_roundoff * (2 + np.abs(distribution.log_normalizer))
    class_count = batch_loss.predictions.class_count
    summation_errors = compute_summation_error(distribution, class_count, float_format)
    entry_errors = distribution.compute_log_probabilities()
    np.abs(entry_errors, out=entry_errors)
    entry_errors *= rounding_count * unit_roundoff
    entry_errors += (normalizer_errors + summation_errors)[:, None]

    # A 16-bit kernel rounds at the magnitude of the logits in its own type only if it scales or
    # caps them, or uses their logsumexp.
    uses_own_type = is_scaled or config.z_loss
    offset_roundoff = unit_roundoff if uses_own_type else float_format.accumulator_roundoff
    offsets: FloatArray = np.abs(distribution.compute_logsumexp())
    return entry_errors, OFFSET_ROUNDING_COUNT * offset_roundoff * offsets
