"""The prediction, rank, entropy and loss of each row, for `ce eval --reduction none`."""

import math
from typing import NamedTuple

import numpy as np

from ce_core.arrays import FloatArray, IndexArray
from ce_core.batches import Batch
from ce_core.losses.batch_loss import BatchLoss
from ce_core.losses.config import LossConfig
from ce_core.metrics.predictions import PredictionBatch


class RowDetails(NamedTuple):
    """The values of the unmasked rows of a batch. Each field has shape (rows,)."""

    label: IndexArray  # from 0; for a target distribution, its largest entry
    prediction: IndexArray  # the top class, from 0
    confidence: FloatArray  # the probability of `prediction`
    label_probability: FloatArray
    rank: IndexArray  # of `label` among the classes, from 1
    entropy: FloatArray  # in the base of the loss
    loss: FloatArray  # with its weights


def compute_row_details(batch: Batch, config: LossConfig) -> RowDetails:
    """Describe each unmasked row of `batch` under `config`, which must not be multi-label."""
    predictions = PredictionBatch(BatchLoss(batch, config), "sum", top_k=1, bin_count=1)
    distribution = predictions.distribution
    return RowDetails(
        label=predictions.labels,
        prediction=distribution.top_class,
        confidence=predictions.confidence,
        label_probability=np.exp(-distribution.compute_nll(predictions.labels)),
        rank=predictions.compute_label_ranks() + 1,
        entropy=distribution.compute_entropy() / math.log(config.base),
        loss=predictions.losses,
    )
