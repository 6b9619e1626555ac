"""The columns and tables from which the steps of one row are built."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

from ce_cli.datasets.dataset import Dataset
from ce_cli.writers.base import NumberFormatter, TextTable
from ce_cli.writers.destination import Destination
from ce_core.arrays import Array
from ce_core.losses.config import LossConfig
from ce_core.losses.steps import SoftmaxSteps

LOGARITHM_NAMES = frozendict({math.e: "ln", 2: "log2", 10: "log10"})
UNNORMALIZED_DECIMALS = 2  # Exponentials before normalization are large, so they need fewer.


class StepsColumn(NamedTuple):
    """A formatted table column. `total` is its cell in the sum row, if it has one."""

    header: str
    cells: Sequence[str]
    total: str = ""


class StepsView(NamedTuple):
    """Formats the intermediate values of one input row as columns and tables.

    Attributes:
        titles: The title of each table row, which is a class name unless replaced.
        config: The loss configuration, resolved for the input.
        formatter: Rounds the numbers.
    """

    titles: Sequence[str]
    config: LossConfig
    formatter: NumberFormatter

    @classmethod
    def from_dataset(cls, dataset: Dataset, config: LossConfig, destination: Destination) -> Self:
        """Create the view for the single row of `dataset`."""
        return cls(
            titles=dataset.schema.classes.display_names,
            config=dataset.resolve_config(config),
            formatter=NumberFormatter(destination.digits),
        )

    @property
    def logit_symbol(self) -> str:
        """The symbol for the input of softmax: z, or s if a temperature or a softcap applies."""
        return "z" if self.config.temperature == 1 and not self.config.softcap else "s"

    @property
    def logit_formula(self) -> str:
        """The formula of the input of softmax, before the division by the temperature."""
        if self.config.link.is_explicit:
            return "ln p"
        return "C·tanh(z/C)" if self.config.softcap else "z"

    @property
    def skips_softmax(self) -> bool:
        """Whether the input consists of probabilities that the loss uses unchanged."""
        return self.config.link.is_explicit and self.config.temperature == 1

    def replace_titles(self, titles: Sequence[str]) -> Self:
        """Return a view whose table rows are named by `titles`."""
        return self._replace(titles=titles)

    def format_number(self, value: float) -> str:
        """Format `value` with the decimals of a steps table."""
        return self.formatter.format_fixed(value)

    def make_column(self, header: str, values: Array) -> StepsColumn:
        """Format the one-dimensional `values` as a column without a total."""
        return StepsColumn(header, [self.format_number(value) for value in values.tolist()])

    def make_exp_column(
        self, header: str, values: Array, exponents: Array, decimals: int = 3
    ) -> StepsColumn:
        """Format `values` = exp(`exponents`) and their sum. An underflow is shown as exp(x)."""
        cells = []
        for value, exponent in zip(values.tolist(), exponents.tolist()):
            if value == 0 and exponent != -math.inf:
                cells.append(f"exp({exponent:.6g})")
            else:
                cells.append(self.formatter.format_fixed(value, decimals))
        return StepsColumn(header, cells, self.formatter.format_fixed(values.sum(), decimals))

    def make_probability_column(self, steps: SoftmaxSteps, header: str = "p") -> StepsColumn:
        """Format the probabilities of `steps` and their sum."""
        return self.make_exp_column(header, steps.p, steps.log_p)

    def make_unnormalized_column(self, steps: SoftmaxSteps, symbol: str) -> StepsColumn:
        """Format exp(`symbol`), shifted by the maximum if it is outside the range of float64."""
        exponent = symbol if steps.is_exp_representable else f"{symbol} - max"
        return self.make_exp_column(
            f"exp({exponent})", steps.exp, steps.exponents, UNNORMALIZED_DECIMALS
        )

    def make_score_column(self, scores: Array) -> StepsColumn:
        """Format the input `scores`, under the name of their type."""
        if self.config.from_logprobs:
            return self.make_column("input ln p", scores)
        return self.make_column("input p" if self.config.from_probs else "logit", scores)

    def make_logit_columns(self, steps: SoftmaxSteps) -> list[StepsColumn]:
        """Format the input scores and, if they differ, the scaled logits."""
        columns = [self.make_score_column(steps.inputs)]
        if self.logit_symbol == "s":
            divisor = "" if self.config.temperature == 1 else "/T"
            header = f"s = {self.logit_formula}{divisor}"
            columns.append(self.make_column(header, steps.scaled_logits))
        return columns

    def make_softmax_columns(self, steps: SoftmaxSteps) -> list[StepsColumn]:
        """Format the logits and, unless softmax is skipped, their exponentials."""
        columns = self.make_logit_columns(steps)
        if not self.skips_softmax:
            columns.append(self.make_unnormalized_column(steps, self.logit_symbol))
        return columns

    def build_table(self, columns: Sequence[StepsColumn], title_header: str = "class") -> TextTable:
        """Build a table with a row for each title, and a sum row if any column has a total."""
        rows = list(zip(self.titles, *(column.cells for column in columns)))
        if any(column.total for column in columns):
            rows.append(("sum", *(column.total for column in columns)))
        return TextTable([title_header, *(column.header for column in columns)], rows)

    def get_score_titles(self, score_count: int) -> Sequence[str]:
        """Return the titles of the classes that have a score: under --binary, only class 1."""
        return self.titles[-score_count:]
