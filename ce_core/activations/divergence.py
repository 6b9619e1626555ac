"""The Kullback-Leibler divergence, with a small relative error even where it is tiny."""

import numpy as np

from ce_core.activations.distribution import Distribution
from ce_core.activations.kernel import Softmax
from ce_core.arrays import (
    FloatArray,
    IndexArray,
    apply_weights,
    compute_dot_products,
    gather_columns,
)

# Beyond this difference u of the logits, p may have underflowed although p·exp(u) is significant.
MAX_LOGIT_DIFFERENCE = 300.0
# Below this |u|, expm1(u) - u cancels, and its Taylor series to u⁶ is accurate to rounding.
MAX_SERIES_ARGUMENT = 2e-3

# The error bound of the direct formula counts roundings of this relative size: a fixed number in
# the two sums of terms, and a number in the expectation that scales with its magnitude.
_ROUNDING_ERROR = 2e-16
_SUM_ROUNDING_COUNT = 8
_EXPECTATION_ROUNDING_COUNT = 32


def compute_kl_divergence(
    first: Distribution, second: Distribution, tolerance: float = 1e-12
) -> FloatArray:
    """Return (rows,) KL(first ‖ second) in nats, within the relative error `tolerance`.

    With u the logits of `second` minus those of `first`, the direct formula is
    logsumexp(second) - logsumexp(first) - E_first[u] / T. The rows in which it cancels too many
    digits are recomputed by a slower one.

    Both distributions must have the same temperature T. Given probabilities are renormalized, so
    the result is never negative.
    """
    p, q = first.to_softmax(), second.to_softmax()
    temperature = p.temperature
    differences = np.subtract(q.contiguous_logits, p.contiguous_logits, dtype=np.float64)
    mean_difference = p.compute_expectation(differences) / temperature
    offset_difference = (q.term_offset - p.term_offset) / temperature
    log_sum_ratio = np.log(q.term_sum / p.term_sum)
    divergences: FloatArray = (offset_difference - mean_difference) + log_sum_ratio

    # A shift or a temperature rounds each argument of exp, in proportion to its magnitude.
    has_exact_exponents = temperature == 1 and not np.any(p.term_offset)
    exponent_roundings = 0 if has_exact_exponents else 2 * np.abs(np.log(p.term_sum))
    roundings = _SUM_ROUNDING_COUNT + _EXPECTATION_ROUNDING_COUNT * np.abs(mean_difference)
    error_bound = _ROUNDING_ERROR * (roundings + np.abs(log_sum_ratio) + exponent_roundings)
    is_accurate = np.isfinite(divergences) & (divergences * tolerance > error_bound)
    inaccurate_rows = np.flatnonzero(~is_accurate)
    if len(inaccurate_rows):
        divergences[inaccurate_rows] = _compute_centered_kl(p, q, differences, inaccurate_rows)
    return divergences


def _compute_centered_kl(
    p: Softmax, q: Softmax, differences: FloatArray, rows: IndexArray
) -> FloatArray:
    """Return the divergence of `rows` as log1p(Σ p·(expm1(u) - u)), in which no term is negative.

    u is `differences`, which may be overwritten, centered under p and divided by the temperature.
    """
    selection = slice(None) if len(rows) == len(differences) else rows  # a slice does not copy
    probabilities = p.compute_probabilities()[selection]
    centered = differences[selection]
    if np.isnan(centered.sum()):
        centered[np.isnan(centered)] = 0  # a class that both distributions mask
    # Remove any common offset first, so that it costs the mean no digits.
    centered -= gather_columns(centered, p.top_class[selection])[:, None]
    centered -= compute_dot_products(probabilities, centered)[:, None]
    if p.temperature != 1:
        centered /= p.temperature
    mean_remainder = compute_dot_products(probabilities, _compute_exp_remainder(centered))
    divergences: FloatArray = np.log1p(mean_remainder)

    is_extreme = ~(centered.max(axis=1) < MAX_LOGIT_DIFFERENCE) | ~np.isfinite(divergences)
    if is_extreme.any():
        extreme_rows = rows[is_extreme]
        divergences[is_extreme] = _compute_termwise_kl(
            p.compute_log_probabilities()[extreme_rows], q.compute_log_probabilities()[extreme_rows]
        )
    return divergences


def _compute_termwise_kl(log_p: FloatArray, log_q: FloatArray) -> FloatArray:
    """Return (rows,) Σ q - p - p·log(q/p), which handles masks and large logit differences."""
    p, q = np.exp(log_p), np.exp(log_q)
    log_ratio = np.where(log_p == -np.inf, np.inf, log_q - log_p)
    direct_terms = q - p - apply_weights(p, log_ratio)
    terms = np.where(log_ratio > 1, direct_terms, p * _compute_exp_remainder(log_ratio))
    terms[log_ratio == -np.inf] = np.inf
    return np.asarray(terms.sum(axis=1))


def _compute_exp_remainder(values: FloatArray) -> FloatArray:
    """Return exp(u) - 1 - u for each u in `values`, by its series where that would cancel."""
    is_small = np.abs(values) < MAX_SERIES_ARGUMENT
    if is_small.all():
        return _sum_remainder_series(values)
    remainders: FloatArray = np.expm1(values) - values
    remainders[is_small] = _sum_remainder_series(values[is_small])
    return remainders


def _sum_remainder_series(values: FloatArray) -> FloatArray:
    """Return u²/2! + … + u⁶/6! for each u in `values`, by Horner's rule."""
    total = values / 720
    for factorial in (120, 24, 6, 2):
        total += 1 / factorial
        total *= values
    total *= values
    return total
