"""The reductions of the multi-label loss and `pos_weight`, against BCEWithLogitsLoss's formula."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import ce_core

RNG = np.random.default_rng(0)
LOGITS, SOFT_LABELS = RNG.normal(size=(7, 3)) * 3, RNG.random((7, 3))
HARD_LABELS = SOFT_LABELS.round()


def compute_entries(logits, labels, pos_weight):
    """Return the loss and the gradient of each entry."""
    probabilities, positive_weights = 1 / (1 + np.exp(-logits)), labels * pos_weight
    losses = positive_weights * np.logaddexp(0, -logits) + (1 - labels) * np.logaddexp(0, logits)
    return losses, (1 - labels) * probabilities - positive_weights * (1 - probabilities)


@pytest.mark.parametrize("labels", [HARD_LABELS, SOFT_LABELS], ids=["hard", "soft"])
@pytest.mark.parametrize("pos_weight", [None, 2.5, [2, 0, 5]])
@pytest.mark.parametrize("smoothing", [0, 0.2])
@pytest.mark.parametrize(("reduction", "divisor"), [("sum", 1), ("mean", 21), ("row-mean", 21)])
def test_every_function_reduces_over_all_entries(labels, pos_weight, smoothing, reduction, divisor):
    smoothed_labels = (1 - smoothing) * labels + smoothing / 2
    losses, gradient = compute_entries(
        LOGITS, smoothed_labels, 1 if pos_weight is None else pos_weight
    )
    loss, gradient = losses.sum() / divisor, gradient / divisor
    options = {"multi_label": True, "pos_weight": pos_weight, "label_smoothing": smoothing}
    row_losses = ce_core.cross_entropy(LOGITS, labels, reduction="none", **options)
    assert_allclose(row_losses, losses.sum(axis=1), rtol=1e-12)

    options["reduction"] = reduction
    assert_allclose(ce_core.cross_entropy(LOGITS, labels, **options), loss, rtol=1e-12)
    assert_allclose(ce_core.cross_entropy_grad(LOGITS, labels, **options), gradient, atol=1e-14)
    assert_allclose(ce_core.evaluate(LOGITS, labels, **options).loss, loss, rtol=1e-12)
    assert_allclose(ce_core.compare(LOGITS, -LOGITS, labels, **options).loss_a, loss, rtol=1e-12)
    assert ce_core.check(LOGITS, labels, loss=loss, grad=gradient, **options)
    assert ce_core.explain(LOGITS, labels, got=loss, **options)[0].name == "the plain reading"


@pytest.mark.parametrize(("reduction", "divisor"), [("sum", 1), ("mean", 21), ("row-mean", 21)])
def test_divergence_reduces_over_all_entries(reduction, divisor):
    expected = (np.tanh(LOGITS / 2) * LOGITS).sum() / divisor  # KL(sigmoid(z) ‖ sigmoid(-z))
    options = {"multi_label": True, "reduction": reduction}
    assert ce_core.kl_divergence(LOGITS, -LOGITS, **options) == pytest.approx(expected)
    assert ce_core.compare(LOGITS, -LOGITS, **options).kl == pytest.approx(expected)


@pytest.mark.parametrize(("divisor", "name"), [(1, "sum"), (3, "row means summed")])
def test_explain_distinguishes_the_two_sums(divisor, name):
    got = compute_entries(LOGITS, HARD_LABELS, 1)[0].sum() / divisor
    assert ce_core.explain(LOGITS, HARD_LABELS, got=got, multi_label=True)[0].name == name


def test_pos_weight_applies_to_binary_scores():
    logits, labels = LOGITS[:, :1], HARD_LABELS[:, :1]
    loss = ce_core.cross_entropy(logits, labels.ravel(), binary=True, pos_weight=4)
    assert loss == pytest.approx(compute_entries(logits, labels, 4)[0].mean())


@pytest.mark.parametrize(
    "options",
    [
        {"pos_weight": 2},
        {"pos_weight": [1, 2], "multi_label": True},
        {"pos_weight": -1, "multi_label": True},
    ],
)
def test_invalid_pos_weight_is_rejected(options):
    with pytest.raises(ce_core.InputError, match="pos_weight"):
        ce_core.cross_entropy(LOGITS, 0, **options)
