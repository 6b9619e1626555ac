"""Quantiles of non-negative values, estimated from a mergeable logarithmic histogram."""

import math

import numpy as np

from ce_core.arrays import FloatArray, IndexArray, ignore_float_errors
from ce_core.metrics.counting import SparseCounter

# A bin is 1% wide, so its center is within 0.5% of every value in it.
_LOG_BIN_WIDTH = math.log(1.01)
# Infinity has this bin and 0 has its negation. Every other float has a bin between them.
EXTREME_BIN = 80_000


@ignore_float_errors
def build_log_histogram(values: FloatArray) -> SparseCounter:
    """Count the `values` in each logarithmic bin."""
    bins: FloatArray = np.rint(np.log(values) / _LOG_BIN_WIDTH)
    return SparseCounter.from_keys(bins.clip(-EXTREME_BIN, EXTREME_BIN).astype(np.intp))


@ignore_float_errors
def compute_bin_centers(bins: IndexArray) -> FloatArray:
    """Return the geometric center of each of `bins`."""
    return np.asarray(np.exp(bins * _LOG_BIN_WIDTH))


def estimate_quantile(histogram: SparseCounter, fraction: float) -> float:
    """Return the `fraction` quantile of `histogram`, interpolated linearly as in `np.quantile`."""
    cumulative_counts = histogram.counts.cumsum()
    rank = fraction * (cumulative_counts[-1] - 1)
    indices = cumulative_counts.searchsorted([math.floor(rank), math.ceil(rank)], side="right")
    lower, upper = map(float, compute_bin_centers(histogram.keys[indices]))
    if lower == upper:  # both may be infinite
        return lower
    return lower + (upper - lower) * float(rank % 1)
