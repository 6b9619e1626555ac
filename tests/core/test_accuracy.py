"""Every entry is within a relative 1e-12 of mpmath, however small it is."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ce_core
import oracle

LOGITS = st.floats(-3, 3) | st.floats(-60, 60) | st.floats(-800, 800)
LOGIT_ROWS = st.builds(
    lambda logits, masked_count, offset: np.array([*logits, *[-np.inf] * masked_count]) + offset,
    st.lists(LOGITS, min_size=2, max_size=5),
    st.integers(0, 1),
    st.sampled_from([0, 0, 1e6, -1e15]),
)
TEMPERATURES = st.sampled_from([1.0, 1.0, 0.07, 3.0])


def assert_accurate(actual, expected, term_magnitude=0.0):
    """Allow an error of 1e-12 of `expected`, and of `term_magnitude` if terms cancel in it."""
    expected = np.array(expected, dtype=object).astype(float)
    np.testing.assert_allclose(actual, expected, rtol=1e-12, atol=1e-12 * term_magnitude + 1e-320)


@given(LOGIT_ROWS, TEMPERATURES)
def test_activations_are_accurate(logits, temperature):
    options = {"temperature": temperature}
    assert_accurate(ce_core.softmax(logits, **options), oracle.softmax(logits, **options))
    assert_accurate(ce_core.log_softmax(logits, **options), oracle.log_softmax(logits, **options))
    assert_accurate(
        ce_core.logsumexp(logits, **options),
        oracle.logsumexp(logits, **options),
        term_magnitude=abs(logits.max() / temperature),
    )


@given(LOGIT_ROWS, TEMPERATURES)
def test_jacobians_are_accurate(logits, temperature):
    assert_accurate(
        ce_core.softmax_jacobian(logits, temperature=temperature),
        oracle.compute_jacobian(logits, temperature=temperature),
    )
    assert_accurate(
        ce_core.log_softmax_jacobian(logits, temperature=temperature),
        oracle.compute_jacobian(logits, log=True, temperature=temperature),
    )


@given(LOGIT_ROWS, st.integers(0, 2), TEMPERATURES, st.booleans(), st.booleans())
def test_loss_and_gradient_of_hard_target_are_accurate(
    logits, label, temperature, has_class_weights, is_one_hot
):
    class_count = len(logits)
    label %= class_count
    class_weights = np.arange(1, class_count + 1) if has_class_weights else None
    options = {"temperature": temperature, "class_weights": class_weights}
    expected = oracle.compute_row(logits, label, **options)
    target = np.eye(class_count)[label] if is_one_hot else label
    loss = ce_core.cross_entropy(logits, target, reduction="sum", **options)
    assert_accurate(loss, expected.loss)
    assert_accurate(ce_core.cross_entropy_grad(logits, target, **options), expected.gradient)


@given(
    st.lists(st.floats(-40, 40), min_size=3, max_size=3),
    st.sampled_from([1, [0.2, 0.8, 0], [0.33, 0.33, 0.33]]),
    st.fixed_dictionaries(
        {},
        optional={
            "label_smoothing": st.sampled_from([0.1, 1.0]),
            "class_weights": st.just([0.5, 2, 7]),
            "z_loss": st.just(0.01),
            "base": st.sampled_from([2, 10]),
            "softcap": st.just(15.0),
            "temperature": TEMPERATURES,
        },
    ),
)
def test_combined_options_are_accurate(logits, target, options):
    loss, weight, gradient = oracle.compute_row(logits, target, **options)
    assert_accurate(ce_core.cross_entropy(logits, target, **options), loss / weight)
    assert_accurate(
        ce_core.cross_entropy_grad(logits, target, **options),
        gradient,
        term_magnitude=10 / options.get("temperature", 1),
    )


@given(
    st.lists(st.floats(-3, 3) | st.floats(-60, 60), min_size=3, max_size=3),
    st.integers(0, 2),
    st.sampled_from([{"focal": 2}, {"focal": 0.5}, {"clip": 1e-15}, {}]),
    st.booleans(),
    TEMPERATURES.filter(lambda temperature: temperature >= 1),
)
def test_focal_clipped_and_multi_label_losses_are_accurate(
    logits, label, loss_options, multi_label, temperature
):
    options = loss_options | {"multi_label": multi_label, "temperature": temperature}
    expected = oracle.compute_row(logits, label, **options)
    assert_accurate(ce_core.cross_entropy(logits, label, reduction="sum", **options), expected.loss)
    assert_accurate(ce_core.cross_entropy_grad(logits, label, **options), expected.gradient)


@given(
    LOGIT_ROWS,
    st.sampled_from([1e-7, 1e-3, 1, 500]),
    TEMPERATURES,
    st.sampled_from([1, 0.25]),
    st.data(),
)
def test_distillation_is_accurate_for_any_teacher(logits, noise_scale, temperature, alpha, data):
    noise = data.draw(st.lists(st.floats(-1, 1), min_size=len(logits), max_size=len(logits)))
    teacher = logits + noise_scale * np.array(noise).round(3)
    options = {"teacher": teacher, "temperature": temperature, "alpha": alpha}
    expected = oracle.compute_row(logits, 0, **options)
    assert_accurate(ce_core.cross_entropy(logits, 0, **options), expected.loss, 1e-290)

    # The gradient is a difference of two distributions, whose magnitudes bound its error.
    magnitudes = sum(
        np.array(oracle.softmax(row, temperature=temperature), float) for row in (logits, teacher)
    )
    magnitudes[magnitudes.argmax()] = np.delete(magnitudes, magnitudes.argmax()).sum()
    expected_gradient = np.array(expected.gradient, float)
    error = abs(ce_core.cross_entropy_grad(logits, 0, **options) - expected_gradient)
    assert (error <= 1e-12 * (temperature * magnitudes + abs(expected_gradient)) + 1e-300).all()


def test_float32_keywords_do_not_reduce_accuracy():
    logits, value = [1.1, -2.3, 0.7], np.float32(0.3)
    for keyword in ("temperature", "label_smoothing", "focal", "z_loss", "softcap"):
        assert_accurate(
            ce_core.cross_entropy(logits, 1, **{keyword: value}),
            oracle.compute_row(logits, 1, **{keyword: float(value)}).loss,
        )
    assert_accurate(
        ce_core.dssm_loss(logits[0], logits[1:], value),
        oracle.compute_contrastive_loss([logits], float(value)),
    )


@pytest.mark.parametrize("class_count", [63, 64, 65, 700])
@pytest.mark.parametrize("dtype", ["float16", "float32", ">f8", "int16"])
def test_both_memory_orders_are_accurate_for_every_dtype(class_count, dtype):
    logits = np.random.default_rng(class_count).normal(size=(2, class_count)).astype(dtype)
    logits[0, 5] = logits[1, 7] = logits[1, 9] = 90
    losses = ce_core.cross_entropy(logits, 5, reduction="none")
    gradients = ce_core.cross_entropy_grad(logits, 5)
    for row, loss, gradient in zip(logits, losses, gradients, strict=True):
        expected = oracle.compute_row(row, 5)
        assert_accurate(loss, expected.loss)
        assert_accurate(gradient, expected.gradient)


@pytest.mark.parametrize(
    ("logits", "temperature"),
    [
        pytest.param([1e308, -1e308], 1e306, id="the difference overflows"),
        pytest.param([0, -8e-298, -9e-298], 1e-300, id="p underflows and p/T does not"),
        pytest.param([0] + [-712] * 200, 1.0, id="subnormal terms have a normal sum"),
    ],
)
def test_extremes_of_float64_are_accurate(logits, temperature):
    options = {"temperature": temperature}
    for label in (0, 1):
        expected = oracle.compute_row(logits, label, **options)
        assert_accurate(ce_core.cross_entropy(logits, label, **options), expected.loss)
        assert_accurate(ce_core.cross_entropy_grad(logits, label, **options), expected.gradient)


def test_probabilities_are_not_renormalized():
    probabilities, target = [0.5, 0.49, 1e-200], [0.25, 0.5, 0.25]
    assert_accurate(ce_core.cross_entropy(probabilities, 2, from_probs=True), 200 * np.log(10))
    gradient = ce_core.cross_entropy_grad(probabilities, target, from_probs=True)
    assert_accurate(gradient, [0.25, -0.01, -0.25], term_magnitude=1)


def test_tiny_binary_losses_are_accurate():
    expected = oracle.compute_row([0, 50], 1)
    assert_accurate(ce_core.cross_entropy([50], 1, binary=True), expected.loss)
    assert_accurate(ce_core.cross_entropy_grad([50], 1, binary=True), expected.gradient[1:])
    assert_accurate(ce_core.cross_entropy([1e-30], 0, binary=True, from_probs=True), 1e-30)


@given(st.lists(st.floats(-1, 1), min_size=2, max_size=5), st.sampled_from([0.1, 5, 300]))
def test_dssm_loss_and_gradient_are_accurate(scores, gamma):
    expected = oracle.compute_row(scores, 0, temperature=1 / oracle.mpf(gamma))
    assert_accurate(ce_core.dssm_loss(scores[0], scores[1:], gamma), expected.loss)
    assert_accurate(np.hstack(ce_core.dssm_grad(scores[0], scores[1:], gamma)), expected.gradient)
