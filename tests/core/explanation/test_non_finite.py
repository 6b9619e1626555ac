"""`ce_core.explain` locates the origin of NaN and infinity."""

import numpy as np
import pytest

import ce_core
from ce_core import parallel
from numpy_formulas import compute_nll


def compute_naive_losses(logits, labels, dtype, use_one_hot):
    """Compute each row's loss in `dtype` without subtracting the maximum logit."""
    with np.errstate(all="ignore"):
        terms = np.exp(logits.astype(dtype))
        log_probabilities = np.log(terms / terms.sum(axis=1, keepdims=True))
        if use_one_hot:
            return -(np.eye(3, dtype=dtype)[labels] * log_probabilities).sum(axis=1)
        return compute_nll(log_probabilities, labels)


@pytest.mark.parametrize(
    ("name", "row_logits", "dtype", "use_one_hot"),
    [
        ("exp overflows float16", [12, 9, 8], "float16", False),
        ("exp overflows float32", [89, 87, 86], "float32", False),
        ("every exp underflows float32", [-105, -106, -107], "float32", False),
        ("log of an underflowed 0 in float16", [-12, 8, 0], "float16", False),
        ("log of an underflowed 0 in float32", [-60, 50, 0], "float32", False),
        ("0·(-inf) in float16", [8, -12, 0], "float16", True),
        ("0·(-inf)", [1, -np.inf, 0], "float64", True),
        ("scores that are not finite", [1, np.nan, 0], "float64", False),
    ],
)
def test_cause_is_located_at_first_affected_row(monkeypatch, name, row_logits, dtype, use_one_hot):
    monkeypatch.setattr(parallel, "BATCH_ELEMENT_COUNT", 64)
    logits, labels = np.ones((20, 3)), np.zeros(20, int)
    logits[[13, 17]] = row_logits
    losses = compute_naive_losses(logits, labels, dtype, use_one_hot)
    assert np.flatnonzero(~np.isfinite(losses)).tolist() == [13, 17]
    answer = ce_core.explain(logits, labels, got=losses.mean())[0]
    assert answer.name == name
    assert answer.place.startswith("row 13")


def test_fully_ignored_minibatch_explains_nan(monkeypatch):
    monkeypatch.setattr(parallel, "BATCH_ELEMENT_COUNT", 24)
    logits, labels = np.ones((24, 3)), np.zeros(24, int)
    labels[6:17] = -100
    assert ce_core.explain(logits, labels, got=np.nan) == []
    assert ce_core.explain(logits, labels, got=np.nan, batch_size=12) == []
    assert ce_core.explain(logits, labels, got=np.nan, batch_size=8)[0].place == "row 8"
    assert ce_core.explain(logits, labels, got="inf", batch_size=8) == []
    sequence_answers = ce_core.explain(logits.reshape(4, 6, 3), labels.reshape(4, 6), got="nan")
    assert sequence_answers[0].place == "row 6"


def test_fully_ignored_input_explains_nan():
    assert ce_core.explain(np.ones((24, 3)), -100, got="nan")[0].name == "every row is ignored"
