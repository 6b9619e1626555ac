"""Relevance judgments: a column of a run, or a separate file such as TREC's qrels."""

from typing import NamedTuple

import numpy as np

from ce_cli.column_names import to_snake_case
from ce_cli.datasets.parsing import TableHandle
from ce_cli.errors import CliError, quote_text
from ce_cli.readers.hashing import HashIndex
from ce_cli.readers.numbers import parse_number
from ce_cli.readers.source import Source
from ce_cli.readers.strings import StringColumn
from ce_cli.readers.table import (
    ColumnSelection,
    ColumnType,
    ReadOptions,
    RecordBatch,
    SourceLocations,
)
from ce_cli.schema.join_keys import normalize_key_column
from ce_cli.schema.options import InputOptions
from ce_cli.schema.retrieval.patterns import GRADES
from ce_cli.schema.retrieval.runs import RunSchema, infer_qrels_schema
from ce_cli.schema.sample import TableSample, is_integer_valued
from ce_core.arrays import Array, BoolArray, FloatArray
lazy from ce_cli.datasets.retrieval.nested_scores import build_nested_table

# The last cells of a line that is either a judgment or a header of column numbers.
_NUMBERED_HEADERS = (("0", "1", "2"), ("1", "2", "3"))


class Judgments(NamedTuple):
    """The contents of a file of judgments."""

    source_name: str
    query_ids: set[str]  # of every query that has a judgment, relevant or not
    first_ids: tuple[str, str]  # the first query and document, for error messages
    relevant_pairs: HashIndex  # hashes of (query id, document id)
    has_opaque_ids: bool  # whether both the run and the judgments are TREC files or nested JSON

    def mask_relevant(self, pair_hashes: Array) -> BoolArray:
        """Return a mask of the `pair_hashes` that are judged relevant."""
        return self.relevant_pairs.find_indices(pair_hashes) >= 0


def read_judgments(source: Source, options: InputOptions, run_schema: RunSchema) -> Judgments:
    """Read the judgments in `source`. Without a relevance column, every pair is relevant."""
    sample = _sample_judgments(source, options)
    query_column, document_column, grade_column = infer_qrels_schema(sample, options, run_schema)
    auxiliary = [document_column] if grade_column is None else [document_column, grade_column]
    selection = ColumnSelection(primary=np.array([query_column]), auxiliary=auxiliary)

    is_trec = not sample.names and sample.column_count == 4
    is_opaque = (run_schema.is_trec or run_schema.sample.table.has_opaque_ids) and (
        is_trec or sample.table.has_opaque_ids
    )
    query_ids: set[str] = set()
    first_ids = None
    hash_batches, relevance_batches, location_batches = [], [], []
    for load_batch in sample.table.iter_batch_loaders(selection):
        records = load_batch()
        row_count = len(records.locations)
        if not row_count:
            continue
        queries = read_ids(sample, records, query_column, is_opaque)
        documents = read_ids(sample, records, document_column, is_opaque)
        unique_rows, _ = queries.find_unique()
        query_ids.update(queries.decode_rows(unique_rows))
        first_ids = first_ids or (_decode_first_row(queries), _decode_first_row(documents))
        hash_batches.append(documents.compute_hashes(queries.compute_hashes()))
        if grade_column is None:
            relevance_batches.append(np.ones(row_count, bool))
        else:
            relevance_batches.append(read_grades(sample, records, grade_column) > 0)
        location_batches.append(records.locations)
    assert first_ids  # an empty table has no sample

    pair_hashes, is_relevant = np.concatenate(hash_batches), np.concatenate(relevance_batches)
    if not is_relevant.any():
        raise CliError(f"{sample.name}: no document is relevant: no grade is above 0")
    relevant_pairs = HashIndex(pair_hashes[is_relevant])
    judgments = Judgments(sample.name, query_ids, first_ids, relevant_pairs, is_opaque)
    is_conflict = judgments.mask_relevant(pair_hashes) & ~is_relevant
    if is_conflict.any():
        locations = SourceLocations.concatenate_all(location_batches)
        location = locations(int(is_conflict.argmax()))
        raise CliError(f"{location}: this document is also judged relevant to the same query")
    return judgments


def read_ids(
    sample: TableSample, records: RecordBatch, column: int, is_opaque: bool
) -> StringColumn:
    """Read the ids in `column` of `records`, none of which may be empty.

    They are normalized unless `is_opaque`: for trec_eval, 12 and 12.0 are different documents.
    """
    ids = records.read_string_column(column)
    if not is_opaque:
        ids = normalize_key_column(ids)
    is_empty = ids.starts == ids.ends
    if is_empty.any():
        location = records.locations(int(is_empty.argmax()), sample.table.describe_column(column))
        raise CliError(f"{location}: the id is empty")
    return ids


def read_grades(sample: TableSample, records: RecordBatch, column: int) -> FloatArray:
    """Read the relevance grades in `column` of `records`: above 0 is relevant, NaN is unjudged."""
    if sample.column_types[column] == ColumnType.NUMBER:
        grades: FloatArray = records.read_numbers(np.array([column]))[:, 0].astype(np.float64)
    else:
        cells = records.read_string_column(column)
        unique_rows, inverse_indices = cells.find_unique()
        unique_grades = [_parse_grade(cell) for cell in cells.decode_rows(unique_rows)]
        grades = np.array(unique_grades, np.float64)[inverse_indices]
    is_integer = is_integer_valued(grades) & np.isfinite(grades)
    is_valid = is_integer | np.isnan(grades)
    if not is_valid.all():
        row = int(is_valid.argmin())
        location = records.locations(row, sample.table.describe_column(column))
        cell = quote_text(records.read_strings(column)[row])
        raise CliError(f"{location}: a relevance must be an integer, true or false, not {cell}")
    return grades


def _parse_grade(cell: str) -> float:
    """Parse a number or a word such as "yes". Return infinity if `cell` is neither."""
    number = parse_number(cell)
    return GRADES.get(to_snake_case(cell), np.inf) if number is None else number


def _decode_first_row(strings: StringColumn) -> str:
    """Return row 0 of `strings`."""
    return strings.decode_rows(np.arange(1))[0]


def _sample_judgments(source: Source, options: InputOptions) -> TableSample:
    """Sample `source`, without taking a first line such as `q1 0 d1 1` for a header."""

    def read_sample(header: bool | None) -> TableSample:
        read_options = ReadOptions(
            header=header,
            encoding=options.encoding,
            is_row_count_checked=True,
            build_document_table=lambda *arguments: build_nested_table(
                "relevance", True, *arguments
            ),
        )
        table = TableHandle(source.enable_replay(), read_options).table
        if table.column_names:
            table = table.select_class_axis(None) or table
        return TableSample(table)

    sample = read_sample(header=None)
    names = sample.names
    ends_with_grade = names and names[-1].strip() and parse_number(names[-1]) is not None
    if not ends_with_grade:
        return sample
    if tuple(names[-3:]) in _NUMBERED_HEADERS:
        raise CliError(
            f"{sample.name}: the first line could be a header; remove it or name the columns"
        )
    return read_sample(header=False)
