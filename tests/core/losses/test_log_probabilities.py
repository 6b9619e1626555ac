"""Log-probabilities as scores: of classes, of class 1, and of observed tokens."""

import math

import mpmath
import numpy as np
import pytest

import ce_core


def test_class_log_probabilities_are_not_renormalized():
    scores = [[-1.0, -2.0], [-900.0, -800.0]]
    result = ce_core.evaluate(scores, [0, 1], from_logprobs=True)
    assert (result.loss, result.accuracy) == (400.5, 1)


@pytest.mark.parametrize("log_probability", [-1e-20, -0.5, -0.7, -50.0])
def test_binary_complement_does_not_cancel(log_probability):
    with mpmath.workdps(100):
        expected = float(-mpmath.log(1 - mpmath.exp(log_probability)))
    loss = ce_core.cross_entropy([log_probability], 0, from_logprobs=True, binary=True)
    assert loss == pytest.approx(expected, rel=1e-14, abs=0)


def test_tokens_may_be_ragged_and_null():
    result = ce_core.evaluate([[None, -1.0, -2.0], [-6.0]], from_logprobs=True)
    assert (result.loss, result.sequences, result.accuracy) == (3, 2, None)
    assert result.perplexity == pytest.approx(math.exp(3))
    assert result.worst[0].identifiers == {"sequence": 1, "position": 0}


def test_tokens_take_masks_weights_and_a_base():
    scores = np.log([0.5, 0.25, 0.1])
    loss = ce_core.cross_entropy(
        scores, from_logprobs=True, mask=[1, 1, 0], weights=[3, 1, 1], base=2
    )
    assert loss == pytest.approx(1.25)


def test_comparison_ignores_a_token_that_either_model_lacks():
    result = ce_core.compare([None, -1, -2, -3], [-5, None, -2.5, -4.5], from_logprobs=True)
    assert (result.difference, result.ignored, result.kl) == (1, 2, None)


@pytest.mark.parametrize(
    ("scores", "options", "reason"),
    [
        ([-1, 0.5], {}, "> 0"),
        ([-1, math.nan], {}, "NaN"),
        ([-1, -9999], {}, "sentinel"),
        ([-1, -2], {"temperature": 2}, "each class"),
        ([-1, -2], {"shift": True}, "each class"),
        (np.log([[0.5, 0.5], [0.1, 0.9]]), {}, "targets"),
    ],
)
def test_invalid_tokens_are_refused(scores, options, reason):
    with pytest.raises(ce_core.InputError, match=reason):
        ce_core.cross_entropy(scores, from_logprobs=True, **options)
