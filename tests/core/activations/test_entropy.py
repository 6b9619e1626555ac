"""The entropy of each row, against mpmath."""

import math

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose

import ce_core
import oracle
from samples import make_predictions


def compute_reference(logits, **options):
    log_probabilities = oracle.log_softmax(logits, **options)
    return float(-mpmath.fsum(mpmath.exp(x) * x for x in log_probabilities if mpmath.isfinite(x)))


@pytest.mark.parametrize(
    "row",
    [
        [2, 1, 0.1],
        [40, 0, 1],
        [299, -299, 0],
        [600, 0, -np.inf],
        [1, -np.inf, 2],
        [1e9, 1e9 + 1, 1e9],
        [1.7e308, -1.7e308, 1.7e308],
    ],
)
@pytest.mark.parametrize("options", [{}, {"temperature": 1.7}])
def test_entropy_has_a_small_relative_error(row, options):
    assert_allclose(ce_core.entropy(row, **options), compute_reference(row, **options), rtol=1e-12)


@pytest.mark.parametrize(("precision", "tolerance"), [("float64", 1e-12), ("float32", 1e-5)])
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_entropy_reduces_the_class_axis(dtype, precision, tolerance):
    logits = make_predictions(6, 70)[0].astype(dtype)
    expected = [compute_reference(row, softcap=3) / math.log(2) for row in logits]
    entropies = ce_core.entropy(logits.T, axis=0, softcap=3, base=2, precision=precision)
    assert_allclose(entropies, expected, rtol=tolerance)


@pytest.mark.parametrize("logit", [0, 50, -50, 700])
def test_binary_entropy_is_accurate(logit):
    entropy = ce_core.entropy([logit], binary=True)
    assert_allclose(entropy, compute_reference([0, logit]), rtol=1e-12)


def test_entropy_of_probabilities_treats_zero_log_zero_as_zero():
    entropies = ce_core.entropy([[0.5, 0.25, 0.25, 0], [0, 1, 0, 0]], from_probs=True, base=2)
    assert_allclose(entropies, [1.5, 0], rtol=1e-15)
    assert not np.signbit(entropies).any()
    entropy = ce_core.entropy([1e-20], from_probs=True, binary=True)
    assert_allclose(entropy, 1e-20 * (20 * math.log(10) + 1), rtol=1e-12)
