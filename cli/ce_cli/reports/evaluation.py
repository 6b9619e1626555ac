"""The presentation of a result of ce eval."""

from typing import override

lazy from matplotlib.figure import Figure

from ce_cli.reports.loss import build_infinite_loss_note
from ce_cli.reports.result_view import ResultView
from ce_cli.reports.titles import format_class_title
from ce_cli.results.evaluation import EvalResult
from ce_cli.writers.base import NumberFormatter, Record, Section
lazy from ce_cli.reports.evaluation_tables import EvaluationTableData, build_evaluation_sections
lazy from ce_cli.reports.plots.evaluation import draw_evaluation


class EvalView(ResultView[EvalResult]):
    """The metrics, calibration, classes and highest losses of an evaluation."""

    result_type = EvalResult
    table_metrics = (
        "rows",
        "loss",
        "standard_error",
        "perplexity",
        "accuracy",
        "auroc",
        "brier",
        "ece",
        "temperature",
        "fitted_loss",
    )
    group_table_metrics = ("loss", "standard_error", "perplexity", "accuracy", "auroc", "ece")

    @override
    def build_sections(self, formatter: NumberFormatter) -> list[Section]:
        result = self.result
        table_data = EvaluationTableData(
            result.name, result.options, result.compute_metrics(), result.state, result.fitted
        )
        sections = build_evaluation_sections(table_data, formatter)
        return [*sections, *build_infinite_loss_note(result.state.loss)]

    @override
    def build_record(self) -> Record:
        record, options = super().build_record(), self.result.options
        for row in () if self.result.state.has_tokens else record["worst"]:
            row["label_name"] = format_class_title(options, row["label"])
            row["prediction_name"] = format_class_title(options, row["prediction"])
        return record

    @override
    def draw_plot(self, figure: Figure) -> None:
        result = self.result
        metrics = result.compute_metrics()
        draw_evaluation(figure, result.options, metrics, result.state, result.fitted)
