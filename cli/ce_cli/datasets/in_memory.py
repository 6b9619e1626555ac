"""Inputs that are loaded as one array, and then scanned in batches like any other dataset."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple, override

import numpy as np

from ce_cli.datasets.dataset import Dataset, DatasetBatch, ScanOptions
from ce_cli.datasets.fields import resolve_fields
from ce_cli.errors import CliError
from ce_cli.readers.arrays import ArrayTable, MatrixRecordBatch
from ce_cli.readers.table import SourceLocations
from ce_core.arrays import Array, IndexArray
from ce_core.batches import Batch
from ce_core.parallel import iter_slices

type CellReader = Callable[[int], list[str]]  # returns the cells of a column in a batch


class PassthroughOptions(NamedTuple):
    """What the output reports about single rows, which determines the columns to keep in memory."""

    identifies_rows: bool = False
    keep: str | None = None  # the value of --keep

    def select_columns(self, dataset: Dataset) -> list[int]:
        """Return the columns of `dataset` whose cells the output reads."""
        fields = resolve_fields(dataset, self.keep, "--keep") if self.keep else []
        columns = [field.column for field in fields if field.column is not None]
        columns += dataset.schema.group_columns
        if self.identifies_rows:
            columns += dataset.schema.passthrough_columns
        return columns


class InMemoryRecordBatch(MatrixRecordBatch):
    """Rows of a matrix, whose text cells `read_cells` supplies on demand."""

    def __init__(self, matrix: Array, locations: SourceLocations, read_cells: CellReader) -> None:
        super().__init__(matrix, locations)
        self._read_cells = read_cells

    @override
    def read_strings(self, column: int) -> list[str]:
        return self._read_cells(column)


def make_in_memory_batch(
    dataset: Dataset,
    row_slice: slice,
    scores: Array,
    locations: SourceLocations,
    read_cells: CellReader,
) -> DatasetBatch:
    """Make the batch for `row_slice` of `dataset`, from its `scores` and `locations`."""
    return DatasetBatch(
        schema=dataset.schema,
        arrays=Batch(scores),
        records=InMemoryRecordBatch(scores, locations, read_cells),
        row_slice=row_slice,
    )


def get_row_slice(batch: DatasetBatch) -> slice:
    """Return the slice of its in-memory dataset that `batch` covers."""
    assert batch.row_slice is not None
    return batch.row_slice


class InMemoryArray(NamedTuple):
    """All the scores of a dataset, with the location and some cells of each row."""

    dataset: Dataset
    array: Array  # (rows, columns), or (rows, vectors, columns)
    locations: SourceLocations
    cells: dict[int, list[str]]  # by column

    @classmethod
    def from_dataset(cls, dataset: Dataset, columns: Sequence[int]) -> InMemoryArray:
        """Load the scores of `dataset` and its cells in `columns`.

        A stored array is not copied if no cells are required. Sequences become the middle axis.
        """
        if not columns and (array := _get_stored_array(dataset)) is not None:
            return cls(dataset, array, SourceLocations.from_row_count(dataset.name, len(array)), {})

        cells: dict[int, list[str]] = {column: [] for column in columns}
        batch_scores, batch_locations, batch_starts = [], [], []
        for batch in dataset.iter_batches(extra_columns=list(cells)):
            batch_scores.append(batch.scores)
            batch_locations.append(batch.locations)
            if batch.sequence_starts is not None:
                batch_starts.append(batch.sequence_starts)
            for column, texts in cells.items():
                texts += batch.get_texts(column)
        array = np.concatenate(batch_scores)
        locations = SourceLocations.concatenate_all(batch_locations)
        if not batch_starts:
            return cls(dataset, array, locations, cells)

        start_rows = np.flatnonzero(np.concatenate(batch_starts))
        sequence_lengths = np.diff(start_rows, append=len(array))
        if len(set(sequence_lengths.tolist())) > 1:
            raise CliError(f"{dataset.name}: every query must have the same number of vectors")
        array = array.reshape(len(start_rows), -1, dataset.schema.score_count)
        return cls(dataset, array, locations[start_rows], _select_cells(cells, start_rows))

    def flatten_rows(self) -> InMemoryArray:
        """Return a 2-d array in which each vector has the line and the cells of its outer row."""
        if self.array.ndim == 2:
            return self
        vectors_per_row = math.prod(self.array.shape[1:-1])
        outer_rows = np.arange(len(self.array)).repeat(vectors_per_row)
        locations = self.locations[outer_rows]
        if locations.unit == "row":
            locations = SourceLocations.from_row_count(locations.source_name, len(outer_rows))
        array = self.array.reshape(len(outer_rows), -1)
        return InMemoryArray(self.dataset, array, locations, _select_cells(self.cells, outer_rows))

    def to_dataset(self, batch_row_count: int, **input_locations: SourceLocations) -> Dataset:
        """Return a dataset with batches of `batch_row_count` rows.

        `input_locations` locates the same rows in other files, by `InputError.input_name`.
        """

        def read_cells(rows: slice, column: int) -> list[str]:
            return self.cells[column][rows]

        def scan_batches(scan_options: ScanOptions) -> Iterator[DatasetBatch]:
            for rows in iter_slices(len(self.array), batch_row_count):
                scores, locations = self.array[rows], self.locations[rows]
                batch = make_in_memory_batch(
                    self.dataset, rows, scores, locations, partial(read_cells, rows)
                )
                locators = {name: locator[rows] for name, locator in input_locations.items()}
                yield replace(batch, locators=locators)

        shape = (len(self.array),)
        return replace(self.dataset, scan=scan_batches, shape=shape, has_sequences=False)


def _get_stored_array(dataset: Dataset) -> Array | None:
    """Return the numeric array that contains exactly the scores of `dataset`, if there is one."""
    table, schema = dataset.table, dataset.schema
    is_in_stored_order = (np.diff(schema.score_columns) > 0).all()
    if not (isinstance(table, ArrayTable) and is_in_stored_order):
        return None
    array = np.atleast_2d(table.get_row_view(dataset.first_score_column))
    return array if array.dtype.kind in "iuf" and array.shape[-1] == schema.score_count else None


def _select_cells(cells: Mapping[int, list[str]], rows: IndexArray) -> dict[int, list[str]]:
    """Select `rows` from each column of `cells`."""
    return {column: [texts[row] for row in rows.tolist()] for column, texts in cells.items()}
