"""Distillation: the divergence from a teacher's softened distribution, with or without labels."""

from typing import override

from ce_core.activations.distribution import Distribution
from ce_core.activations.divergence import compute_kl_divergence
from ce_core.activations.kernel import Softmax
from ce_core.arrays import Array, FloatArray
from ce_core.batches import Batch
from ce_core.errors import InputError, attribute_errors_to
from ce_core.losses.base import Loss, LossTerm, PredictionConfig, Predictions, multiply_weight
from ce_core.losses.cross_entropy import CrossEntropy
from ce_core.validation import validate_range


class DistillationLoss(Loss):
    """alpha·T²·KL(teacher at T ‖ student at T) + (1 - alpha)·cross-entropy at T = 1.

    The factor T² makes the magnitude of the gradient independent of the `temperature` T.
    """

    incompatible_options = ("class_weights", "pos_weight", "z_loss", "focal", "clip", "multi_label")

    def __init__(self, alpha: float, temperature: float) -> None:
        self.alpha = validate_range("alpha", alpha, 0, 1)
        self.temperature = temperature

    @override
    def build_predictions(self, batch: Batch, config: PredictionConfig) -> Predictions:
        """Return the student's predictions at T = 1. Labels are optional if `alpha` is 1."""
        if self.alpha == 1 and config.label_smoothing:
            raise InputError("`label_smoothing` applies to the labels, and requires `alpha` < 1")
        config = config._replace(link=config.link._replace(temperature=1.0))
        if self.alpha == 1 and batch.labels is None:
            return Predictions(batch.scores, None, config, batch.teacher_logits)
        return super().build_predictions(batch, config)

    @override
    def build_terms(self, predictions: Predictions) -> list[LossTerm]:
        """Return the teacher's term, unless `alpha` is 0, and then the terms of the labels."""
        terms = [self._build_teacher_term(predictions)] if self.alpha else []
        if self.alpha < 1:
            terms += [
                term._replace(weight=multiply_weight(term.weight, 1 - self.alpha))
                for term in CrossEntropy().build_terms(predictions)
            ]
        return terms

    @override
    def format_formula(self, label: str | None, log_symbol: str) -> str:
        teacher_formula = f"Σ q·{log_symbol}(q/p)"
        label_formula = CrossEntropy().format_formula(label, log_symbol)
        if self.temperature != 1:
            teacher_formula = f"T^2·{teacher_formula}"
            label_formula += " at T = 1"
        if self.alpha == 1:
            return teacher_formula
        return f"{self.alpha:g}·{teacher_formula} + {1 - self.alpha:g}·({label_formula})"

    def _build_teacher_term(self, predictions: Predictions) -> LossTerm:
        assert predictions.teacher_logits is not None
        temperature = self.temperature
        student = Softmax(predictions.config.link.compute_logits(predictions.scores), temperature)
        with attribute_errors_to("teacher"):
            teacher = Softmax(predictions.teacher_logits, temperature)
        return LossTerm(
            weight=self.alpha * temperature * temperature,
            loss=TeacherDivergence(teacher),
            distribution=student,
            target=teacher.compute_probabilities(),
            temperature=temperature,
        )


class TeacherDivergence(CrossEntropy):
    """KL(teacher ‖ p): cross-entropy minus the entropy of `teacher`, with the same gradient."""

    def __init__(self, teacher: Distribution) -> None:
        self.teacher = teacher

    @override
    def compute_losses(self, distribution: Distribution, target: Array) -> FloatArray:
        return compute_kl_divergence(self.teacher, distribution)
