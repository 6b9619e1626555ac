"""Critical values of Student's t, against mpmath."""

import mpmath
import pytest

from ce_core.metrics.student_t import compute_critical_value


@pytest.mark.parametrize("degrees_of_freedom", [1, 2, 5, 29, 41, 1000, 10**6])
def test_critical_value_encloses_95_percent(degrees_of_freedom):
    squared_value = mpmath.mpf(compute_critical_value(degrees_of_freedom)) ** 2
    upper_limit = squared_value / (degrees_of_freedom + squared_value)
    probability = mpmath.betainc(0.5, degrees_of_freedom / 2, 0, upper_limit, regularized=True)
    assert float(probability) == pytest.approx(0.95, 1e-12)
