"""The steps of the KL divergence between two inline rows."""

import math

import numpy as np

from ce_cli.reports.loss import LOSS_UNITS
from ce_cli.reports.steps.view import LOGARITHM_NAMES, StepsView
from ce_cli.writers.base import Section, TextTable
from ce_core.arrays import apply_weights
from ce_core.metrics.model_pair import ModelPair


def build_divergence_sections(view: StepsView, pair: ModelPair) -> list[Section]:
    """Build the table and the equation of the KL of `pair`, and its losses if it has labels."""
    config = view.config
    kl = view.format_number(pair.kl[0])
    formula = f"Σ p·{LOGARITHM_NAMES[config.base]}(p/q)"
    if config.multi_label:
        formula = f"the mean over the columns of {formula}"
    lines = [f"KL(A ‖ B) = {formula} = {kl} {LOSS_UNITS[config.base]}"]
    if pair.losses:
        loss_a, loss_b = (losses[0] for losses in pair.losses)
        lines.append(
            f"loss: A {view.format_number(loss_a)}, B {view.format_number(loss_b)}, "
            f"B - A = {view.format_number(loss_b - loss_a)}"
        )
    equations = "\n".join(lines)
    return [equations] if config.multi_label else [_build_term_table(view, pair), equations]


def _build_term_table(view: StepsView, pair: ModelPair) -> TextTable:
    """Tabulate p, q, log(p/q) and p·log(p/q) for each class."""
    log_p, log_q = (
        distribution.to_softmax().compute_log_probabilities()[0]
        for distribution in pair.distributions
    )
    # A class that both models mask has -inf - -inf, and contributes 0.
    log_ratios = np.where(log_p == log_q, 0, log_p - log_q) / math.log(view.config.base)
    ratio_formula = f"{LOGARITHM_NAMES[view.config.base]}(p/q)"
    term_column = view.make_column(f"p·{ratio_formula}", apply_weights(np.exp(log_p), log_ratios))
    columns = [
        view.make_exp_column("p (A)", np.exp(log_p), log_p),
        view.make_exp_column("q (B)", np.exp(log_q), log_q),
        view.make_column(ratio_formula, log_ratios),
        term_column._replace(total=view.format_number(pair.kl[0])),
    ]
    return view.build_table(columns)
