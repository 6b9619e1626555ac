"""Multi-label loss: each column is an independent binary problem, absent or present."""

from typing import override

import numpy as np

from ce_core.activations.links import validate_unit_interval
from ce_core.arrays import Array
from ce_core.batches import Batch
from ce_core.errors import InputError, attribute_errors_to
from ce_core.losses.base import ClassLoss, Loss, LossTerm, PredictionConfig, Predictions
from ce_core.losses.targets import validate_target


class MultiLabelLoss(Loss):
    """The sum over the columns of the sigmoid `column_loss`, as in PyTorch's BCEWithLogitsLoss.

    A class weight multiplies the loss of its column. A mean counts each entry, and not each row.
    """

    incompatible_options = ("binary", "z_loss")

    def __init__(self, column_loss: ClassLoss) -> None:
        self.column_loss = column_loss

    @override
    def build_predictions(self, batch: Batch, config: PredictionConfig) -> Predictions:
        """Return one binary prediction for each score of `batch`, in row-major order."""
        row_count, column_count = batch.scores.shape
        class_weights, pos_weight = config.class_weights, config.pos_weight
        if pos_weight is not None and len(pos_weight) > 1:
            config = config._replace(pos_weight=np.tile(pos_weight, row_count))
        return Predictions(
            batch.scores.reshape(-1, 1),
            _build_binary_targets(batch.labels, column_count, config.one_based),
            config._replace(link=config.link._replace(binary=True), class_weights=None),
            count_per_row=column_count,
            column_weights=None if class_weights is None else np.tile(class_weights, row_count),
        )

    @override
    def build_terms(self, predictions: Predictions) -> list[LossTerm]:
        try:
            return self.column_loss.build_terms(predictions)
        except InputError as error:
            if error.row is not None:  # the index of a prediction
                error.row, error.column = divmod(error.row, predictions.count_per_row)
            raise

    @override
    def format_formula(self, label: str | None, log_symbol: str) -> str:
        positive_formula = self.column_loss.format_class_formula("p", log_symbol)
        negative_formula = self.column_loss.format_class_formula("(1 - p)", log_symbol)
        return f"sum of -y·{positive_formula} - (1 - y)·{negative_formula}"


def _build_binary_targets(labels: Array | None, column_count: int, one_based: bool) -> Array:
    """Convert (rows,) class indices or (rows, columns) `labels` in [0, 1] to binary targets.

    Returns:
        (rows·columns,) class indices, or (rows·columns, 2) distributions if any label is soft.
    """
    if labels is None or labels.ndim == 1:
        class_indices = validate_target(labels, column_count, one_based)
        labels = np.arange(column_count) == class_indices[:, None]
    if labels.shape[1] != column_count:
        raise InputError(f"a target has {labels.shape[1]} entries, for {column_count} columns")
    with attribute_errors_to("labels"):
        validate_unit_interval(labels, "the label")
    hard_labels = labels.astype(np.intp, order="C").ravel()
    if labels.dtype.kind == "f" and (hard_labels != labels.ravel()).any():
        positive_probabilities = labels.astype(np.float64).ravel()
        return np.column_stack([1 - positive_probabilities, positive_probabilities])
    return hard_labels
