"""`ce_core.explain` identifies mistakes that are implemented independently in NumPy."""

import numpy as np
import pytest

import ce_core
from ce_core import parallel
from ce_core.explanation import sampling
from numpy_formulas import (
    compute_cross_entropy,
    compute_log_softmax,
    compute_nll,
    compute_softmax,
    round_to_bfloat16,
)
from samples import make_predictions


def compute_sigmoid(logits):
    return 1 / (1 + np.exp(-logits))


def compute_binary_loss(probabilities, labels):
    return -(labels * np.log(probabilities) + (1 - labels) * np.log(1 - probabilities)).mean()


def compute_batch_means(losses, batch_size):
    return [
        losses[start : start + batch_size].mean() for start in range(0, len(losses), batch_size)
    ]


# Each generator yields the name of a mistake, the value that it logs, and the arguments of explain.
def iter_classifier_mistakes():
    logits, labels = make_predictions(75, 6)
    losses = compute_cross_entropy(logits, labels)
    arguments = {"z": logits, "targets": labels}
    yield "divided by 4 accumulation steps", losses.mean() / 4, arguments
    yield "multiplied by 8 accumulation steps", losses.mean() * 8, arguments
    yield "batch means summed (batches of 16)", sum(compute_batch_means(losses, 16)), arguments
    yield "the last batch only (batches of 16, 32 or 64)", losses[64:].mean(), arguments
    yield "the last batch dropped (batches of 20)", losses[:60].mean(), arguments
    yield "class 0 ignored", losses[labels != 0].mean(), arguments
    yield "2 to the power of nats", 2 ** losses.mean(), arguments

    weights = np.arange(75) % 3 / 2
    weighted_arguments = arguments | {"weights": weights}
    nonzero_weight_mean = (losses * weights).sum() / 50
    yield "divided by the rows of non-zero weight", nonzero_weight_mean, weighted_arguments
    yield "no row weights", losses.mean(), weighted_arguments

    sigmoids, one_hot = compute_sigmoid(logits), np.eye(6)[labels]
    sigmoid_loss = compute_binary_loss(sigmoids, one_hot)
    softmax_loss = compute_binary_loss(compute_softmax(logits), one_hot)
    yield "ReLU before the loss", compute_cross_entropy(logits.clip(0), labels).mean(), arguments
    yield "sigmoid before the loss", compute_cross_entropy(sigmoids, labels).mean(), arguments
    yield "binary cross-entropy on one-hot targets", sigmoid_loss, arguments
    yield "binary cross-entropy of the softmax", softmax_loss, arguments
    multi_label_arguments = {"z": logits, "targets": one_hot, "multi_label": True}
    yield "summed over the classes", sigmoid_loss * 6, multi_label_arguments

    bfloat16_losses = compute_cross_entropy(round_to_bfloat16(logits).astype(float), labels)
    rounded_row_mean = round_to_bfloat16(bfloat16_losses).mean(dtype=float)
    yield "computed in bfloat16", float(round_to_bfloat16(bfloat16_losses.mean())[0]), arguments
    yield "computed in float16", float(np.float16(losses.mean())), arguments
    yield "each row computed in bfloat16", rounded_row_mean, arguments


def iter_binary_mistakes():
    logits, labels = make_predictions(75, 2)
    logits = logits[:, :1] * 4
    arguments = {"z": logits, "targets": labels, "binary": True}
    probabilities = compute_sigmoid(logits[:, 0])
    double_sigmoid_loss = compute_binary_loss(compute_sigmoid(probabilities), labels)
    yield "sigmoid applied twice", double_sigmoid_loss, arguments

    epsilon = np.float32(1e-7)
    clipped = probabilities.astype("float32").clip(epsilon, 1 - epsilon)
    yield "Keras's float32 clipping", compute_binary_loss(clipped, labels), arguments
    epsilon_loss = -np.log(np.where(labels, clipped + epsilon, 1 - clipped + epsilon)).mean()
    yield "Keras's float32 clipping, plus epsilon", epsilon_loss, arguments


