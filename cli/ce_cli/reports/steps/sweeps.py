"""The softmax and the loss of one row at several temperatures."""

from collections.abc import Sequence

import numpy as np

from ce_cli.reports.steps.loss import make_point_columns
from ce_cli.reports.steps.view import StepsView
from ce_cli.writers.base import ColumnarRecords, NumberFormatter, Report, Section, deduplicate_names
from ce_core.losses.steps import LossPoint, SoftmaxSteps


def build_softmax_sweep_report(
    view: StepsView,
    temperatures: Sequence[float],
    sweep_steps: Sequence[SoftmaxSteps],
    column_names: Sequence[str],
) -> Report:
    """Build a report of one row's probabilities at each of `temperatures`.

    Args:
        view: Formats the table.
        temperatures: The values of the sweep.
        sweep_steps: The softmax at each temperature.
        column_names: The name of each class's column in CSV.
    """

    def build_sections(_formatter: NumberFormatter) -> list[Section]:
        probability_columns = [
            view.make_probability_column(steps, f"T = {temperature:g}")
            for temperature, steps in zip(temperatures, sweep_steps)
        ]
        return [
            view.build_table([view.make_score_column(sweep_steps[0].inputs), *probability_columns]),
            f"p = softmax({view.logit_formula}/T): a low T sharpens it, and a high T flattens it.",
        ]

    probabilities = [steps.p.tolist() for steps in sweep_steps]
    records = [
        {"temperature": temperature, "softmax": row}
        for temperature, row in zip(temperatures, probabilities)
    ]
    matrix = np.column_stack([temperatures, probabilities])
    columns = dict(zip(deduplicate_names(["temperature", *column_names]), matrix.T))
    return Report(
        build_sections,
        records,
        values=probabilities,
        is_list=True,
        columnar_records=ColumnarRecords(columns),
    )


def build_loss_sweep_table(
    view: StepsView, temperatures: Sequence[float], points: Sequence[LossPoint]
) -> list[Section]:
    """Tabulate the target's probability and the loss of one row at each of `temperatures`."""
    *probability_columns, loss_column = make_point_columns(view, points)
    # Under distillation the student's p is that at T = 1, so it does not vary with the sweep.
    columns = [loss_column] if view.config.teacher else [*probability_columns, loss_column]
    sweep_view = view.replace_titles([f"{temperature:g}" for temperature in temperatures])
    return [sweep_view.build_table(columns, "temperature")]
