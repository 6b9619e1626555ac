"""The output fields of individual queries: their rank, scores and document ids."""

from typing import Any

import numpy as np

from ce_cli.datasets.dataset import DatasetBatch
from ce_cli.datasets.retrieval.base import HARDEST_ID, RetrievalDataset
from ce_core.arrays import Array, IndexArray
from ce_core.metrics.counting import find_largest_indices
from ce_core.retrieval.ranking import BatchStats, RankStats


def get_rank_fields(stats: RankStats) -> dict[str, Array]:
    """Return the numeric fields of each query in `stats`, by their JSON keys.

    `hardest_negative` is 1-based, and 0 for a query whose negatives are all masked.
    """
    return {
        "rank": stats.ranks,
        "positive_score": stats.positive_scores,
        "hardest_negative": np.where(stats.negative_counts > 0, stats.hardest_indices, 0),
        "hardest_score": stats.hardest_scores,
    }


def get_id_fields(
    dataset: RetrievalDataset, batch: DatasetBatch, row_indices: IndexArray, stats: RankStats
) -> dict[str, list[str]]:
    """Return the document ids of the rows `row_indices` of `batch`, by their JSON keys.

    The id of the hardest negative is "" for a query whose negatives are all masked.
    """
    hardest_indices = np.maximum(stats.hardest_indices[row_indices], 1)
    id_fields = dataset.get_document_ids(batch, row_indices, hardest_indices)
    if HARDEST_ID in id_fields:
        for index in np.flatnonzero(stats.negative_counts[row_indices] == 0).tolist():
            id_fields[HARDEST_ID][index] = ""
    return id_fields


def find_worst_queries(
    dataset: RetrievalDataset, batch: DatasetBatch, stats: BatchStats, max_count: int
) -> list[dict[str, Any]]:
    """Return JSON records of the `max_count` queries of `batch` that have the highest loss.

    A query with several positives is represented by its lowest-scoring one.
    """
    losses = stats.average_losses()[0]
    is_eligible = dataset.mask_lowest_positives(batch)
    row_indices = np.arange(len(batch)) if is_eligible is None else np.flatnonzero(is_eligible)
    row_indices = row_indices[find_largest_indices(losses[row_indices], max_count)]
    rank_fields = get_rank_fields(stats.forward)
    id_fields = get_id_fields(dataset, batch, row_indices, stats.forward)
    return [
        {
            "place": batch.format_location(row),
            **batch.get_row_identifiers(row),
            "loss": float(losses[row]),
            **{key: values[row].item() for key, values in rank_fields.items()},
            **{key: ids[index] for key, ids in id_fields.items()},
        }
        for index, row in enumerate(row_indices.tolist())
    ]
