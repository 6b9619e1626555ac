"""The report of `ce schema`: each column's type, its role and the reason."""

from collections.abc import Iterator
from itertools import groupby
from operator import itemgetter

from ce_cli.column_names import ColumnRole, infer_score_type
from ce_cli.datasets.dataset import Dataset
from ce_cli.readers.table import ColumnType
from ce_cli.schema.sample import TableSample
from ce_cli.writers.base import Record, Report, Section, TextTable

_TYPE_NAMES = frozendict(
    {
        ColumnType.NUMBER: "float",
        ColumnType.LIST: "list",
        ColumnType.TEXT: "text",
        ColumnType.BOOLEAN: "boolean",
        ColumnType.TEXT_LIST: "text list",
    }
)
_NAME_DESCRIPTIONS = frozendict(
    {
        ColumnRole.INDEX: "a row index",
        ColumnRole.LABEL: "named as labels",
        ColumnRole.LABEL_CODE: "named as labels",
        ColumnRole.ID: "named as an id",
        ColumnRole.MASK: "named as a mask",
        ColumnRole.PREDICTION: "named as a prediction",
        ColumnRole.METADATA: "named as metadata",
    }
)
_TABLE_KEYS = ("number", "column", "type", "role", "reason")
_MAX_LISTED_RUN = 20  # a longer run of similar columns is shown by its ends


def build_schema_report(dataset: Dataset, description: str) -> Report:
    """Return the role of each column of `dataset` and of its labels, above `description`."""
    records = list(_iter_role_records(dataset, "score"))
    if labels := dataset.joined.get("labels"):
        records += _iter_role_records(labels, "label")
    return Report(lambda _: [*_build_tables(records), description], records, is_list=True)


def build_profile_report(sample: TableSample) -> Report:
    """Return the type of each column of an ambiguous table, and what its name suggests."""
    records = [
        _build_record(sample, column, "unresolved", _describe_name(sample, column))
        for column in range(sample.column_count - sample.table.virtual_column_count)
    ]
    return Report(lambda _: _build_tables(records), records, is_list=True)


def _iter_role_records(dataset: Dataset, value_role: str) -> Iterator[Record]:
    """Yield a record for each column. The schema's score columns have `value_role`."""
    schema, sample = dataset.schema, dataset.schema.sample
    roles = {
        column: ("id", _describe_name(sample, column) or "text") for column in schema.id_columns
    }
    if key := dataset.join_key:
        roles |= dict.fromkeys(key.left_columns, ("id", "the join key"))
    for column in schema.mask_columns:
        roles[column] = "mask", _describe_name(sample, column) or "selected by --mask-column"
    for role, optional_column in (
        ("weight", schema.weight_column),
        ("sequence", schema.sequence_column),
    ):
        if optional_column is not None:
            roles[optional_column] = role, f"selected by --{role}-column"
    if schema.token_column is not None:
        roles[schema.token_column] = "token", "named as the tokens"
    roles |= dict.fromkeys(schema.label_columns, ("label", schema.reasons.get("label", "")))
    value_reason = schema.reasons.get("score", "the values of --labels")
    roles |= dict.fromkeys(schema.score_columns.tolist(), (value_role, value_reason))
    for column in range(sample.column_count - sample.table.virtual_column_count):
        role, reason = roles.get(column) or ("unused", _describe_name(sample, column))
        yield _build_record(sample, column, role, reason or f"not one of the {value_role}s")


def _build_record(sample: TableSample, column: int, role: str, reason: str) -> Record:
    column_type = ColumnType(sample.column_types[column])
    type_name = _TYPE_NAMES.get(column_type, "unreadable")
    if column_type == ColumnType.NUMBER and sample.is_integer[column]:
        type_name = "integer"
    return {
        "file": sample.name,
        "number": column + 1,
        "column": sample.get_name(column),
        "type": type_name,
        "role": role,
        "reason": reason,
    }


def _describe_name(sample: TableSample, column: int) -> str:
    role = sample.get_role(column)
    if infer_score_type(sample.get_name(column)) and not sample.is_categorical(column):
        return "named as a score"
    return _NAME_DESCRIPTIONS[role] if role else ""


def _build_tables(records: list[Record]) -> list[Section]:
    """Return a table of the columns of each file."""
    sections: list[Section] = []
    for file_name, file_records in groupby(records, itemgetter("file")):
        rows = []
        for _, group in groupby(file_records, itemgetter("role", "reason")):
            run = [[str(record[key]) for key in _TABLE_KEYS] for record in group]
            ellipsis = ["...", *[""] * (len(_TABLE_KEYS) - 1)]
            rows += run if len(run) <= _MAX_LISTED_RUN else [run[0], ellipsis, run[-1]]
        sections += [f"{file_name}:"] if records[0]["file"] != records[-1]["file"] else []
        sections.append(TextTable(_TABLE_KEYS, rows, "l" * len(_TABLE_KEYS)))
    return sections
