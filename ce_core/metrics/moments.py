"""Second moments about a weighted mean, which merge without cancellation."""

from typing import Any, NamedTuple, Self, override

import numpy as np

from ce_core.arrays import FloatArray, ignore_float_errors
from ce_core.metrics.grouping import GroupField, GroupIndex

_MOMENT_KEYS = ("mean", "w", "rr", "rw", "ww")  # the JSON keys of the `ResidualMoments` fields


class ResidualMoments(NamedTuple):
    """Sums of the residuals r = value - mean·w, where each value already includes its weight w.

    Each field has shape (groups,).
    """

    mean: FloatArray
    weight_sum: FloatArray  # Σ w
    squared_residual_sum: FloatArray  # Σ r²
    weighted_residual_sum: FloatArray  # Σ r·w
    squared_weight_sum: FloatArray  # Σ w²

    @classmethod
    def from_array(cls, array: FloatArray) -> Self:
        """Return the columns of the (groups, 5) `array` of a `GroupMoments` field."""
        return cls._make(array.T)

    def shift_mean(self, mean: FloatArray) -> Self:
        """Return the moments of the residuals about `mean`, which are r + (self.mean - mean)·w."""
        shift = self.mean - mean
        return self._replace(
            mean=mean,
            squared_residual_sum=(
                self.squared_residual_sum
                + 2 * shift * self.weighted_residual_sum
                + shift * shift * self.squared_weight_sum
            ),
            weighted_residual_sum=self.weighted_residual_sum + shift * self.squared_weight_sum,
        )

    @ignore_float_errors
    def compute_sum_error(self, sample_count: FloatArray) -> FloatArray:
        """Return the standard error of the sum of `sample_count` values, or NaN for fewer than 2.

        It is √(Σr²·n / (n - 1)). Divided by Σw it is the standard error of the mean, which for
        equal weights is s / √n.
        """
        squared_residual_sum = np.maximum(self.squared_residual_sum, 0)
        variance = squared_residual_sum * sample_count / (sample_count - 1)
        return np.where(sample_count > 1, np.sqrt(variance), np.nan)


class GroupMoments(GroupField):
    """The `ResidualMoments` of each group, as the rows of a (groups, 5) array."""

    section = "spreads"
    entry_shape = (len(_MOMENT_KEYS),)

    @override
    def aggregate_rows(
        self, index: GroupIndex, row_values: tuple[FloatArray, FloatArray]
    ) -> FloatArray:
        """Return the moments of `row_values`: (weighted values, weights). Infinities count as 0."""
        values, weights = row_values
        if not np.isfinite(values.sum()):
            values = np.where(np.isfinite(values), values, 0)
        weight_sum = index.sum_values(weights)
        mean = index.sum_values(values) / _replace_zeros(weight_sum)
        row_means = mean if index.group_count == 1 else mean[index.indices]
        residuals = values - row_means * weights
        moments = ResidualMoments(
            mean,
            weight_sum,
            index.sum_values(residuals * residuals),
            index.sum_values(residuals * weights),
            index.sum_values(weights * weights),
        )
        return np.column_stack(moments)

    @override
    def update_total(self, total: FloatArray, value: FloatArray) -> FloatArray:
        earlier, later = ResidualMoments.from_array(total), ResidualMoments.from_array(value)
        weight_sum = earlier.weight_sum + later.weight_sum
        mean_shift = (later.mean - earlier.mean) * later.weight_sum / _replace_zeros(weight_sum)
        mean = earlier.mean + mean_shift
        earlier, later = earlier.shift_mean(mean), later.shift_mean(mean)
        moments = ResidualMoments(
            mean,
            weight_sum,
            earlier.squared_residual_sum + later.squared_residual_sum,
            earlier.weighted_residual_sum + later.weighted_residual_sum,
            earlier.squared_weight_sum + later.squared_weight_sum,
        )
        return np.column_stack(moments)

    @override
    def serialize_value(self, value: FloatArray) -> dict[str, FloatArray]:
        return dict(zip(_MOMENT_KEYS, value.T))

    @override
    def deserialize_value(self, stored: Any) -> FloatArray:
        return np.column_stack([np.array(stored[key], np.float64) for key in _MOMENT_KEYS])


def _replace_zeros(divisors: FloatArray) -> FloatArray:
    """Return `divisors` with 1 in place of 0, so that a group of weight 0 has a finite mean."""
    return np.where(divisors == 0, 1.0, divisors)
