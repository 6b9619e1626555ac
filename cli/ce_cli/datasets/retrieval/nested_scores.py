"""Runs and judgments as `{query: {document: value}}` JSON, as BEIR, ranx and pytrec_eval use."""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any, override

import numpy as np
import pyarrow as pa

from ce_cli.column_names import matches_name
from ce_cli.errors import CliError, quote_text
from ce_cli.readers.arrow import ArrowReader, ArrowTable
from ce_cli.readers.fields import FieldPath
from ce_cli.readers.table import ReadOptions, Table
from ce_cli.schema.retrieval import patterns
from ce_core.parallel import iter_slices

type NestedScores = dict[str, dict[str, Any]]


class _NestedScoresReader(ArrowReader):
    """The rows (query_id, doc_id, `value_name`) of `document`, in memory."""

    format_name = "JSON"

    def __init__(self, document: NestedScores, value_name: str) -> None:
        groups = document.values()
        query_indices = np.repeat(np.arange(len(groups)), list(map(len, groups)))
        self._batch = pa.record_batch(
            {
                "query_id": pa.array(list(document), pa.large_string()).take(query_indices),
                "doc_id": pa.array(list(chain.from_iterable(groups)), pa.large_string()),
                value_name: np.fromiter(chain.from_iterable(map(dict.values, groups)), float),
            }
        )
        self.schema, self.row_count = self._batch.schema, len(self._batch)

    @override
    def iter_batches(
        self, columns: Sequence[int], paths: Sequence[FieldPath], batch_size: int
    ) -> Iterator[Sequence[pa.Array]]:
        for rows in iter_slices(self.row_count, batch_size):
            yield self._batch.select(columns)[rows].columns


def build_nested_table(
    value_name: str, is_run: bool, source_name: str, document: dict[str, Any]
) -> Table | None:
    """Build the table of `document`, or return None if it is not keyed by query and document.

    Args:
        value_name: The name of the column of values.
        is_run: Whether the options show that the input has a row for each candidate.
        source_name: The name of the input in messages.
        document: The JSON object.
    """
    if set(map(type, document.values())) != {dict} or _is_data_frame(document, is_run):
        return None
    for query, values in document.items():
        if not set(map(type, values.values())) <= {float, int, bool}:
            key = next(key for key, value in values.items() if not isinstance(value, float | int))
            raise CliError(
                f"{source_name}, query {quote_text(query)}, document {quote_text(key)}: "
                f"{quote_text(values[key])} is not a number"
            )
    try:
        table = ArrowTable(source_name, _NestedScoresReader(document, value_name), ReadOptions())
    except (OverflowError, UnicodeError) as error:
        raise CliError(f"{source_name}: a value or an id is invalid: {error}") from None
    table.has_opaque_ids = True
    return table


def _is_data_frame(document: NestedScores, is_run: bool) -> bool:
    """Return whether `document` is pandas' orient="columns" or "index", whose keys repeat."""
    first, *others = document.values()
    if any(isinstance(value, list | dict) for value in first.values()):
        return True
    if any(other.keys() != first.keys() for other in others):
        return False
    # All queries of a run may have the same documents, but then no key names a query column.
    keys = chain(document, first) if others else ()
    return not is_run or any(matches_name("|".join(patterns.QUERY), key) for key in keys)
