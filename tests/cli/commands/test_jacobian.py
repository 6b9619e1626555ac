"""ce jacobian."""

import numpy as np
from numpy.testing import assert_allclose

import oracle
from samples import SAMPLE_CSV


def test_log_softmax_jacobian_matches_oracle(ce):
    expected = np.array(oracle.compute_jacobian([1, -2, 3], log=True), float)
    assert_allclose(ce.get_values("jacobian 1 -2 3 --log"), expected)


def test_several_rows_are_rejected(ce):
    assert "one row" in ce.get_error("jacobian", SAMPLE_CSV)


def test_class_count_above_the_limit_is_rejected(ce):
    np.save("logits.npy", np.zeros(10_001))
    assert "at most 10,000 classes" in ce.get_error("jacobian logits.npy")
