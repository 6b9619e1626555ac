"""Excel workbooks. A sheet is converted to CSV, whose reader finds the titles and the header."""

import csv
import io
import re
import zipfile
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import batched
from typing import IO, Any

from python_calamine import (
    CalamineError,
    CalamineSheet,
    CalamineWorkbook,
    CellError,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from ce_cli import limits
from ce_cli.errors import CliError, EmptyInputError, format_names
from ce_cli.readers.csv.table import CsvTable
from ce_cli.readers.source import ByteStream, Source
from ce_cli.readers.table import ReadOptions, Table

_CELL_REFERENCE = re.compile(rb"""r\s*=\s*["']([A-Za-z]{1,9}[0-9]{1,10})["']""")
_ROWS_PER_WRITE = 100
_MAX_EXACT_INTEGER = 2**53


def open_table(source: Source, file: IO[bytes], read_options: ReadOptions) -> Table:
    """Open a sheet of the workbook in `file`, which has the bytes of `source`."""
    _validate_size(source.name, file)
    file.seek(0)
    try:
        sheet = _select_sheet(source, CalamineWorkbook.from_filelike(file))
    except CalamineError as error:
        raise CliError(f"{source.name}: this workbook is truncated or corrupt: {error}") from None
    text = io.BytesIO()
    text.writelines(_iter_csv_chunks(source.name, sheet))
    text.seek(0)
    return CsvTable(ByteStream(source.name, text.read), replace(read_options, delimiter=","))


def _validate_size(source_name: str, file: IO[bytes]) -> None:
    """Check the limits on the workbook in `file`, before calamine allocates a dense sheet."""
    archive = zipfile.ZipFile(file)
    members = [info for info in archive.infolist() if info.filename.endswith(".xml")]
    if sum(info.file_size for info in members) > limits.MAX_WORKBOOK_BYTES:
        raise _make_size_error(source_name)
    for info in members:
        row_count, column_count = _measure_extent(archive.open(info))
        if row_count * column_count > limits.MAX_SHEET_CELLS:
            raise CliError(
                f"{source_name}: a sheet spans {row_count:,} rows and {column_count:,} columns, "
                f"which exceeds the limit of {limits.MAX_SHEET_CELLS:,} cells; save it as CSV"
            )


def _make_size_error(source_name: str) -> CliError:
    return CliError(
        f"{source_name}: the workbook exceeds the limit of "
        f"{limits.MAX_WORKBOOK_BYTES // limits.MIB} MiB uncompressed; save the sheet as CSV"
    )


def _measure_extent(xml: IO[bytes]) -> tuple[int, int]:
    """Return the largest row and column number of the cell references in `xml`."""
    row_count, column_names, tail = 0, set(), b""
    for chunk in iter(partial(xml.read, limits.MIB), b""):
        references = b" ".join(_CELL_REFERENCE.findall(tail + chunk)).upper()
        rows = set(references.translate(None, bytes(range(ord("A"), ord("Z") + 1))).split())
        row_count = max([row_count, *map(int, rows)])
        column_names.update(references.translate(None, b"0123456789").split())
        tail = chunk[chunk.rfind(b"<") :]
    return row_count, max(map(_parse_column_name, column_names), default=0)


def _parse_column_name(name: bytes) -> int:
    """Return the 1-based number of the column `name`: A is 1, and AA is 27."""
    return sum((letter - ord("A") + 1) * 26**power for power, letter in enumerate(name[::-1]))


def _select_sheet(source: Source, workbook: CalamineWorkbook) -> CalamineSheet:
    """Return the sheet that `source` names, or else the only visible one that has cells.

    The name moves from `source.member` to `source.sheet`, since the rest selects columns.
    """
    load_sheet = partial(workbook.get_sheet_by_name, load_merged_cells=False)
    name, _, columns = (source.member or "").partition(":")  # a sheet's name has no colon
    if source.sheet is None and name in workbook.sheet_names:
        source.sheet, source.member, source.name = name, columns or None, f"{source.name}:{name}"
    if source.sheet is not None:
        return load_sheet(source.sheet)
    sheets = [
        sheet
        for metadata in workbook.sheets_metadata
        if metadata.typ == SheetTypeEnum.WorkSheet
        and metadata.visible == SheetVisibleEnum.Visible
        and (sheet := load_sheet(metadata.name)).start
    ]
    if not sheets:
        raise EmptyInputError(f"{source.name}: no visible sheet has cells")
    if len(sheets) > 1:
        raise CliError(
            f"{source.name}: the workbook has the sheets "
            f"{format_names([sheet.name for sheet in sheets])}; select one as {source.path}:SHEET"
        )
    return sheets[0]


def _iter_csv_chunks(source_name: str, sheet: CalamineSheet) -> Iterator[bytes]:
    """Yield `sheet` as CSV from its first row, so that line numbers are row numbers."""
    if sheet.start is None:
        return
    byte_count = 0
    all_rows: Iterator[list[Any]] = sheet.iter_rows(preserve_errors=True)
    for rows in batched(all_rows, _ROWS_PER_WRITE, strict=False):
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerows(map(_convert_cell, row) for row in rows)
        byte_count += text.tell()
        if byte_count > limits.MAX_WORKBOOK_BYTES:  # cells can share one long string
            raise _make_size_error(source_name)
        yield text.getvalue().encode()


def _convert_cell(cell: Any) -> Any:
    """Return `cell` as Excel shows it. Excel stores an integer, such as a label, as a float."""
    if type(cell) is float:
        return int(cell) if cell.is_integer() and abs(cell) <= _MAX_EXACT_INTEGER else cell
    return cell.value if type(cell) is CellError else cell
