"""Critical values of Student's t distribution."""

import math

import numpy as np

from ce_core.arrays import FloatArray

# These suffice for 12 digits at any number of degrees of freedom.
_QUADRATURE_NODE_COUNT = 48
_NEWTON_STEP_COUNT = 20
# The density of θ has a standard deviation near 1/√ν, and is negligible beyond this many of them.
_TAIL_DEVIATIONS = 10


def compute_critical_value(degrees_of_freedom: int, confidence: float = 0.95) -> float:
    """Return the t for which [-t, t] has probability `confidence`, at ν = `degrees_of_freedom`.

    With t = √ν·tan θ, the density of θ is proportional to cos(θ)^(ν-1). It is smooth, which suits
    Gauss-Legendre quadrature, and decreasing, so Newton's method from 0 never overshoots the root.
    """
    nodes, weights = np.polynomial.legendre.leggauss(_QUADRATURE_NODE_COUNT)

    def compute_density(angles: FloatArray) -> FloatArray:
        log_squared_secants = np.log1p(np.tan(angles) ** 2)
        return np.asarray(np.exp((1 - degrees_of_freedom) / 2 * log_squared_secants))

    def integrate_density(upper_angle: float) -> float:
        return float(weights @ compute_density((nodes + 1) / 2 * upper_angle)) * upper_angle / 2

    max_angle = min(math.pi / 2, _TAIL_DEVIATIONS / math.sqrt(degrees_of_freedom))
    target_integral = confidence * integrate_density(max_angle)
    angle = 0.0
    for _ in range(_NEWTON_STEP_COUNT):
        density = float(compute_density(np.array(angle)))
        angle += (target_integral - integrate_density(angle)) / density
    return math.sqrt(degrees_of_freedom) * math.tan(angle)
