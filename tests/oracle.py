"""Reference values: the definitions, written literally in mpmath. Shares no code with ce_core.

`logits` is one row unless a docstring says otherwise, and `options` are keywords of `ce_core`.
"""

import math
from typing import NamedTuple

import mpmath
from mpmath import mpf

mpmath.mp.dps = 400  # enough to represent 1 + 1e-308

IGNORE_INDEX = -100


class RowReference(NamedTuple):
    loss: mpf
    weight: mpf  # what the row adds to the denominator of a mean
    gradient: list


def logsumexp(logits, **options):
    scaled = _scale_logits(logits, **options)
    return max(scaled) + _compute_log_normalizer(scaled)


def log_softmax(logits, **options):
    scaled = _scale_logits(logits, **options)
    maximum, log_normalizer = max(scaled), _compute_log_normalizer(scaled)
    return [logit - maximum - log_normalizer for logit in scaled]


def softmax(logits, **options):
    return [mpmath.exp(log_p) for log_p in log_softmax(logits, **options)]


def compute_jacobian(logits, log=False, temperature=1.0):
    """Return the Jacobian of softmax, or of log-softmax if `log`."""
    p, classes = softmax(logits, temperature=temperature), range(len(logits))
    return [
        [(1 if log else p[i]) * ((i == j) - p[j]) / temperature for j in classes] for i in classes
    ]


def compute_kl_divergence(logits_a, logits_b, **options):
    return _sum_kl_terms(log_softmax(logits_a, **options), log_softmax(logits_b, **options))


def compute_row(logits, target, base=math.e, teacher=None, multi_label=False, **options):
    """Return the `RowReference` of `logits` for `target`, a class index or a row of weights."""
    if teacher is not None:
        loss, weight, gradient = _compute_distillation_row(logits, target, teacher, **options)
    elif multi_label:
        loss, weight, gradient = _compute_multi_label_row(logits, target, **options)
    else:
        loss, weight, gradient = _compute_softmax_row(logits, target, **options)
    log_base = 1 if base == math.e else mpmath.log(base)
    return RowReference(loss / log_base, weight, [entry / log_base for entry in gradient])


def compute_mean_loss(logits, targets, teacher=None, **options):
    """Return the weighted mean loss of the rows of `logits` whose target is not ignored."""
    teacher_rows = [None] * len(logits) if teacher is None else teacher
    references = [
        compute_row(row, target, teacher=teacher_row, **options)
        for row, target, teacher_row in zip(logits, targets, teacher_rows)
        if hasattr(target, "__len__") or target != IGNORE_INDEX
    ]
    return float(sum(row.loss for row in references) / sum(row.weight for row in references))


def compute_contrastive_loss(rows, gamma):
    """Return the mean DSSM loss of `rows` of scores, each with the positive first."""
    losses = [compute_row(row, 0, temperature=1 / mpf(gamma)).loss for row in rows]
    return float(sum(losses) / len(losses))


def _to_mpf(values):
    return [mpf(float(value)) for value in values]


def _scale_logits(logits, temperature=1.0, softcap=None):
    logits = _to_mpf(logits)
    if softcap:
        logits = [z if mpmath.isinf(z) else softcap * mpmath.tanh(z / softcap) for z in logits]
    return [z / temperature for z in logits]


def _backpropagate_scaling(gradient, logits, temperature=1.0, softcap=None):
    """Convert `gradient` by the result of `_scale_logits` to a gradient by `logits`."""
    slopes = [mpmath.sech(z / softcap) ** 2 if softcap else 1 for z in _to_mpf(logits)]
    return [entry * slope / temperature for entry, slope in zip(gradient, slopes)]


def _compute_log_normalizer(logits):
    maximum = max(logits)
    return mpmath.log(sum(mpmath.exp(z - maximum) for z in logits))


def _sum_kl_terms(first_logs, second_logs):
    return sum(
        mpmath.exp(log_p) * (log_p - log_q)
        for log_p, log_q in zip(first_logs, second_logs)
        if not mpmath.isinf(log_p)
    )


def _to_dense_target(target, class_count):
    if hasattr(target, "__len__"):
        return _to_mpf(target)
    return _to_mpf(index == target for index in range(class_count))


def _compute_class_loss(log_p, focal=None, clip=None):
    """Return the loss of a label with log-probability `log_p`, and its derivative by -log p."""
    p = mpmath.exp(log_p)
    if clip:
        clipped = min(max(p, mpf(clip)), 1 - mpf(clip))
        return -mpmath.log(clipped), int(clipped == p)
    if focal and p:
        complement = 1 - p
        loss = -(complement**focal) * log_p
        if not complement:
            return loss, 0
        return loss, complement**focal - focal * p * log_p * complement ** (focal - 1)
    return -log_p, 1


def _compute_softmax_row(
    logits,
    target,
    label_smoothing=0.0,
    class_weights=None,
    z_loss=0.0,
    focal=None,
    clip=None,
    **options,
):
    class_count = len(logits)
    target = _to_dense_target(target, class_count)
    class_weights = _to_mpf([1] * class_count if class_weights is None else class_weights)
    weight = sum(w * y for w, y in zip(class_weights, target)) / sum(target)
    smoothing = mpf(label_smoothing)
    smoothed_target = [(1 - smoothing) * y + smoothing / class_count for y in target]
    weighted_target = [w * y for w, y in zip(class_weights, smoothed_target)]

    log_probabilities, log_sum = log_softmax(logits, **options), logsumexp(logits, **options)
    losses, slopes = zip(*(_compute_class_loss(log_p, focal, clip) for log_p in log_probabilities))
    loss = sum(y * class_loss for y, class_loss in zip(weighted_target, losses) if y)
    loss += z_loss * weight * log_sum**2

    scaled_target = [y * slope for y, slope in zip(weighted_target, slopes)]
    factor = sum(scaled_target) + 2 * z_loss * weight * log_sum
    gradient = [
        mpmath.exp(log_p) * factor - y for log_p, y in zip(log_probabilities, scaled_target)
    ]
    return RowReference(loss, weight, _backpropagate_scaling(gradient, logits, **options))


def _compute_multi_label_row(logits, target, class_weights=None, **options):
    column_count = len(logits)
    target = _to_dense_target(target, column_count)
    weights = [1] * column_count if class_weights is None else class_weights
    columns = [_compute_softmax_row([0, z], [1 - y, y], **options) for z, y in zip(logits, target)]
    loss = sum(w * column.loss for w, column in zip(weights, columns))
    gradient = [w * column.gradient[1] for w, column in zip(weights, columns)]
    return RowReference(loss, column_count, gradient)


def _compute_distillation_row(
    logits, target, teacher, alpha=1.0, temperature=1.0, softcap=None, **options
):
    student_logs = log_softmax(logits, temperature=temperature, softcap=softcap)
    teacher_logs = log_softmax(teacher, temperature=temperature)
    teacher_weight = alpha * mpf(temperature) ** 2
    loss = teacher_weight * _sum_kl_terms(teacher_logs, student_logs)
    differences = [
        teacher_weight * (mpmath.exp(log_p) - mpmath.exp(log_q))
        for log_p, log_q in zip(student_logs, teacher_logs)
    ]
    gradient = _backpropagate_scaling(differences, logits, temperature, softcap)
    if alpha < 1:
        label_row = _compute_softmax_row(logits, target, softcap=softcap, **options)
        label_weight = 1 - mpf(alpha)
        loss += label_weight * label_row.loss
        gradient = [soft + label_weight * hard for soft, hard in zip(gradient, label_row.gradient)]
    return RowReference(loss, 1, gradient)