def iter_language_model_mistakes():
    rng = np.random.default_rng(1)
    logits, token_ids = rng.normal(size=(6, 9, 11)) * 2, rng.integers(11, size=(6, 9))
    mask = np.arange(9) < np.array([9, 4, 7, 3, 8, 5])[:, None]
    token_ids[~mask] = 7
    losses = compute_cross_entropy(logits[:, :-1], token_ids[:, 1:])
    shifted_mask = mask[:, 1:]

    arguments = {"z": logits, "targets": token_ids, "mask": mask, "shift": True}
    unshifted_loss = compute_cross_entropy(logits, token_ids).mean()
    yield "padding scored", losses.mean(), arguments
    yield "mask not shifted", losses[mask[:, :-1]].mean(), arguments
    yield "class 7 ignored", losses[token_ids[:, 1:] != 7].mean(), arguments | {"mask": None}
    yield "padding scored + perplexity", np.exp(losses.mean()), arguments
    yield "causal shift missing + padding scored", unshifted_loss, arguments

    arguments = {"z": logits, "targets": np.where(mask, token_ids, -100), "shift": True}
    loss_sum = losses[shifted_mask].sum()
    zero_padded_loss = compute_cross_entropy(logits[:, :-1], (token_ids * mask)[:, 1:]).mean()
    sequence_means = (losses * shifted_mask).sum(axis=1) / shifted_mask.sum(axis=1)
    mean_perplexity = np.exp(sequence_means).mean()
    batch_means = [losses[batch][shifted_mask[batch]].mean() for batch in (slice(3), slice(3, 6))]
    yield "padding in the denominator", loss_sum / 48, arguments
    yield "first token in the denominator", loss_sum / mask.sum(), arguments
    yield "divided by the sequences", loss_sum / 6, arguments
    yield "padding scored as class 0", zero_padded_loss, arguments
    yield "mean of the sequences' perplexities (batches of 1)", mean_perplexity, arguments
    yield "mean of batch means (batches of 3)", np.mean(batch_means), arguments
    yield "batch means summed (batches of 3)", sum(batch_means), arguments


def iter_distillation_mistakes():
    logits, labels = make_predictions(40, 7)
    teacher_logits, _ = make_predictions(40, 7, seed=1)
    log_student = compute_log_softmax(logits / 3)
    log_teacher = compute_log_softmax(teacher_logits / 3)
    kl = (np.exp(log_teacher) * (log_teacher - log_student)).sum(axis=1).mean()
    reverse_kl = (np.exp(log_student) * (log_student - log_teacher)).sum(axis=1).mean()
    soft_cross_entropy = -(np.exp(log_teacher) * log_student).sum(axis=1).mean()
    arguments = {"z": logits, "teacher": teacher_logits, "temperature": 3}
    yield "KL reversed", 9 * reverse_kl, arguments
    yield "KL averaged over all entries", 9 * kl / 7, arguments
    yield "cross-entropy in place of KL", 9 * soft_cross_entropy, arguments
    yield "KL averaged over all entries + KL without T^2", kl / 7, arguments

    label_loss = compute_cross_entropy(logits, labels).mean()
    arguments = arguments | {"targets": labels, "alpha": 0.7}
    yield "KL without T^2", 0.7 * kl + 0.3 * label_loss, arguments
    yield "alpha and 1 - alpha swapped", 0.3 * 9 * kl + 0.7 * label_loss, arguments


def iter_contrastive_mistakes():
    similarities, labels = np.random.default_rng(2).uniform(-1, 1, (9, 9)), np.arange(9)
    arguments = {"z": similarities, "targets": labels, "temperature": 0.2}
    logits = similarities / 0.2
    loss_sums = compute_cross_entropy(logits, labels) + compute_cross_entropy(logits.T, labels)
    yield "symmetric loss", loss_sums.mean() / 2, arguments
    negative_logsumexps = np.log((np.exp(logits) * (1 - np.eye(9))).sum(axis=1))
    decoupled_loss = (negative_logsumexps - logits.diagonal()).mean()
    yield "positive left out of the denominator", decoupled_loss, arguments


MISTAKES = {
    name: (value, arguments)
    for name, value, arguments in (
        *iter_classifier_mistakes(),
        *iter_binary_mistakes(),
        *iter_language_model_mistakes(),
        *iter_distillation_mistakes(),
        *iter_contrastive_mistakes(),
    )
}


