"""The mergeable sums of a loss, and the reductions that follow from them."""

from typing import Annotated, Any, Literal, NamedTuple

import numpy as np

from ce_core.arrays import Array, find_first_true
from ce_core.batches import LocatedBatch
from ce_core.errors import InputError
from ce_core.losses.batch_loss import MaskedBatch
from ce_core.state import Count, ExactNumber, ExactSum, First, round_to_float, sum_exactly

type Reduction = Literal["mean", "row-mean", "sum", "none"]


def validate_summary_reduction(reduction: Reduction) -> Reduction:
    """Return `reduction`, which must reduce the losses of the rows to one value."""
    if reduction not in ("mean", "row-mean", "sum"):
        raise InputError(f"`reduction` must be mean, row-mean or sum here, not {reduction!r}")
    return reduction


class LossState(NamedTuple):
    """The sums from which every reduction follows. See `ce_core.state` for merging."""

    row_count: Annotated[int, Count("rows")] = 0  # the ignored rows included
    ignored_count: Annotated[int, Count("ignored")] = 0
    loss_sum: Annotated[ExactNumber, ExactSum("loss_sum")] = 0
    weight_sum: Annotated[ExactNumber, ExactSum("weight_sum")] = 0
    # The location of the first row whose loss is infinite.
    first_infinite: Annotated[str | None, First("first_infinite")] = None
    # The number of predictions in a row, which a mean counts separately.
    count_per_row: Annotated[int, First()] = 1

    @classmethod
    def from_losses(
        cls, masked_batch: MaskedBatch, losses: Array, located_batch: LocatedBatch | None = None
    ) -> LossState:
        """Return the state of `masked_batch`, whose unmasked rows have `losses`.

        `located_batch` has the same rows, and provides the location of an infinite loss.
        """
        loss_sum = sum_exactly(losses)
        first_infinite = None
        if located_batch and isinstance(loss_sum, float):  # a finite sum is a Fraction
            (unmasked_row,) = find_first_true(np.isinf(losses))
            first_infinite = located_batch.format_location(masked_batch.get_row_index(unmasked_row))
        return cls.from_masked_batch(masked_batch, loss_sum, first_infinite)

    @classmethod
    def from_masked_batch(
        cls, masked_batch: MaskedBatch, loss_sum: ExactNumber = 0, first_infinite: str | None = None
    ) -> LossState:
        """Return a state with the row counts and weights of `masked_batch`, which need no loss."""
        unmasked_count = len(masked_batch.unmasked.scores)
        ignored_count = masked_batch.row_count - unmasked_count
        weights = masked_batch.compute_denominator_weights()
        count_per_row = masked_batch.predictions.count_per_row
        weight_sum = count_per_row * (unmasked_count if weights is None else sum_exactly(weights))
        return cls(
            masked_batch.row_count,
            ignored_count,
            loss_sum,
            weight_sum,
            first_infinite,
            count_per_row,
        )

    @property
    def unmasked_count(self) -> int:
        """The number of rows that are not ignored."""
        return self.row_count - self.ignored_count

    @property
    def prediction_count(self) -> int:
        """The number of predictions in the rows that are not ignored."""
        return self.unmasked_count * self.count_per_row

    def get_denominator(self, reduction: Reduction) -> ExactNumber:
        """Return the number by which `reduction` divides the sum of the losses."""
        if reduction in ("sum", "none"):
            return 1
        if reduction not in ("mean", "row-mean"):
            raise InputError(f"`reduction` must be mean, row-mean, sum or none, not {reduction!r}")
        if not self.unmasked_count:
            cause = "every row is ignored" if self.row_count else "there are no rows"
            raise InputError(f"{cause}, so the mean is undefined")
        if reduction == "row-mean":
            return self.prediction_count
        if not self.weight_sum:
            raise InputError("every row that is not ignored has weight 0, so the mean is undefined")
        return self.weight_sum

    def compute_scale(self, reduction: Reduction) -> float:
        """Return the factor that `reduction` applies to each row's loss and gradient."""
        return round_to_float(1 / self.get_denominator(reduction))

    def compute_loss(self, reduction: Reduction = "mean") -> float:
        """Return the loss under `reduction`, rounded once."""
        denominator = self.get_denominator(reduction)
        return round_to_float(self.loss_sum if denominator == 1 else self.loss_sum / denominator)

    def compute_metrics(self, reduction: Reduction) -> dict[str, Any]:
        """Return the loss under `reduction` and its sums, by JSON key."""
        return {
            "loss": self.compute_loss(reduction),
            "reduction": reduction,
            "rows": self.row_count,
            "ignored": self.ignored_count,
            "loss_sum": round_to_float(self.loss_sum),
            "weight_sum": round_to_float(self.weight_sum),
            "first_infinite": self.first_infinite,
        }
