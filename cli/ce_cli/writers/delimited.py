"""CSV and TSV output."""

from collections.abc import Iterator
from typing import IO, Any, override

from ce_cli.escaping import escape_csv_cells
from ce_cli.writers.base import OutputBatch, OutputSchema, Report, Writer
from ce_cli.writers.numbers import enclose_lines, format_number_lines, to_strict_json


class DelimitedWriter(Writer):
    """Writes a header line, then one line per row or record."""

    def __init__(self, delimiter: str) -> None:
        self._delimiter = delimiter

    @override
    def write_report(self, report: Report, file: IO[bytes]) -> None:
        columns = [
            escape_csv_cells([name, *map(_format_cell, values)], self._delimiter)
            for name, values in report.to_columns().items()
        ]
        file.write("".join(self._delimiter.join(row) + "\n" for row in zip(*columns)).encode())

    @override
    def encode_batch(self, schema: OutputSchema, batch: OutputBatch) -> bytes | bytearray:
        delimiter = self._delimiter
        lines = format_number_lines(
            batch.values, missing_cell=b",", trim_integers=schema.has_integer_numbers
        )
        if delimiter != ",":
            lines = lines.replace(b",", delimiter.encode())
        if not batch.text_columns:
            return lines
        text_rows = zip(*(escape_csv_cells(column, delimiter) for column in batch.text_columns))
        line_prefixes = tuple(map(str.encode, map(delimiter.join, text_rows)))
        return enclose_lines(lines, b"%b" + delimiter.encode(), b"") % line_prefixes

    @override
    def write_rows(self, schema: OutputSchema, batches: Iterator[bytes], file: IO[bytes]) -> None:
        header = escape_csv_cells([*schema.text_names, *schema.number_names], self._delimiter)
        file.write((self._delimiter.join(header) + "\n").encode())
        file.writelines(batches)


def _format_cell(value: Any) -> str:
    """Format a record's `value` at full precision, and None as an empty cell."""
    return "" if value is None else str(to_strict_json(value))
