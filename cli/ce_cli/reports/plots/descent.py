"""The plot of ce grad --descend."""

from collections.abc import Sequence

import numpy as np
lazy from matplotlib.figure import Figure

from ce_cli.reports.loss import LOSS_UNITS
from ce_cli.reports.plots.figure import BLUE, TITLE_PADDING
from ce_cli.reports.plots.probabilities import draw_probabilities
from ce_cli.reports.steps.view import StepsView
from ce_core.losses.steps import LossPoint

MAX_MARKED_STEPS = 50  # More markers than this would overlap.


def draw_descent(
    view: StepsView, points: Sequence[LossPoint], learning_rate: float, figure: Figure
) -> None:
    """Draw the loss and the probabilities of `points` against the step number."""
    loss_axes, probability_axes = figure.subplots(1, 2)
    steps = range(len(points))
    marker = "o" if len(points) <= MAX_MARKED_STEPS else ""

    losses = [point.loss for point in points]
    loss_axes.plot(steps, losses, marker=marker, color=BLUE, clip_on=False)
    loss_axes.set(ylabel=f"loss in {LOSS_UNITS[view.config.base]}", ylim=(0, None))
    loss_axes.set_title(
        f"Gradient descent at a learning rate of {learning_rate:g}", pad=TITLE_PADDING
    )

    probabilities = np.array([point.probabilities for point in points])
    draw_probabilities(probability_axes, steps, probabilities, view.titles, points[0].label, marker)

    for axes in (loss_axes, probability_axes):
        axes.set(xlabel="step")
        axes.xaxis.get_major_locator().set_params(integer=True)
