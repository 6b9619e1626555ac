"""Properties that every loss has."""

import os

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ce_core
import oracle
from ce_core import InputError, cross_entropy, cross_entropy_grad, parallel

RNG = np.random.default_rng(0)
LOGITS = RNG.normal(size=(30, 4)) * 2
LABELS = RNG.integers(4, size=30)
SOFT_LABELS = RNG.dirichlet(np.ones(4), 30)
LOSSES = {
    "default": {},
    "tempered": {"temperature": 0.3},
    "smoothed": {"label_smoothing": 0.2, "class_weights": [1, 2, 0, 4]},
    "weighted": {"weights": RNG.random(30), "class_weights": [1, 2, 3, 4], "base": 2},
    "ignoring": {"ignore_index": 2},
    "shifted": {"shift": True},
    "capped": {"softcap": 3.0},
    "z-loss": {"z_loss": 0.1, "class_weights": [1, 2, 3, 4], "temperature": 2},
    "masked": {"mask": RNG.random(30) < 0.7, "weights": RNG.random(30), "shift": True},
    "focal": {"focal": 1.5, "class_weights": [1, 2, 3, 4], "label_smoothing": 0.1},
    "clipped": {"clip": 0.05, "temperature": 0.7},
    "multi-label": {"multi_label": True, "weights": RNG.random(30), "shift": True},
    "multi-label focal": {"multi_label": True, "focal": 2, "class_weights": [1, 2, 3, 4]},
    "distilled": {"teacher": RNG.normal(size=(30, 4)), "temperature": 2, "shift": True},
    "distilled with labels": {"teacher": LOGITS[::-1], "alpha": 0.3, "temperature": 3, "base": 2},
}
for_every_loss = pytest.mark.parametrize("options", LOSSES.values(), ids=LOSSES)


@pytest.mark.parametrize(
    "name", [name for name in LOSSES if not name.startswith(("capped", "z-loss", "multi"))]
)
def test_loss_is_invariant_to_row_offsets(name):
    offsets = np.random.default_rng(1).normal(size=(30, 1)) * 100
    expected = cross_entropy(LOGITS, LABELS, **LOSSES[name])
    loss = cross_entropy(LOGITS + offsets, LABELS, **LOSSES[name])
    assert loss == pytest.approx(expected, rel=1e-12)


@for_every_loss
@pytest.mark.parametrize("targets", [LABELS, SOFT_LABELS], ids=["hard", "soft"])
@pytest.mark.parametrize("reduction", ["mean", "row-mean", "sum"])
def test_gradient_matches_central_differences(options, targets, reduction):
    options = options | {"reduction": reduction}
    step_size = 1e-6
    direction = np.random.default_rng(1).normal(size=LOGITS.shape)
    forward_loss = cross_entropy(LOGITS + step_size * direction, targets, **options)
    backward_loss = cross_entropy(LOGITS - step_size * direction, targets, **options)
    slope = np.sum(direction * cross_entropy_grad(LOGITS, targets, **options))
    assert slope == pytest.approx((forward_loss - backward_loss) / (2 * step_size), abs=1e-6)


@for_every_loss
@pytest.mark.parametrize("function", [cross_entropy, cross_entropy_grad])
def test_one_hot_targets_match_class_indices(options, function):
    one_hot_result = function(LOGITS, np.eye(4)[LABELS], **options)
    assert_allclose(one_hot_result, function(LOGITS, LABELS, **options), rtol=1e-12, atol=1e-15)


@for_every_loss
def test_results_do_not_depend_on_batch_size_or_thread_count(options, monkeypatch):
    def compute_results(thread_count):
        # The number of threads is otherwise limited by the machine's cores.
        monkeypatch.setattr(os, "process_cpu_count", lambda: thread_count)
        assert parallel.get_thread_count() == thread_count
        gradient = cross_entropy_grad(LOGITS, LABELS, reduction="mean", **options)
        return np.append(gradient, cross_entropy(LOGITS, LABELS, **options))

    single_batch_results = compute_results(thread_count=1)
    monkeypatch.setattr(parallel, "BATCH_ELEMENT_COUNT", 32)  # 8 batches
    single_thread_results = compute_results(thread_count=1)
    assert_array_equal(compute_results(thread_count=5), single_thread_results)
    assert_allclose(single_thread_results, single_batch_results, rtol=1e-14, atol=1e-17)


