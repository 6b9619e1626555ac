"""The floating-point formats that kernels compute in, and bounds on their rounding errors."""

import math
from typing import NamedTuple

import numpy as np

from ce_core.activations.distribution import Distribution
from ce_core.arrays import Array, FloatArray, ignore_float_errors

FLOAT64_SIGNIFICAND_BITS = 53
# A vectorized sum that adds its terms in order in each lane loses up to one unit roundoff for
# this many classes.
CLASSES_PER_ROUNDOFF = 32


class FloatFormat(NamedTuple):
    """The range and precision of a floating-point type."""

    significand_bits: int
    smallest_subnormal: float
    max_value: float
    underflow_error: float  # the absolute error of a correct kernel at the bottom of the range
    rtol: float  # the relative error that a correct kernel's sums and exponentials may add
    numpy_dtype: str | None  # None if NumPy lacks the type

    @property
    def unit_roundoff(self) -> float:
        """The maximum relative error of one rounding."""
        return 2.0**-self.significand_bits

    @property
    def accumulator_roundoff(self) -> float:
        """The unit roundoff of a kernel's sums and differences: 16-bit kernels use float32."""
        return min(self.unit_roundoff, FLOAT32.unit_roundoff)

    @property
    def log_underflow_threshold(self) -> float:
        """The logarithm of the largest positive value that rounds to 0."""
        return math.log(self.smallest_subnormal) - math.log(2)

    @ignore_float_errors
    def round_values(self, values: Array) -> FloatArray:
        """Round `values` to this format, with ties to even, and return them as float64."""
        if self.numpy_dtype:
            return values.astype(self.numpy_dtype).astype(np.float64)
        # bfloat16 has the range of float32, so only the significand is rounded.
        dropped_bit_count = FLOAT64_SIGNIFICAND_BITS - self.significand_bits
        bits = np.array(values, np.float64).view(np.uint64)
        last_retained_bit = bits >> dropped_bit_count & 1
        bits += last_retained_bit + (2 ** (dropped_bit_count - 1) - 1)
        bits &= 2**64 - 2**dropped_bit_count
        return bits.view(np.float64)

    def list_neighbors(self, value: float, ulp_count: int) -> list[float]:
        """List the representable numbers within `ulp_count` ulps of `value`, ascending."""
        _, exponent = math.frexp(value)
        ulp = math.ldexp(1, exponent - self.significand_bits)
        # The spacing halves below a power of 2, so the offsets advance by half an ulp.
        offsets = np.arange(-2 * ulp_count, 2 * ulp_count + 1) / 2
        return sorted(set(self.round_values(value + ulp * offsets).tolist()))


# Widest first. Accelerators flush subnormals to zero, except those of float16.
FLOAT_FORMATS = frozendict(
    float64=FloatFormat(
        significand_bits=FLOAT64_SIGNIFICAND_BITS,
        smallest_subnormal=2.0**-1074,
        max_value=1.7976931348623157e308,
        underflow_error=2.0**-1022,
        rtol=1e-11,
        numpy_dtype="float64",
    ),
    float32=FloatFormat(
        significand_bits=24,
        smallest_subnormal=2.0**-149,
        max_value=3.4028234663852886e38,
        underflow_error=2.0**-126,
        rtol=1e-4,
        numpy_dtype="float32",
    ),
    float16=FloatFormat(
        significand_bits=11,
        smallest_subnormal=2.0**-24,
        max_value=65504.0,
        underflow_error=2.0**-23,
        rtol=2.0**-9,
        numpy_dtype="float16",
    ),
    bfloat16=FloatFormat(
        significand_bits=8,
        smallest_subnormal=2.0**-133,
        max_value=3.3895313892515355e38,
        underflow_error=2.0**-126,
        rtol=2.0**-6,
        numpy_dtype=None,
    ),
)
FLOAT32: FloatFormat = FLOAT_FORMATS["float32"]
HALF_DTYPES = ("bfloat16", "float16")


def compute_summation_error(
    distribution: Distribution, class_count: int, float_format: FloatFormat
) -> FloatArray:
    """Bound the amount by which a correct kernel underestimates log Σ exp, with shape (rows,).

    A term below the unit roundoff is absorbed when it is added to the top class's 1. A vectorized
    sum absorbs the terms of one lane, so the bound grows with `class_count`.
    """
    absorbed_sum = class_count / CLASSES_PER_ROUNDOFF * float_format.accumulator_roundoff
    return np.minimum(distribution.log_normalizer, absorbed_sum)
