"""The output of `-f value`: numbers with no header."""

from collections.abc import Iterator
from typing import IO, override

import numpy as np

from ce_cli.writers.base import OutputBatch, OutputSchema, Report, Writer
from ce_cli.writers.numbers import format_number_lines


class ValueWriter(Writer):
    """Writes one line of comma-separated numbers per row."""

    writes_text_columns = False

    @override
    def write_report(self, report: Report, file: IO[bytes]) -> None:
        if line_count := len(report.values):
            values = np.array(report.values).reshape(line_count, -1)
            file.write(format_number_lines(values, trim_integers=values.dtype.kind == "i"))

    @override
    def encode_batch(self, schema: OutputSchema, batch: OutputBatch) -> bytearray:
        return format_number_lines(batch.values)

    @override
    def write_rows(self, schema: OutputSchema, batches: Iterator[bytes], file: IO[bytes]) -> None:
        file.writelines(batches)
