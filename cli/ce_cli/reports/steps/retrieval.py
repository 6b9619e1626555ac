"""The steps of the DSSM loss for one query."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from ce_cli.errors import CliError, format_count
from ce_cli.reports.steps.activations import build_naive_comparison
from ce_cli.reports.steps.view import StepsColumn, StepsView
from ce_cli.writers.base import NumberFormatter, Section
from ce_core.activations.links import Link
from ce_core.arrays import Array
from ce_core.losses.config import LossConfig
from ce_core.losses.steps import SoftmaxSteps, compute_softmax_steps
from ce_core.retrieval.scores import compute_rank_stats, compute_score_gradients


class QuerySteps(NamedTuple):
    """The intermediate values of one query's loss, -ln softmax(gamma·scores)[0].

    Attributes:
        view: Formats tables with a row for each document.
        gamma: The scale of the scores.
        softmax: The steps from the scores to P(D|Q).
        score_name: "cosine" if the scores are in the range of a cosine, and otherwise "score".
        loss: The loss in nats.
    """

    view: StepsView
    gamma: float
    softmax: SoftmaxSteps
    score_name: str
    loss: float

    @classmethod
    def from_scores(
        cls, scores: Array, gamma: float, names: Sequence[str], formatter: NumberFormatter
    ) -> Self:
        """Compute the steps for the (documents,) `scores`, positive first; `names` may be empty."""
        if names and len(names) != len(scores):
            raise CliError(
                f"--names has {format_count(len(names), 'name')} for {len(scores)} documents"
            )
        titles = names or ["D+", *(f"D{index}-" for index in range(1, len(scores)))]
        stats = compute_rank_stats(scores[None], [gamma])
        return cls(
            view=StepsView(titles, LossConfig(), formatter),
            gamma=gamma,
            softmax=compute_softmax_steps(scores, Link(temperature=1 / gamma)),
            score_name="cosine" if stats.is_cosine else "score",
            loss=float(stats.losses[0, 0]),
        )

    @property
    def logit_symbol(self) -> str:
        """The input of softmax, as it appears in formulas."""
        return f"γ·{self.score_name}"

    def make_exp_column(self) -> StepsColumn:
        """Format exp(gamma·score) for each document."""
        return self.view.make_unnormalized_column(self.softmax, self.logit_symbol)

    def make_probability_column(self) -> StepsColumn:
        """Format P(D|Q) for each document."""
        return self.view.make_probability_column(self.softmax, "P(D|Q)")

    def make_gradient_column(self) -> StepsColumn:
        """Format the derivative of the loss with respect to each score."""
        gradient = compute_score_gradients(self.softmax.inputs[None], self.gamma)[0]
        return self.view.make_column(f"dL/d{self.score_name}", gradient)


def build_query_table(query: QuerySteps, show_gradient: bool) -> list[Section]:
    """Build a table with a row for each document of `query`, and the equation of the loss."""
    view = query.view
    columns = [
        view.make_column(query.score_name, query.softmax.inputs),
        view.make_column(query.logit_symbol, query.softmax.scaled_logits),
        query.make_exp_column(),
        query.make_probability_column(),
    ]
    if show_gradient:
        columns.append(query.make_gradient_column())
    equation = f"loss = -ln P(D+|Q) = {view.format_number(query.loss)}"
    return [view.build_table(columns, "document"), equation]


def build_gamma_sweep_table(queries: Sequence[QuerySteps]) -> list[Section]:
    """Build a table with a row for each of `queries`, which differ only in gamma."""
    view = queries[0].view.replace_titles([f"{query.gamma:g}" for query in queries])
    columns = [
        StepsColumn("P(D+|Q)", [query.make_probability_column().cells[0] for query in queries]),
        view.make_column("loss", np.array([query.loss for query in queries])),
    ]
    formula = "loss = -ln P(D+|Q), where P(D|Q) = softmax(γ·score)"
    return [view.build_table(columns, "gamma"), formula]


def build_query_steps(query: QuerySteps, show_gradient: bool) -> list[Section]:
    """Build the numbered steps from the scores of `query` to its loss, with values substituted."""
    loss = query.view.format_number(query.loss)
    sections: list[Section] = [
        _format_score_step(query),
        _format_exp_step(query),
        _format_normalization_step(query),
        f"4. The loss is -ln P(D+|Q) = -ln({_format_positive_probability(query)}) = {loss}",
    ]
    if show_gradient:
        sections.append(_format_gradient_step(query))
    return sections + build_naive_comparison(
        query.view, "softmax", query.softmax, "document", query.logit_symbol
    )


def _format_score_step(query: QuerySteps) -> str:
    """Format step 1, which lists the scores."""
    similarity = "cosine similarity" if query.score_name == "cosine" else "score"
    heading = f"1. The {similarity} of the query with each document, the positive first"
    return _format_step(query, heading, [f"{score:.15g}" for score in query.softmax.inputs])


def _format_exp_step(query: QuerySteps) -> str:
    """Format step 2, which scales and exponentiates the scores."""
    softmax = query.softmax
    if softmax.is_exp_representable:
        heading = f"2. Multiply by γ = {query.gamma:g} and exponentiate"
        shift = ""
    else:
        heading = f"2. Multiply by γ = {query.gamma:g}, subtract the maximum and exponentiate"
        shift = f" - {_format_operand(softmax.max_logit)}"

    equations = []
    exp_cells = query.make_exp_column().cells
    for score, exponent, exp_cell in zip(softmax.inputs, softmax.exponents, exp_cells):
        substituted = f"exp({query.gamma:g}·{_format_operand(score)}{shift})"
        # The cell of an underflowed value is exp(exponent), which must not be repeated.
        expressions = dict.fromkeys([substituted, f"exp({exponent:g})", exp_cell])
        equations.append(" = ".join(expressions))
    return _format_step(query, heading, equations)


def _format_normalization_step(query: QuerySteps) -> str:
    """Format step 3, which divides the exponentials by their sum."""
    _, exp_cells, exp_sum = query.make_exp_column()
    heading = f"3. Divide by the sum, {' + '.join(exp_cells)} = {exp_sum}, to get P(D|Q)"
    equations = [
        f"{exp_cell} / {exp_sum} = {probability}"
        for exp_cell, probability in zip(exp_cells, query.make_probability_column().cells)
    ]
    return _format_step(query, heading, equations)


def _format_gradient_step(query: QuerySteps) -> str:
    """Format step 5, which computes gamma·(P - y)."""
    negative_probabilities = query.make_probability_column().cells[1:]
    residuals = [
        f"{_format_positive_probability(query)} - 1",
        *(f"{probability} - 0" for probability in negative_probabilities),
    ]
    column = query.make_gradient_column()
    heading = f"5. The gradient is {column.header} = γ·(P - y), where y is 1 for the positive"
    equations = [
        f"{query.gamma:g}·({residual}) = {derivative}"
        for residual, derivative in zip(residuals, column.cells)
    ]
    return _format_step(query, heading, equations)


def _format_step(query: QuerySteps, heading: str, equations: Sequence[str]) -> str:
    """Join `heading` and an indented line of `equations` for each document."""
    lines = [f"   {title}: {equation}" for title, equation in zip(query.view.titles, equations)]
    return "\n".join([heading, *lines])


def _format_positive_probability(query: QuerySteps) -> str:
    """Format P(D+|Q), as "1 - x" where rounding it to 1 would suggest a loss of 0."""
    probabilities = query.softmax.p
    negative_mass = float(probabilities[1:].sum())
    if negative_mass and float(query.view.format_number(probabilities[0])) == 1:
        return f"1 - {query.view.format_number(negative_mass)}"
    return query.make_probability_column().cells[0]


def _format_operand(value: float) -> str:
    """Format `value` in full, in parentheses if it is negative."""
    return f"({value:.15g})" if value < 0 else f"{value:.15g}"
