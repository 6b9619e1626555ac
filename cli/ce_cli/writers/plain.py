"""Plain-text tables, fitted to the line width."""

from typing import override
lazy import shutil
lazy import textwrap

from ce_cli.writers.base import LINE_WIDTH, OutputSchema, TextTable
from ce_cli.writers.layout import fit_table
from ce_cli.writers.tables import TableWriter

_CONTINUATION_INDENT = 2  # of a wrapped line, relative to its first line
_PREVIEW_ROW_COUNT = 20
_MIN_PREVIEW_COLUMN_COUNT = 3
_PREVIEW_COLUMN_WIDTH = 14  # a number such as -1.23457e-05, and the gap after it


class PlainTableWriter(TableWriter):
    """Writes aligned plain text."""

    tabulate_format = "plain"

    @override
    def _wrap_line(self, line: str) -> list[str]:
        if len(line) <= LINE_WIDTH:
            return [line]
        if line[:1].isdigit() and line[1:3] == ". ":  # an item of a numbered list
            indent = len("1. ")
        else:
            indent = len(line) - len(line.lstrip()) + _CONTINUATION_INDENT
        return textwrap.wrap(
            line,
            LINE_WIDTH,
            subsequent_indent=" " * indent,
            break_long_words=False,
            break_on_hyphens=False,
        )

    @override
    def _split_table(self, table: TextTable) -> list[TextTable]:
        return fit_table(table, LINE_WIDTH)


class PreviewWriter(PlainTableWriter):
    """Writes only the first rows and columns of per-row output, for a terminal."""

    @override
    def _get_display_limits(self, schema: OutputSchema) -> tuple[float, int]:
        terminal_capacity = shutil.get_terminal_size().columns // _PREVIEW_COLUMN_WIDTH
        column_count = max(_MIN_PREVIEW_COLUMN_COUNT, terminal_capacity - len(schema.text_names))
        return _PREVIEW_ROW_COUNT, min(len(schema.number_names), column_count)

    @override
    def _split_table(self, table: TextTable) -> list[TextTable]:
        return fit_table(table, max(LINE_WIDTH, shutil.get_terminal_size().columns))
