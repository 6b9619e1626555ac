"""The interface that every input of ce dssm implements."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

from ce_cli.datasets.dataset import Dataset, DatasetBatch
from ce_cli.datasets.descriptions import describe_queries
from ce_core.arrays import Array, BoolArray, IndexArray
from ce_core.retrieval.counts import InputCounts
from ce_core.retrieval.ranking import BatchStats
from ce_core.retrieval.scores import compute_rank_stats

# The names of the output fields that identify a row's positive and its hardest negative.
POSITIVE_ID = "positive_id"
HARDEST_ID = "hardest_id"


class GradientShape(NamedTuple):
    """The size of an input, as far as its gradient depends on it."""

    loss_count: int  # the number of losses that a reduction averages
    column_count: int  # the maximum length of a row of gradients


class GradientRows(NamedTuple):
    """Gradients with respect to scores, which are computed one batch at a time."""

    rows: Dataset  # one row for each row of output
    column_names: Sequence[str]
    vector_name: str | None  # the JSON key of a list of all columns; None if there is one column
    compute_batch: Callable[[DatasetBatch], Array]  # returns (rows, columns)


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class RetrievalDataset[Gradients = object](ABC):
    """An input in which each row ranks one positive among its negatives.

    The default implementations assume that `batch.scores` are score rows: the positive in column
    0, followed by the negatives, padded with -inf.

    Attributes:
        rows: The dataset whose batches the methods accept.
        id_fields: Which of POSITIVE_ID and HARDEST_ID `get_document_ids` returns.
    """

    row_noun: ClassVar[str] = "query"  # what a row is called in the footer
    # Whether each row is self-contained in its file, so that it can be shown step by step and its
    # gradient can be written together with those of other files.
    has_independent_rows: ClassVar[bool] = False

    rows: Dataset
    id_fields: Sequence[str] = ()

    def compute_stats(self, batch: DatasetBatch, gammas: Sequence[float]) -> BatchStats:
        """Rank the positives of `batch`, and compute their losses at each of `gammas`."""
        return BatchStats([compute_rank_stats(batch.scores, gammas)])

    def map_score_rows[T](self, batch: DatasetBatch, function: Callable[[Array], T]) -> Iterator[T]:
        """Apply `function` to the score rows that the losses of `batch` are computed from."""
        yield function(batch.scores)

    @abstractmethod
    def get_document_ids(
        self, batch: DatasetBatch, row_indices: IndexArray, hardest_indices: IndexArray
    ) -> dict[str, list[str]]:
        """Return the values of `id_fields` for the rows `row_indices` of `batch`.

        `hardest_indices` are the 1-based `RankStats.hardest_indices` of those rows.
        """

    @abstractmethod
    def measure_gradient_shape(self) -> GradientShape:
        """Return the size of this input, which may take a pass over it."""

    @abstractmethod
    def compute_gradients(self, gamma: float, scale: float, column_count: int) -> Gradients:
        """Return `scale` times the gradient of the summed loss at `gamma`, in the input's layout.

        Rows of different lengths are padded to `column_count`.
        """

    def mask_lowest_positives(self, batch: DatasetBatch) -> BoolArray | None:
        """Mark the row of each query's lowest positive in `batch`; None if it has only one row."""
        return None

    def compute_counts(self) -> InputCounts:
        """Return the totals of the input that `compute_stats` does not report."""
        return InputCounts()

    def get_loss_options(self) -> dict[str, Any]:
        """Return the contrastive options that apply to this input, by their JSON keys."""
        return {}

    def cache_rows(self) -> Self:
        """Return an equivalent dataset that is efficient for repeated passes."""
        return self

    def describe_input(self, row_count: int) -> str:
        """Describe how the input was read, given its `row_count`."""
        return describe_queries(self.rows, row_count, self.row_noun)
