"""The comparison of two models, against mpmath and the textbook formulas."""

import numpy as np
import pytest

import ce_core
import oracle
from samples import make_predictions

LOGITS_A, LABELS = make_predictions(60)
LOGITS_B = LOGITS_A + np.random.default_rng(1).normal(size=LOGITS_A.shape)
# Two-sided 95% critical values of Student's t, by degrees of freedom.
CRITICAL_VALUES = {4: 2.776445105, 59: 2.000995378}


def compute_exact_losses(logits):
    losses = [oracle.compute_mean_loss([row], [label]) for row, label in zip(logits, LABELS)]
    return np.array(losses, float)


def compute_exact_kl(logits_a, logits_b, **options):
    divergences = [
        oracle.compute_kl_divergence(row_a, row_b, **options)
        for row_a, row_b in zip(logits_a, logits_b)
    ]
    return np.array(divergences, float)


@pytest.mark.parametrize("noise_scale", [1e-7, 1e-3, 0.03, 1, 400])
@pytest.mark.parametrize("offset", [0, -100])
@pytest.mark.parametrize("class_count", [2, 70])
def test_kl_is_accurate_at_any_distance(noise_scale, offset, class_count):
    logits_a = make_predictions(6, class_count)[0] + offset
    logits_b = logits_a + noise_scale * np.random.default_rng(2).normal(size=logits_a.shape)
    expected = compute_exact_kl(logits_a, logits_b)
    row_divergences = ce_core.kl_divergence(logits_a, logits_b, reduction="none")
    assert row_divergences == pytest.approx(expected, 1e-10, 0)
    assert ce_core.kl_divergence(logits_a, logits_b) == pytest.approx(expected.mean(), 1e-10, 0)


@pytest.mark.parametrize("offsets", [(250, -250), (0, 5000), (5000, 200), (5000, -9000)])
@pytest.mark.parametrize("noise_scale", [0.05, 0.3, 2])
@pytest.mark.parametrize("temperature", [1, 0.9])
def test_kl_is_accurate_for_different_offsets(offsets, noise_scale, temperature):
    logits_a = LOGITS_A[:6] + offsets[0]
    noise = noise_scale * np.random.default_rng(2).normal(size=logits_a.shape)
    logits_b = LOGITS_A[:6] + offsets[1] + noise
    expected = compute_exact_kl(logits_a, logits_b, temperature=temperature)
    actual = ce_core.kl_divergence(logits_a, logits_b, temperature=temperature, reduction="none")
    assert actual == pytest.approx(expected, 1e-10, 0)


def test_kl_renormalizes_probabilities():
    assert 0 <= ce_core.kl_divergence([0.495, 0.495], [0.505, 0.505], from_probs=True) < 1e-30


def test_metrics_of_independent_rows_match_their_definitions(set_buffer_sizes):
    set_buffer_sizes(100)
    result = ce_core.compare(LOGITS_A, LOGITS_B, LABELS)

    kl = compute_exact_kl(LOGITS_A, LOGITS_B)
    assert (result.kl, result.kl_max) == pytest.approx((kl.mean(), kl.max()))
    assert (result.kl_median, result.kl_p99) == pytest.approx(np.quantile(kl, [0.5, 0.99]), 0.005)
    assert [row.row for row in result.worst] == list(np.argsort(-kl)[:5])

    differences = compute_exact_losses(LOGITS_B) - compute_exact_losses(LOGITS_A)
    mean, standard_error = differences.mean(), differences.std(ddof=1) / 60**0.5
    assert (result.difference, result.standard_error) == pytest.approx((mean, standard_error))
    assert result.difference_high == pytest.approx(mean + CRITICAL_VALUES[59] * standard_error)

    top_a, top_b = LOGITS_A.argmax(1), LOGITS_B.argmax(1)
    is_correct_a, is_correct_b = top_a == LABELS, top_b == LABELS
    assert result.fixed == (is_correct_b > is_correct_a).sum()
    assert result.broken == (is_correct_a > is_correct_b).sum()
    assert result.agreement == pytest.approx((top_a == top_b).mean())


@pytest.mark.parametrize("batch_elements", [8, 56, 10_000])
def test_standard_error_is_clustered_by_sequence(set_buffer_sizes, batch_elements):
    set_buffer_sizes(100, batch_elements)
    mask = np.arange(10) < np.array([[10], [3], [0], [7], [1], [10]])
    result = ce_core.compare(
        LOGITS_A.reshape(6, 10, 5), LOGITS_B.reshape(6, 10, 5), LABELS.reshape(6, 10), mask=mask
    )
    differences = compute_exact_losses(LOGITS_B) - compute_exact_losses(LOGITS_A)
    sums, row_counts = (differences.reshape(6, 10) * mask).sum(1), mask.sum(1)
    residuals = sums - row_counts * sums.sum() / row_counts.sum()
    standard_error = (5 / 4 * (residuals**2).sum()) ** 0.5 / row_counts.sum()
    assert (result.sequences, result.standard_error) == (5, pytest.approx(standard_error))
    half_width = result.difference_high - result.difference
    assert half_width == pytest.approx(CRITICAL_VALUES[4] * standard_error)


@pytest.mark.parametrize(("shape", "sequence_noise_scale"), [((40,), 0), ((4, 25), 1)])
def test_interval_has_95_percent_coverage(shape, sequence_noise_scale):
    """At a large margin the loss equals the margin, so the true difference is the mean noise, 0."""
    generator, trial_count, covered_count = np.random.default_rng(0), 400, 0
    logits_a = np.stack([np.zeros(shape), np.full(shape, 40.0)], axis=-1)
    for _ in range(trial_count):
        row_noise = generator.normal(size=shape)
        sequence_noise = sequence_noise_scale * generator.normal(size=(*shape[:-1], 1))
        logits_b = logits_a.copy()
        logits_b[..., 1] += row_noise + sequence_noise
        result = ce_core.compare(logits_a, logits_b, 0, worst=0)
        covered_count += result.difference_low < 0 < result.difference_high
    assert 0.92 < covered_count / trial_count < 0.98


def test_error_names_the_model_with_the_invalid_score():
    with pytest.raises(ce_core.InputError, match=r"b\[1, 0\]"):
        ce_core.compare([[1, 2], [3, 4]], [[1, 2], [np.nan, 4]])
