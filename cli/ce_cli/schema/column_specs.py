"""The syntax of options that select columns: names, numbers from 1, ranges, `first` and `last`."""

import re
from collections.abc import Sequence

import numpy as np

from ce_cli.errors import CliError, quote_text
from ce_core.arrays import IndexArray
lazy from ce_cli.schema.sample import TableSample

_MAX_LISTED_NAMES = 12  # more columns are written as ranges
_RANGE = re.compile(r"(?:number:)?(?P<single>\d{1,9})|(?P<first>\d{0,9})-(?P<last>\d{0,9})")
_RESERVED_NAME = re.compile(r"\d*|-.*|.*,.*|(?:name|number):.*")


def parse_column_spec(sample: TableSample, spec: str, option: str) -> IndexArray:
    """Return the columns of `sample` that `spec`, the value of `option`, selects, in its order."""
    items = [spec] if spec in sample.names else [item.strip() for item in spec.split(",")]
    columns = np.concatenate([_parse_item(sample, item, option) for item in items])
    if np.bincount(columns).max() > 1:
        raise CliError(f"{option} {quote_text(spec)} selects a column twice")
    return columns


def format_column_spec(names: Sequence[str], columns: list[int]) -> str:
    """Return a spec for `columns`: by name if they are few and unambiguous, otherwise by number."""
    if names and len(columns) <= _MAX_LISTED_NAMES:
        selected = [names[column].strip() for column in columns]
        folded = [name.strip().casefold() for name in names]
        if all(_is_usable_name(name) and folded.count(name.casefold()) == 1 for name in selected):
            return ",".join(selected)
    has_numeric_names = any(
        name.strip().isdigit() and name.strip() != str(number)
        for number, name in enumerate(names, 1)
    )
    prefix = "number:" if has_numeric_names else ""
    runs = np.split(columns, np.flatnonzero(np.diff(columns) != 1) + 1)
    return ",".join(
        f"{run[0] + 1}-{run[-1] + 1}" if len(run) > 1 else f"{prefix}{run[0] + 1}" for run in runs
    )


def _parse_item(sample: TableSample, item: str, option: str) -> IndexArray:
    by_name = sample.find_by_name(item.removeprefix("name:"))
    by_number = _parse_range(item, sample.column_count - sample.table.virtual_column_count)
    if len(by_name) > 1:
        raise CliError(
            f"{sample.name}: {len(by_name)} columns are named {quote_text(item)}; give a number"
        )
    if by_name and by_number and item.isdigit() and by_name != list(by_number):
        raise CliError(
            f"{sample.name}: {item} is the name of column {by_name[0] + 1} and the number of "
            f"another; in {option}, write name:{item} or number:{item}"
        )
    if not (by_name or by_number):
        raise CliError(
            f"{sample.name}: {option} {quote_text(item)} is not a column; "
            f"{sample.describe_columns()}"
        )
    return np.array(by_name or by_number)


def _parse_range(item: str, column_count: int) -> range:
    """Return the columns that `item` selects by number, which are none if it is out of range."""
    item = {"first": "1", "last": str(column_count)}.get(item, item)
    if not (match := _RANGE.fullmatch(item)):
        return range(0)
    first = int(match["single"] or match["first"] or 1)
    last = int(match["single"] or match["last"] or column_count)
    return range(first - 1, last) if 1 <= first <= last <= column_count else range(0)


def _is_usable_name(name: str) -> bool:
    return name.isprintable() and not _RESERVED_NAME.fullmatch(name)
