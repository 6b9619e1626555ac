"""Escaping of user-supplied text for terminals and spreadsheets."""

import re
from collections.abc import Sequence

# C0 and C1 controls, line and paragraph separators, bidirectional controls and surrogates.
_CONTROL_PATTERN = "[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]"
# A spreadsheet evaluates a cell that starts with = or @, and one that starts with + or - unless
# the remainder is a single word or number.
_FORMULA = re.compile(r"[\t\r]|\s*(?:[=@]|[-+](?![\w.-]*$|[\d.]+[eE]\+\d+$))")
# Substrings that may require escaping, where NUL stands for a cell boundary.
_ESCAPE_TRIGGERS = (*'"\r\n\t=@+', "\0-", "\0 ", " \0", "\0#")


def decode_argument(argument: str) -> str:
    """Decode as UTF-8 the bytes of a command-line `argument` that the locale could not decode."""
    return argument.encode(errors="surrogateescape").decode(errors="backslashreplace")


def escape_control_characters(text: str) -> str:
    """Replace the control characters in `text` with backslash escapes."""
    if text.isprintable():
        return text
    return re.sub(_CONTROL_PATTERN, lambda match: ascii(match[0])[1:-1], text)


def escape_csv_cells(cells: Sequence[str], delimiter: str) -> Sequence[str]:
    """Escape formulas in `cells`, and quote the cells that need it in a file with `delimiter`."""
    joined = "\0".join(["", *cells, ""])
    if not any(trigger in joined for trigger in (delimiter, *_ESCAPE_TRIGGERS)):
        return cells
    needs_quotes = re.compile(f'[{delimiter}"\r\n]|^[# ]| $')
    escaped_cells = ("'" + cell if _FORMULA.match(cell) else cell for cell in cells)
    return [
        '"' + cell.replace('"', '""') + '"' if needs_quotes.search(cell) else cell
        for cell in escaped_cells
    ]


def unescape_formula(cell: str) -> str:
    """Remove from `cell` the apostrophe that `escape_csv_cells` prepends to a formula."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell, 1) else cell
