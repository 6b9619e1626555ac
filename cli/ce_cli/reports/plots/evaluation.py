"""The plot of ce eval: a reliability diagram and a histogram of the losses."""

lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure

from ce_cli.reports.loss import LOSS_UNITS
from ce_cli.reports.plots.figure import BLUE, GREY, ORANGE, TITLE_PADDING
from ce_cli.writers.base import Record
from ce_core.metrics.evaluation import LOSS_HISTOGRAM_EDGES, EvaluationState, FittedEvaluation

# The area of a bin's marker, in square points, is linear in the bin's fraction of the rows.
MIN_MARKER_AREA = 12
MARKER_AREA_RANGE = 300


def draw_evaluation(
    figure: Figure,
    options: Record,
    metrics: Record,
    state: EvaluationState,
    fitted: FittedEvaluation | None,
) -> None:
    """Draw both panels of `state`, or only the histogram if it has no calibration."""
    if state.has_soft_targets or state.has_tokens:
        histogram_axes = figure.add_subplot()
    else:
        _draw_reliability_diagram(figure.add_subplot(1, 2, 1), metrics, state, fitted)
        histogram_axes = figure.add_subplot(1, 2, 2)
    _draw_loss_histogram(histogram_axes, metrics, state, LOSS_UNITS[options["base"]])


def _draw_reliability_diagram(
    axes: Axes, metrics: Record, state: EvaluationState, fitted: FittedEvaluation | None
) -> None:
    """Draw accuracy against confidence for `state`, and at the `fitted` temperature if any."""
    axes.plot([0, 1], [0, 1], "--", color=GREY, linewidth=1, label="calibrated")
    _draw_reliability_curve(axes, state, BLUE, f"input: ECE {metrics['ece']:.4f}")
    if fitted and fitted.evaluation:
        label = f"T = {metrics['temperature']:.3g}: ECE {metrics['fitted_ece']:.4f}"
        _draw_reliability_curve(axes, fitted.evaluation, ORANGE, label)
    axes.set(xlim=(0, 1), ylim=(0, 1), xlabel="confidence", ylabel="accuracy")
    axes.set_title("Reliability (larger markers have more rows)", pad=TITLE_PADDING)
    axes.legend(loc="upper left", frameon=False)


def _draw_reliability_curve(axes: Axes, state: EvaluationState, color: str, label: str) -> None:
    """Draw a curve through the calibration bins of `state`."""
    assert state.calibration_bins is not None
    _, fractions, confidences, accuracies = state.calibration_bins.compute_reliability()
    axes.plot(confidences, accuracies, color=color, label=label)
    marker_areas = MIN_MARKER_AREA + MARKER_AREA_RANGE * fractions
    axes.scatter(confidences, accuracies, marker_areas, color, clip_on=False, zorder=3)


def _draw_loss_histogram(axes: Axes, metrics: Record, state: EvaluationState, unit: str) -> None:
    """Draw the range of the loss histogram that is nonempty, with the uniform and mean losses."""
    nonempty_bins = state.loss_histogram.nonzero()[0]
    start, stop = nonempty_bins[0], nonempty_bins[-1] + 1
    counts, edges = state.loss_histogram[start:stop], LOSS_HISTOGRAM_EDGES[start : stop + 1]
    axes.stairs(counts, edges, fill=True, color=BLUE)

    uniform_loss, loss = metrics["uniform_loss"], metrics["loss"]
    if uniform_loss is not None:
        axes.axvline(
            uniform_loss, linestyle="--", color=GREY, linewidth=1, label="uniform prediction"
        )
    if metrics["reduction"] != "sum" and 0 < loss < LOSS_HISTOGRAM_EDGES[-1]:
        axes.axvline(loss, color=ORANGE, label=f"mean {loss:.4g}")
    underflow_note = "; the first bin includes all smaller losses" if start == 0 else ""
    axes.set(xscale="log", xlabel=f"loss in {unit}{underflow_note}", ylabel="rows")
    axes.set_title("Loss of each row", pad=TITLE_PADDING)
    axes.legend()
