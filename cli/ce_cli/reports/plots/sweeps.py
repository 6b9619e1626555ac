"""The plots of a sweep over the temperature or gamma."""

from collections.abc import Sequence

import numpy as np
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure

from ce_cli.reports.plots.figure import BLUE, TITLE_PADDING
from ce_cli.reports.plots.probabilities import draw_probabilities
from ce_core.arrays import FloatArray

MAX_LABELED_TICKS = 12  # More labels than this would overlap.


def draw_softmax_sweep(
    class_titles: Sequence[str],
    temperatures: Sequence[float],
    probabilities: FloatArray,
    figure: Figure,
) -> None:
    """Draw the (temperatures, classes) `probabilities` against `temperatures`."""
    axes = figure.add_subplot()
    order = np.argsort(temperatures)
    draw_probabilities(axes, sorted(temperatures), probabilities[order], class_titles)
    _configure_sweep_axis(axes, "temperature", temperatures)


def draw_loss_sweep(
    parameter_name: str, values: Sequence[float], losses: Sequence[float], figure: Figure
) -> None:
    """Draw `losses` against the `values` of the swept parameter."""
    axes = figure.add_subplot()
    sorted_values, sorted_losses = zip(*sorted(zip(values, losses)))
    axes.plot(sorted_values, sorted_losses, marker="o", color=BLUE)
    min_loss, best_value = min(zip(losses, values))
    axes.set_title(
        f"The lowest of these losses is {min_loss:.4g}, at {parameter_name} {best_value:g}",
        pad=TITLE_PADDING,
    )
    axes.set(ylabel="loss")
    _configure_sweep_axis(axes, parameter_name, values)


def _configure_sweep_axis(axes: Axes, parameter_name: str, values: Sequence[float]) -> None:
    """Label the x axis with `values`, on a log scale because the parameter is a scale factor."""
    axes.set(xscale="log", xlabel=parameter_name)
    if len(values) <= MAX_LABELED_TICKS:
        axes.set_xticks(values, [f"{value:g}" for value in values])
        axes.minorticks_off()
    else:  # The default labels of a log axis use mathtext, which `save_plot` disables.
        axes.xaxis.set_major_formatter("{x:g}")
        axes.xaxis.set_minor_formatter("")
