"""Entrywise comparison of a result with its reference values."""

from collections.abc import Callable
from typing import Annotated, NamedTuple

import numpy as np

from ce_core.arrays import Array, FloatArray, ignore_float_errors
from ce_core.state import Combine, Count, Sum

MAX_RELATIVE_BIAS = 0.015  # a result whose total magnitude differs by more never passes
# An entry whose unavoidable error is below this fraction of its value cannot fake such a bias.
NEGLIGIBLE_RELATIVE_ERROR = MAX_RELATIVE_BIAS / 4

type EntryLocator = Callable[[int, int], str]  # (row, column) to a location for messages


class Reference(NamedTuple):
    """Expected values and their absolute tolerances, all of shape (rows, columns).

    Attributes:
        values: The float64 results.
        tolerance: An entry with a larger error is a mismatch.
        strict_tolerance: An entry with an error up to this is correct. Between the two tolerances,
            the comparison is inconclusive. None means that it equals `tolerance`.
        unavoidable_error: The error that cancellation and underflow cause in any kernel, or None
            if the bias is not to be tested.
    """

    values: FloatArray
    tolerance: FloatArray
    strict_tolerance: FloatArray | None = None
    unavoidable_error: FloatArray | None = None

    def scale_values(self, factor: float) -> Reference:
        """Return the reference of a result that was multiplied by `factor`."""
        return Reference(self.values * factor, self.tolerance * max(abs(factor), 1))


class ComparedEntry(NamedTuple):
    """One entry of a result, with its reference."""

    error_ratio: float  # |actual - expected| / tolerance
    location: str
    actual: float
    expected: float
    tolerance: float


def _select_worse_entry(earlier: ComparedEntry, later: ComparedEntry) -> ComparedEntry:
    """Return the entry with the higher error ratio, or `earlier` on a tie."""
    return later if later.error_ratio > earlier.error_ratio else earlier


class ErrorStats(NamedTuple):
    """The outcome of comparing a result with its reference."""

    entry_count: Annotated[int, Count()]
    mismatch_count: Annotated[int, Count()]
    inconclusive_count: Annotated[int, Count()]  # entries between the two tolerances
    # Over the entries that can reveal a bias: Σ |expected|, and Σ (|actual| - |expected|).
    magnitude_sum: Annotated[float, Sum()]
    magnitude_error_sum: Annotated[float, Sum()]
    worst_entry: Annotated[ComparedEntry, Combine(_select_worse_entry)]

    @property
    def relative_bias(self) -> float:
        """The fraction by which the total magnitude of the result exceeds that of the reference."""
        return self.magnitude_error_sum / self.magnitude_sum if self.magnitude_sum else 0.0

    @property
    def is_passing(self) -> bool:
        """Whether every entry is conclusively correct, and the result is unbiased."""
        is_unbiased = abs(self.relative_bias) <= MAX_RELATIVE_BIAS
        return is_unbiased and not (self.mismatch_count or self.inconclusive_count)


@ignore_float_errors
def compare_entries(
    actual: Array, reference: Reference, locate_entry: EntryLocator | None = None
) -> ErrorStats:
    """Compare the (rows, columns) `actual` with `reference`, and locate the worst entry."""
    expected, tolerance, strict_tolerance, unavoidable_error = reference
    errors = compute_errors(actual, expected)
    absolute_errors = np.abs(errors)
    error_ratios = compute_error_ratios(absolute_errors, tolerance)

    inconclusive_count = 0
    if strict_tolerance is not None and strict_tolerance is not tolerance:
        is_inconclusive = (absolute_errors > strict_tolerance) & (error_ratios <= 1)
        inconclusive_count = int(np.count_nonzero(is_inconclusive))
    magnitude_sum = magnitude_error_sum = 0.0
    if unavoidable_error is not None:
        magnitude_sum, magnitude_error_sum = _sum_magnitudes(
            expected, errors, absolute_errors, unavoidable_error
        )

    row, column = map(int, np.unravel_index(error_ratios.argmax(), error_ratios.shape))
    worst_entry = ComparedEntry(
        error_ratio=float(error_ratios[row, column]),
        location=locate_entry(row, column) if locate_entry else "",
        actual=float(actual[row, column]),
        expected=float(expected[row, column]),
        tolerance=float(tolerance[row, column]),
    )
    return ErrorStats(
        entry_count=actual.size,
        mismatch_count=int(np.count_nonzero(error_ratios > 1)),
        inconclusive_count=inconclusive_count,
        magnitude_sum=magnitude_sum,
        magnitude_error_sum=magnitude_error_sum,
        worst_entry=worst_entry,
    )


def compute_errors(actual: Array, expected: FloatArray) -> FloatArray:
    """Return `actual` - `expected` in float64, with 0 where both are the same infinity."""
    errors: FloatArray = actual.astype(np.float64)
    errors -= expected
    if np.isnan(errors.max()):
        errors[actual == expected] = 0
    return errors


def compute_error_ratios(absolute_errors: FloatArray, tolerance: FloatArray) -> FloatArray:
    """Return `absolute_errors` / `tolerance`, with 0 for no error and infinity for a NaN error."""
    error_ratios: FloatArray = absolute_errors / tolerance
    if np.isnan(error_ratios.max()):
        error_ratios[np.isnan(error_ratios)] = np.inf
        error_ratios[absolute_errors == 0] = 0
    return error_ratios


def _sum_magnitudes(
    expected: FloatArray,
    errors: FloatArray,
    absolute_errors: FloatArray,
    unavoidable_error: FloatArray,
) -> tuple[float, float]:
    """Return Σ |expected| and Σ sign(expected)·error, in which unbiased errors cancel.

    An entry such as p - 1 near 0 may consist entirely of rounding error. It is excluded unless its
    error exceeds `unavoidable_error`.
    """
    magnitudes = np.abs(expected)
    magnitude_errors = np.sign(expected)
    magnitude_errors *= errors
    is_included = unavoidable_error < magnitudes * NEGLIGIBLE_RELATIVE_ERROR
    is_included |= absolute_errors > unavoidable_error
    is_included &= magnitudes < np.inf
    if not is_included.all():
        magnitudes[~is_included] = magnitude_errors[~is_included] = 0
    return float(magnitudes.sum()), float(magnitude_errors.sum())
