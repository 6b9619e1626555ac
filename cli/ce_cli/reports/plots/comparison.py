"""The plot of ce compare: a histogram of the KL, and a joint histogram of both models' losses."""

import numpy as np
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure

from ce_cli.reports.loss import LOSS_UNITS
from ce_cli.reports.plots.figure import BLUE, GREY, ORANGE, TITLE_PADDING
from ce_cli.writers.base import Record
from ce_core.metrics.comparison import LOSS_BIN_COUNT, LOSS_BIN_EDGES, ComparisonState
from ce_core.metrics.comparison_summary import ComparisonSummary
from ce_core.metrics.counting import SparseCounter
from ce_core.metrics.quantiles import EXTREME_BIN, compute_bin_centers

KL_BIN_COUNT = 40
KL_RANGE_MARGIN = 1.1  # This factor gives the bins a width even if all rows have the same KL.
MIN_COLOR_RANGE = 10  # The logarithmic color scale spans at least one decade.


def draw_comparison(
    figure: Figure, options: Record, summary: ComparisonSummary, state: ComparisonState
) -> None:
    """Draw the KL histogram of `state` and, if the rows have labels, its joint loss histogram."""
    unit = LOSS_UNITS[options["base"]]
    if state.has_tokens:
        _draw_joint_loss_histogram(figure.add_subplot(), state.loss_pairs, unit)
        return
    panel_count = 2 if options["labels"] else 1
    _draw_kl_histogram(figure.add_subplot(1, panel_count, 1), summary, state.divergences, unit)
    if options["labels"]:
        _draw_joint_loss_histogram(figure.add_subplot(1, 2, 2), state.loss_pairs, unit)


def _draw_kl_histogram(
    axes: Axes, summary: ComparisonSummary, histogram: SparseCounter, unit: str
) -> None:
    """Draw `histogram` on a log axis, whose label counts the rows with a KL of 0 or infinity."""
    is_in_range = np.abs(histogram.keys) < EXTREME_BIN
    if is_in_range.any():
        centers = compute_bin_centers(histogram.keys[is_in_range])
        edges = np.geomspace(
            centers[0] / KL_RANGE_MARGIN, centers[-1] * KL_RANGE_MARGIN, KL_BIN_COUNT + 1
        )
        axes.hist(centers, edges.tolist(), weights=histogram.counts[is_in_range], color=BLUE)
        axes.set_xscale("log")
        quantiles = [
            ("median", summary.kl_median, GREY),
            ("99th percentile", summary.kl_p99, ORANGE),
        ]
        for name, value, color in quantiles:
            if value and value < np.inf:
                axes.axvline(value, color=color, label=f"{name} {value:.3g}")
        if axes.lines:
            axes.legend(frameon=False)

    x_label = f"KL(A ‖ B) in {unit}"
    for key, description in ((-EXTREME_BIN, "0"), (EXTREME_BIN, "infinite")):
        if row_count := histogram.counts[histogram.keys == key].sum():
            x_label += f"; {row_count:,} rows are {description}"
    axes.set(xlabel=x_label, ylabel="rows")
    axes.set_title("Divergence of each row", pad=TITLE_PADDING)


def _draw_joint_loss_histogram(axes: Axes, histogram: SparseCounter, unit: str) -> None:
    """Draw `histogram`, whose keys are bin_a·LOSS_BIN_COUNT + bin_b, with the line B = A."""
    bins_a, bins_b = np.divmod(histogram.keys, LOSS_BIN_COUNT)
    counts = np.full((LOSS_BIN_COUNT, LOSS_BIN_COUNT), np.nan)
    counts[bins_b, bins_a] = histogram.counts
    max_count = max(int(histogram.counts.max()), MIN_COLOR_RANGE)
    mesh = axes.pcolormesh(
        LOSS_BIN_EDGES, LOSS_BIN_EDGES, counts, cmap="viridis_r", norm="log", vmin=1, vmax=max_count
    )

    first_bin = min(bins_a.min(), bins_b.min())
    last_bin = max(bins_a.max(), bins_b.max())
    limits = (LOSS_BIN_EDGES[first_bin], LOSS_BIN_EDGES[last_bin + 1])
    axes.plot(limits, limits, "--", color=GREY, linewidth=1)
    axes.set(xscale="log", yscale="log", xlim=limits, ylim=limits)
    axes.set(xlabel=f"loss of A in {unit}", ylabel="loss of B")
    axes.set_title("Paired losses (below the line, B is better)", pad=TITLE_PADDING)
    axes.figure.colorbar(mesh, ax=axes, label="rows")
