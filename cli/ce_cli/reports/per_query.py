"""The rows of ce dssm --reduction none."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ce_cli.datasets.dataset import DatasetBatch
from ce_cli.datasets.retrieval.base import HARDEST_ID, RetrievalDataset
from ce_cli.datasets.retrieval.query_fields import get_id_fields, get_rank_fields
from ce_cli.reports.per_row import get_sweep_column_names
from ce_cli.writers.base import OutputBatch, OutputSchema

_LOSS_ONLY_FORMATS = ("value", "npy")  # they have no column names


class QueryRowBuilder(NamedTuple):
    """Builds each query's losses and, if the format names its columns, its rank, ids and scores."""

    dataset: RetrievalDataset
    gammas: Sequence[float]
    format_name: str | None

    def build_schema(self) -> OutputSchema:
        """Return the columns of `build_batch`."""
        loss_names = get_sweep_column_names("loss", self.gammas)
        if self.format_name in _LOSS_ONLY_FORMATS:
            return OutputSchema((), loss_names)
        number_names = [*loss_names, *self._rank_field_names]
        integer_names = ["rank", "hardest_negative"]
        return OutputSchema(self.dataset.id_fields, number_names, integer_names=integer_names)

    def build_batch(self, batch: DatasetBatch) -> OutputBatch:
        """Return an output row for each row of `batch`."""
        stats = self.dataset.compute_stats(batch, self.gammas)
        losses = stats.average_losses().T
        if self.format_name in _LOSS_ONLY_FORMATS:
            return OutputBatch([], losses)
        id_fields = get_id_fields(self.dataset, batch, np.arange(len(batch)), stats.forward)
        rank_fields = get_rank_fields(stats.forward)
        number_columns = [losses, *(rank_fields[name] for name in self._rank_field_names)]
        return OutputBatch(list(id_fields.values()), np.column_stack(number_columns))

    @property
    def _rank_field_names(self) -> list[str]:
        """The column order. A preview shows only the first few, so a redundant index goes last."""
        if HARDEST_ID in self.dataset.id_fields:
            return ["rank", "hardest_score", "positive_score", "hardest_negative"]
        return ["rank", "hardest_negative", "hardest_score", "positive_score"]
