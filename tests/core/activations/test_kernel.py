"""The boundary between the kernel's unshifted and shifted terms, and its narrow types."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ce_core
import oracle
from ce_core.activations.kernel import Softmax
from samples import make_predictions


def compute_references(logits, labels, **options):
    """Return the oracle's (rows,) losses and (rows, classes) gradients."""
    rows = [oracle.compute_row(row, label, **options) for row, label in zip(logits, labels)]
    losses, _, gradients = zip(*rows)
    return np.array(losses, float), np.array(gradients, float)


@pytest.mark.parametrize("magnitude", [69.9, 70.1, 299.9, 300.1, 340])
@pytest.mark.parametrize("temperature", [1, 0.37])
@pytest.mark.parametrize("class_count", [3, 70])
def test_both_sides_of_shift_threshold_are_accurate(magnitude, temperature, class_count):
    pattern = np.array([[1, -1, 0], [1, 1, 0.999], [-1, -1, -0.9], [-1, -1, 1]])
    logits = np.pad(pattern, ((0, 0), (0, class_count - 3)), "edge") * magnitude * temperature
    labels = [0, 2, 1, 0]
    expected_losses, expected_gradient = compute_references(logits, labels, temperature=temperature)
    losses = ce_core.cross_entropy(logits, labels, temperature=temperature, reduction="none")
    gradient = ce_core.cross_entropy_grad(logits, labels, temperature=temperature)
    assert_allclose(losses, expected_losses, rtol=1e-12)
    assert_allclose(gradient, expected_gradient, rtol=1e-12)


@pytest.mark.parametrize(
    "row", [[299, 299.5, 298], [-299, -299, -299], [1e9, 1e9 + 1, 1e9], [0, -1.7e308, -1.7e308]]
)
@pytest.mark.parametrize("smoothing", [0.1, 1])
def test_label_smoothing_is_accurate_for_large_logits(row, smoothing):
    expected = float(oracle.compute_row(row, 0, label_smoothing=smoothing).loss)
    loss = ce_core.cross_entropy(np.array([row], float), 0, label_smoothing=smoothing)
    assert loss == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize("class_count", [3, 70])
@pytest.mark.parametrize("outlier", [0, -np.inf, 400])
@pytest.mark.parametrize("temperature", [1, 0.7])
@pytest.mark.parametrize("storage", ["float16", "bfloat16", "bfloat16 in the first row only"])
def test_16_bit_logits_are_accurate_and_validated(class_count, outlier, temperature, storage):
    logits, labels = make_predictions(70_000 // class_count, class_count)
    logits = logits.astype(np.float16 if storage == "float16" else np.float32)
    if storage != "float16":
        truncated_rows = logits if storage == "bfloat16" else logits[:1]
        truncated_rows.view(np.uint32)[:] &= 0xFFFF0000
    logits[1, (labels[1] + 1) % class_count] = outlier
    expected, _ = compute_references(logits[:4], labels, temperature=temperature)
    losses = ce_core.cross_entropy(logits, labels, temperature=temperature, reduction="none")
    assert_allclose(losses[:4], expected, rtol=1e-12)

    logits[2, 0] = np.nan
    with pytest.raises(ce_core.InputError, match=r"\[2, 0\]"):
        ce_core.cross_entropy(logits, labels)


@pytest.mark.parametrize("temperature", [1, 0.37])
@pytest.mark.parametrize("label", [0, 1])
def test_binary_logit_of_any_magnitude_is_accurate(temperature, label):
    logits = np.array([[-1e300], [-250.0], [-40], [-1e-9], [0], [3], [40], [250], [1e300]])
    options = {"temperature": temperature, "binary": True, "reduction": "none"}
    two_class_logits = np.hstack([np.zeros_like(logits), logits])
    labels = [label] * len(logits)
    expected, _ = compute_references(two_class_logits, labels, temperature=temperature)
    assert_allclose(ce_core.cross_entropy(logits, label, **options), expected, rtol=1e-12)
    assert ce_core.cross_entropy([-np.inf], label, **options) == [0, np.inf][label]


@pytest.mark.parametrize("offset", [0, 50, -200])
@pytest.mark.parametrize(
    "options", [{}, {"temperature": 2}, {"label_smoothing": 0.1}, {"focal": 2}]
)
def test_float32_precision_has_about_six_digits(offset, options):
    logits, labels = make_predictions(8, 70)
    logits[0, labels[0]] += 30
    logits = (logits + offset).astype(np.float32)
    expected_losses, expected_gradient = compute_references(logits, labels, **options)
    losses = ce_core.cross_entropy(logits, labels, reduction="none", precision="float32", **options)
    gradient = ce_core.cross_entropy_grad(logits, labels, precision="float32", **options)
    assert losses.dtype == gradient.dtype == np.float32
    assert_allclose(losses, expected_losses, rtol=1e-5)
    assert_allclose(gradient, expected_gradient, rtol=1e-5, atol=1e-8 if options else 0)


@pytest.mark.parametrize("offset", [0, 1000], ids=["unshifted", "shifted"])
@pytest.mark.parametrize("has_labels", [False, True])
def test_probabilities_do_not_depend_on_earlier_calls(offset, has_labels):
    logits, labels = make_predictions(200, 70)
    unused, used = (Softmax(logits + offset, labels=labels if has_labels else None) for _ in "ab")
    used.compute_nll(labels)
    used.compute_nll((labels + 1) % 70)
    used.compute_logsumexp()
    assert_array_equal(used.compute_probabilities(), unused.compute_probabilities())
