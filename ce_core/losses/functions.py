"""The loss and its gradient over inputs of any size, a batch at a time."""

from collections.abc import Sequence

from ce_core.arrays import FloatArray
from ce_core.batches import Batch, BatchSource, LocatedBatch
from ce_core.losses.batch_loss import BatchLoss, MaskedBatch
from ce_core.losses.config import LossConfig
from ce_core.losses.reductions import LossState
from ce_core.parallel import concatenate_batches
from ce_core.state import map_reduce


def compute_loss_state(source: BatchSource, config: LossConfig) -> LossState:
    """Sum the losses and weights of `source` under `config`, in one pass."""
    return map_reduce(source, lambda batch: _compute_batch_state(batch, config), LossState())


def compute_sweep_states(source: BatchSource, configs: Sequence[LossConfig]) -> list[LossState]:
    """Return the result of `compute_loss_state` for each of `configs`, in one pass in all."""

    def compute_states(batch: LocatedBatch) -> list[LossState]:
        return [_compute_batch_state(batch, config) for config in configs]

    return map_reduce(source, compute_states, [LossState()] * len(configs))


def compute_denominator_state(source: BatchSource, config: LossConfig) -> LossState:
    """Sum only the row counts and weights of `source`, in a pass that computes no softmax."""

    def compute_state(batch: LocatedBatch) -> LossState:
        return LossState.from_masked_batch(MaskedBatch(batch.arrays, config))

    return map_reduce(source, compute_state, LossState())


def compute_row_losses(arrays: Batch, config: LossConfig) -> FloatArray:
    """Return (rows,) the loss of each row of `arrays`, which is 0 for an ignored row."""

    def compute_losses(rows: slice) -> FloatArray:
        batch_loss = BatchLoss(arrays.select_rows(rows), config)
        return batch_loss.scatter_rows(batch_loss.compute_losses())

    return concatenate_batches(compute_losses, arrays.scores.shape, dtype=config.precision)


def compute_row_gradients(arrays: Batch, config: LossConfig, scale: float = 1.0) -> FloatArray:
    """Return (rows, columns) `scale` times the gradient of each row's loss by its scores."""

    def compute_gradient(rows: slice) -> FloatArray:
        batch_loss = BatchLoss(arrays.select_rows(rows), config)
        return batch_loss.scatter_rows(batch_loss.compute_gradient(scale))

    shape = arrays.scores.shape
    return concatenate_batches(compute_gradient, shape, shape[1], dtype=config.precision)


def _compute_batch_state(batch: LocatedBatch, config: LossConfig) -> LossState:
    batch_loss = BatchLoss(batch.arrays, config)
    return LossState.from_losses(batch_loss, batch_loss.compute_losses(), batch)
