"""The text keys of the groups of --by, and which spellings denote the same group."""

import re
from collections.abc import Sequence

KEY_SEPARATOR = ", "  # between the cells of a key, and between the column names of a title

_INTEGRAL_FLOAT = re.compile(r"(-?\d+)\.0+")
_BOOLEANS = frozendict({"True": "true", "TRUE": "true", "False": "false", "FALSE": "false"})
_CELL = re.compile(r'(?:"((?:[^"]|"")*)"|(.*?)), ', re.DOTALL)


def normalize_cell(cell: str) -> str:
    """Return `cell` as it is compared: 1.0 is 1 and True is true, since file formats differ."""
    if match := _INTEGRAL_FLOAT.fullmatch(cell):
        return match[1]
    return _BOOLEANS.get(cell, cell)


def join_cells(cells: Sequence[str]) -> str:
    """Return the key of `cells`. Among several, one that could be misread is quoted as in CSV."""
    if len(cells) == 1:
        return cells[0]
    return KEY_SEPARATOR.join(
        '"' + cell.replace('"', '""') + '"' if KEY_SEPARATOR in cell or cell[:1] == '"' else cell
        for cell in cells
    )


def split_key(key: str) -> list[str]:
    """Return the two or more cells that `join_cells` joined into `key`."""
    matches = _CELL.findall(key + KEY_SEPARATOR)
    return [quoted.replace('""', '"') or plain for quoted, plain in matches]
