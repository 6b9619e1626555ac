"""The steps of the loss for one row."""

import math
from collections.abc import Sequence

import numpy as np

from ce_cli.reports.steps.activations import Activation, build_naive_comparison, build_stable_steps
from ce_cli.reports.steps.view import LOGARITHM_NAMES, StepsColumn, StepsView
from ce_cli.writers.base import Section
from ce_core.arrays import Array
from ce_core.batches import Batch
from ce_core.losses.base import multiply_weight
from ce_core.losses.batch_loss import BatchLoss
from ce_core.losses.reductions import LossState, Reduction
from ce_core.losses.steps import LossPoint, build_dense_target, compute_softmax_steps

IGNORED_ROW_MESSAGE = "The row is ignored: its loss and gradient are 0."
MULTI_LABEL_FORMULA = (
    "Each column is a softmax of (0, z):\nln p = -ln(1 + exp(-z)), ln(1 - p) = ln p - z"
)


def build_loss_sections(
    view: StepsView, batch: Batch, reduction: Reduction, show_steps: bool
) -> list[Section]:
    """Build the table and the equation of the loss of `batch`, which has one row."""
    batch_loss = BatchLoss(batch, view.config)
    loss = LossState.from_losses(batch_loss, batch_loss.compute_losses()).compute_loss(reduction)
    if not len(batch_loss.unmasked.scores):
        return [IGNORED_ROW_MESSAGE]
    equation = format_loss_equation(view, batch_loss, loss)
    if not show_steps:
        return [view.build_table(make_loss_columns(view, batch_loss)), equation]

    scores = batch.scores[0]
    sections: list[Section]
    if view.config.multi_label:
        sections = [view.build_table(make_loss_columns(view, batch_loss)), MULTI_LABEL_FORMULA]
    else:
        steps = compute_softmax_steps(scores, view.config.link)
        columns = [view.make_column("ln p", steps.log_p), *_make_target_columns(view, batch_loss)]
        sections = build_stable_steps(view, "log_softmax", steps, columns)
    return [*sections, equation, *build_row_naive_comparison(view, "log_softmax", scores)]


def build_row_naive_comparison(
    view: StepsView, activation: Activation, scores: Array
) -> list[Section]:
    """Show where the unshifted `activation` fails on `scores`, as `build_naive_comparison` does.

    A multi-label row is represented by the column with the largest finite magnitude.
    """
    if view.skips_softmax:
        return []
    link = view.config.link
    if view.config.multi_label:
        index = int(np.nan_to_num(abs(scores), posinf=0).argmax())
        view = view.replace_titles([f"not {view.titles[index]}", view.titles[index]])
        scores = scores[index : index + 1]
        link = link._replace(binary=True)
    return build_naive_comparison(view, activation, compute_softmax_steps(scores, link))


def make_loss_columns(view: StepsView, batch_loss: BatchLoss) -> list[StepsColumn]:
    """Format the scores, probabilities and targets of the single row of `batch_loss`."""
    if view.config.multi_label:
        return _make_multi_label_columns(view, batch_loss)
    steps = compute_softmax_steps(batch_loss.unmasked.scores[0], view.config.link)
    return [
        *([] if view.skips_softmax else view.make_softmax_columns(steps)),
        view.make_probability_column(steps),
        *_make_target_columns(view, batch_loss),
    ]


def make_target_column(header: str, target: Array) -> StepsColumn:
    """Format the (classes,) `target` without trailing zeros, so that a hard label is 0s and a 1."""
    return StepsColumn(header, [f"{weight:.4g}" for weight in target])


def make_point_columns(view: StepsView, points: Sequence[LossPoint]) -> list[StepsColumn]:
    """Format the label's probability, or every class's if there is no label, and then the loss."""
    label = points[0].label
    probabilities = np.array([point.probabilities for point in points])
    classes = range(probabilities.shape[1]) if label is None else [label]
    columns = [
        view.make_column(f"p[{view.titles[index]}]", probabilities[:, index]) for index in classes
    ]
    return [*columns, view.make_column("loss", np.array([point.loss for point in points]))]


def format_loss_equation(view: StepsView, batch_loss: BatchLoss, loss: float) -> str:
    """Return "loss = formula = value" for the single row of `batch_loss`, reduced to `loss`."""
    config = view.config
    target = batch_loss.predictions.target
    has_row_weight = batch_loss.compute_denominator_weights() is not None
    is_weighted = has_row_weight or config.pos_weight is not None
    is_one_hot = target.ndim == 1 and not (
        config.label_smoothing or is_weighted or config.multi_label
    )
    label_title = view.titles[target[0]] if is_one_hot else None
    formula = config.loss.format_formula(label_title, LOGARITHM_NAMES[config.base])
    if config.z_loss:
        formula += f" + {config.z_loss:g}·{'w·' if is_weighted else ''}logsumexp^2"
    row_loss = batch_loss.compute_losses()[0]
    if loss != row_loss:
        formula = formula.replace("sum of", "mean of")
        if has_row_weight and not math.isclose(
            loss * batch_loss.predictions.count_per_row, row_loss
        ):
            formula = f"({formula}) / w"
    equation = f"loss = {formula} = {view.format_number(loss)}"
    if has_row_weight:
        return f"{equation}\ny includes the weights; w is the row's weight."
    return f"{equation}\ny includes the weights." if is_weighted else equation


def _make_multi_label_columns(view: StepsView, batch_loss: BatchLoss) -> list[StepsColumn]:
    """Format the score, probability, target and loss of each independent label."""
    scores = batch_loss.unmasked.scores[0]
    probabilities = batch_loss.predictions.distribution.compute_probabilities()[:, 1]
    term_losses = [
        multiply_weight(term.weight, term.loss.compute_losses(term.distribution, term.target))
        for term in batch_loss.terms
    ]
    losses = np.array(term_losses).sum(axis=0) / math.log(view.config.base)
    return [
        *([] if view.skips_softmax else [view.make_score_column(scores)]),
        view.make_column("p", probabilities),
        *_make_target_columns(view, batch_loss),
        view.make_column("loss", losses),
    ]


def _make_target_columns(view: StepsView, batch_loss: BatchLoss) -> list[StepsColumn]:
    """Format the teacher's probabilities q and the target y, each if its term has any weight."""
    config = view.config
    columns = []
    if config.teacher and config.alpha:
        columns.append(view.make_column("teacher q", batch_loss.terms[0].target[0]))
    if not config.teacher or config.alpha < 1:
        target = build_dense_target(batch_loss)
        columns.append(make_target_column("y", target[:, 1] if config.multi_label else target[0]))
    return columns
