"""The groups of a result: their keys and state, and how they are merged and stored."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from ce_cli.errors import CliError, quote_text
from ce_cli.results.migration import REQUIRED_SUM_KEYS
from ce_cli.writers.base import ColumnarRecords, Record
from ce_core.arrays import IndexArray
from ce_core.losses.reductions import Reduction
lazy from ce_cli.datasets.group_keys import KEY_SEPARATOR, join_cells, normalize_cell, split_key
lazy from ce_cli.datasets.groups import GroupedDataset
lazy from ce_core.metrics.base import ROW_COUNT, UNMASKED_COUNT, MetricCollection
lazy from ce_core.metrics.grouping import GroupedState, merge_grouped_states


class GroupedResult(NamedTuple):
    """The state of each group of --by."""

    title: str  # what the rows are grouped by
    keys: Sequence[str]  # by group id, which is the order of first appearance
    state: GroupedState
    is_by_sequence_index: bool = False  # whether the keys number the sequences of one input

    @classmethod
    def from_dataset(cls, dataset: GroupedDataset, state: GroupedState) -> Self:
        """Pair the keys of `dataset` with the `state` from a complete pass over it."""
        return cls(dataset.title, list(dataset.keys), state, dataset.is_by_sequence_index)

    @classmethod
    def merge_results(cls, results: Sequence[Self]) -> Self:
        """Merge `results` by group key, in time linear in their total number of groups."""
        title = results[0].title
        is_by_sequence_index = any(result.is_by_sequence_index for result in results)
        cells_by_result = _split_keys(results)
        if is_by_sequence_index:
            _renumber_sequences(cells_by_result, title.split(KEY_SEPARATOR).index("sequence"))

        keys: list[str] = []
        ids_by_cells: dict[tuple[str, ...], int] = {}

        def get_group_id(cells: list[str]) -> int:
            group_id = ids_by_cells.setdefault(tuple(map(normalize_cell, cells)), len(keys))
            if group_id == len(keys):
                keys.append(join_cells(cells))
            return group_id

        def iter_aligned_states() -> Iterator[GroupedState]:
            for result, key_cells in zip(results, cells_by_result):
                if len(set(result.keys)) < len(result.keys):  # two classes may have the same name
                    raise CliError(f"cannot merge the groups of --by {title}: a key repeats")
                group_ids = np.fromiter(map(get_group_id, key_cells), np.intp)
                yield from _split_repeated_ids(result.state, group_ids)

        state = merge_grouped_states(iter_aligned_states())
        return cls(title, keys, state, is_by_sequence_index)

    def compute_records(
        self, metrics: MetricCollection[Any], reduction: Reduction
    ) -> ColumnarRecords:
        """Return the key, row counts and `metrics` of each group that has an unmasked row."""
        row_counts = self.state[ROW_COUNT].astype(int)
        unmasked_counts = self.state[UNMASKED_COUNT].astype(int)
        columns = {
            "group": np.array(self.keys, object),
            "rows": row_counts,
            "ignored": row_counts - unmasked_counts,
            **metrics.compute_result(self.state, reduction),
        }
        return ColumnarRecords(columns).select_rows(unmasked_counts > 0)

    def to_record(self) -> Record:
        """Return the JSON object `group_sums`."""
        return {
            "by": self.title,
            "keys": self.keys,
            "counts_sequences": self.is_by_sequence_index,
            **serialize_grouped_state(self.state),
        }

    @classmethod
    def from_record(cls, stored: Record, metrics: MetricCollection[Any]) -> Self:
        """Read the JSON object `group_sums`, which holds the state of `metrics`."""
        keys = list(map(str, stored["keys"]))
        state = deserialize_grouped_state(stored, metrics, len(keys))
        return cls(str(stored["by"]), keys, state, bool(stored["counts_sequences"]))


def _split_keys(results: Sequence[GroupedResult]) -> list[list[list[str]]]:
    """Return the cells of each key of each of `results`.

    Release 0.2.0 did not quote cells. Such a key takes the cells of the quoted key that has the
    same text without its quotes.
    """
    if KEY_SEPARATOR not in results[0].title:
        return [[[key] for key in result.keys] for result in results]
    cells_by_key = {key: split_key(key) for result in results for key in result.keys}
    quoted_keys: dict[str, list[str]] = {}
    for key, cells in cells_by_key.items():
        if '"' in key and join_cells(cells) == key:
            quoted_keys.setdefault(KEY_SEPARATOR.join(cells), []).append(key)
    for unquoted_key, keys in quoted_keys.items():
        cells = cells_by_key.get(unquoted_key, [])
        is_quoted = join_cells(cells) == unquoted_key and len(cells) == len(cells_by_key[keys[0]])
        if cells and not is_quoted:
            if len(keys) > 1:
                raise CliError(
                    f"the group {quote_text(unquoted_key)} of an older result may be "
                    f"{' or '.join(map(quote_text, keys))}; compute that result again"
                )
            cells_by_key[unquoted_key] = cells_by_key[keys[0]]
    return [[cells_by_key[key].copy() for key in result.keys] for result in results]


def _renumber_sequences(cells_by_result: list[list[list[str]]], cell_index: int) -> None:
    """Offset the sequence at `cell_index` of each key, since each result has its own sequences."""
    next_sequence = 0
    for key_cells in cells_by_result:
        offset = next_sequence
        for cells in key_cells:
            sequence = offset + int(cells[cell_index])
            cells[cell_index] = str(sequence)
            next_sequence = max(next_sequence, sequence + 1)


def _split_repeated_ids(state: GroupedState, group_ids: IndexArray) -> Iterator[GroupedState]:
    """Yield the entries of `state` under `group_ids`, in parts whose ids are distinct.

    An id repeats if an older result has separate groups for 1 and 1.0.
    """
    entries = np.arange(len(group_ids))
    while True:
        distinct_ids, first_indices = np.unique(group_ids[entries], return_index=True)
        arrays = {field: array[entries[first_indices]] for field, array in state.arrays.items()}
        yield GroupedState(arrays, distinct_ids)
        entries = np.delete(entries, first_indices)
        if not len(entries):
            return


def serialize_grouped_state(state: GroupedState) -> Record:
    """Return the fields of `state` by section and key, each with an entry for each group."""
    stored: Record = {"sums": {}, "spreads": {}}
    for field, array in state.arrays.items():
        stored[field.section][field.key] = field.serialize_value(array)
    return stored


def deserialize_grouped_state(
    stored: Record, metrics: MetricCollection[Any], group_count: int
) -> GroupedState:
    """Read the fields of `metrics` that `stored` has, each with `group_count` entries."""
    arrays = {}
    for field in metrics.fields:
        section = stored[field.section]
        if field.key in section or field.key in REQUIRED_SUM_KEYS:
            array = arrays[field] = field.deserialize_value(section[field.key])
            if len(array) != group_count:
                raise ValueError(f"{len(array)} sums for {group_count} groups")
    return GroupedState(arrays)