@for_every_loss
def test_read_only_arguments_are_accepted(options):
    logits, targets = np.asfortranarray(LOGITS), SOFT_LABELS.copy()
    logits.flags.writeable = targets.flags.writeable = False
    expected = cross_entropy_grad(LOGITS, SOFT_LABELS, **options)
    assert_array_equal(cross_entropy_grad(logits, targets, **options), expected)


@for_every_loss
def test_fitted_temperature_is_local_minimum_or_is_rejected(options):
    predicted_labels = np.roll(LABELS, -1) if "shift" in options else LABELS
    logits = LOGITS + 2 * np.eye(4)[predicted_labels]
    options = options | {"temperature": 1}
    if "teacher" in options or "z_loss" in options:
        incompatible_option = "teacher" if "teacher" in options else "z_loss"
        with pytest.raises(InputError, match=f"`fit_temperature` .* with `{incompatible_option}`"):
            ce_core.fit_temperature(logits, LABELS, **options)
        return
    fit = ce_core.fit_temperature(logits, LABELS, **options)
    loss_below, fitted_loss, loss_above = (
        cross_entropy(logits, LABELS, **options | {"temperature": fit.temperature * factor})
        for factor in (0.9999, 1, 1.0001)
    )
    assert loss_below > fitted_loss < loss_above
    assert fit.fitted_loss == pytest.approx(fitted_loss)


@for_every_loss
def test_evaluate_and_check_agree_with_loss_and_gradient(options):
    loss = cross_entropy(LOGITS, LABELS, **options)
    gradient = cross_entropy_grad(LOGITS, LABELS, reduction="mean", **options)
    assert ce_core.evaluate(LOGITS, LABELS, **options).loss == pytest.approx(loss, rel=1e-14)
    assert ce_core.check(
        LOGITS, LABELS, loss=np.float32(loss), grad=gradient.astype("float32"), **options
    )
    mismatch = ce_core.check(LOGITS, LABELS, loss=loss * 1.01, grad=gradient * 1.01, **options)
    assert not (mismatch or mismatch.loss.passed or mismatch.gradient.passed)
    assert "factor of 1.01" in repr(mismatch)


def test_class_axis_may_precede_sequence_axis():
    logits, labels = LOGITS.reshape(5, 6, 4), LABELS.reshape(5, 6)
    transposed_logits = logits.swapaxes(1, 2)
    expected = oracle.compute_mean_loss(logits[:, :-1].reshape(-1, 4), labels[:, 1:].ravel())
    loss = cross_entropy(transposed_logits, labels, axis=1, shift=True)
    assert loss == pytest.approx(expected, rel=1e-13)
    assert_array_equal(
        cross_entropy_grad(transposed_logits, labels, axis=1),
        cross_entropy_grad(logits, labels).swapaxes(1, 2),
    )


def test_sums_across_batches_are_exact(monkeypatch):
    monkeypatch.setattr(parallel, "BATCH_ELEMENT_COUNT", 8)  # one row in each batch
    logits = [[0, -(2.0**60)]] + [[0, -100]] * 256
    assert cross_entropy(logits, 1, reduction="sum") == 2**60 + 25600


def test_ignored_rows_are_not_validated():
    logits, labels = [[1, 2], [np.nan, np.inf]], [0, -100]
    assert_array_equal(cross_entropy_grad(logits, labels)[1], [0, 0])
    assert cross_entropy(logits, labels) == pytest.approx(np.log(1 + np.e))


def test_masked_classes_have_zero_probability():
    assert cross_entropy([0, -np.inf], 1) == np.inf
    assert cross_entropy([[0, -np.inf], [0, 0]], [1, 0], class_weights=[1, 0]) == np.log(2)
    assert ce_core.logsumexp([[-np.inf, -np.inf], [-np.inf, 3]]).tolist() == [-np.inf, 3]