@pytest.mark.parametrize(
    "batch_element_count", [parallel.BATCH_ELEMENT_COUNT, 60], ids=["one batch", "many batches"]
)
@pytest.mark.parametrize("name", MISTAKES)
def test_mistake_is_ranked_first(monkeypatch, name, batch_element_count):
    monkeypatch.setattr(parallel, "BATCH_ELEMENT_COUNT", batch_element_count)
    value, arguments = MISTAKES[name]
    answer = ce_core.explain(**arguments, got=f"{np.float32(value):.7g}")[0]
    assert (answer.name, answer.match) == (name, True)
    assert answer.value == pytest.approx(value, 1e-6)


def test_mistake_is_identified_under_label_smoothing():
    logits, labels = make_predictions(75, 6)
    value = (0.9 * compute_nll(logits, labels) - 0.1 * logits.mean(axis=1)).mean()
    answer = ce_core.explain(logits, labels, label_smoothing=0.1, got=value)[0]
    assert (answer.name, answer.match) == ("logits read as log-probabilities", True)


def test_float32_summation_error_over_vocabulary_matches_baseline():
    logits = np.random.default_rng(0).standard_normal((8, 50_000), np.float32)
    labels = np.arange(8)
    logits[:, 0] = 17
    # Like a vectorized kernel, add the terms sequentially in each of 8 lanes.
    lane_sums = np.exp(logits - 17).reshape(8, -1, 8).cumsum(axis=1)[:, -1]
    value = (np.log(lane_sums.sum(axis=1)) + 17 - logits[labels, labels]).mean()
    assert compute_cross_entropy(logits.astype(float), labels).mean() - value > 2e-5
    assert ce_core.explain(logits, labels, got=f"{value:.6f}")[0].name == "the plain reading"
    assert not ce_core.explain(logits, labels, got=f"{value * 1.0001:.6f}")[0].match


def test_unmatched_value_reports_ratio_and_difference_to_baseline():
    logits, labels = make_predictions(75, 6)
    baseline_loss = compute_cross_entropy(logits, labels).mean()
    answers = ce_core.explain(logits, labels, got=baseline_loss * 1.0371)
    assert [answer.match for answer in answers] == [False] * 3
    assert not any("+" in answer.name or "batch" in answer.name for answer in answers)
    assert answers[0].ratio == pytest.approx(1.0371)
    assert answers[0].difference == pytest.approx(baseline_loss * 0.0371)


@pytest.mark.parametrize("high_loss_row_count", [3, 1000])
def test_sampling_finds_same_matches_as_exhaustive_search(monkeypatch, high_loss_row_count):
    monkeypatch.setattr(sampling, "SAMPLE_SCORE_COUNT", 0)
    logits, labels = make_predictions(2000, 20)
    logits[np.arange(high_loss_row_count, 2000), labels[high_loss_row_count:]] += 20
    uniform_losses = -compute_log_softmax(logits).mean(axis=1)
    smoothed_losses = 0.9 * compute_cross_entropy(logits, labels) + 0.1 * uniform_losses
    bfloat16_logits = round_to_bfloat16(logits).astype(float)
    value_by_name = {
        "temperature 0.05": compute_cross_entropy(logits / 0.05, labels).mean(),
        "temperature 2 + sum": compute_cross_entropy(logits / 2, labels).sum(),
        "ReLU before the loss": compute_cross_entropy(logits.clip(0), labels).mean(),
        "softmax applied twice": compute_cross_entropy(compute_softmax(logits), labels).mean(),
        "scores rounded to bfloat16": compute_cross_entropy(bfloat16_logits, labels).mean(),
        "label smoothing 0.1 as E/K + mean of batch means (batches of 64)": np.mean(
            compute_batch_means(smoothed_losses, 64)
        ),
    }
    for name, value in value_by_name.items():
        answers = ce_core.explain(logits, labels, got=value)
        assert name in [answer.name for answer in answers if answer.match]
        assert answers == ce_core.explain(logits, labels, got=value, exhaustive=True)
