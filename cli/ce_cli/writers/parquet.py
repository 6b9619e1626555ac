"""Parquet output."""

from collections.abc import Iterator
from typing import IO, override

import pyarrow as pa
import pyarrow.parquet as pq

from ce_cli.writers.base import OutputBatch, OutputSchema, Report, Writer, deduplicate_names

# Parquet has an overhead per column, so a longer vector is written as one column of lists.
_MAX_VECTOR_COLUMNS = 1000


class ParquetWriter(Writer):
    """Writes one column per field or class."""

    @override
    def write_report(self, report: Report, file: IO[bytes]) -> None:
        pq.write_table(pa.table(report.to_columns()), file)

    @override
    def write_rows(
        self, schema: OutputSchema, batches: Iterator[OutputBatch], file: IO[bytes]
    ) -> None:
        list_name = schema.vector_name if len(schema.number_names) > _MAX_VECTOR_COLUMNS else None
        arrow_schema = _build_arrow_schema(schema, list_name)
        with pq.ParquetWriter(
            file, arrow_schema, use_dictionary=False, compression="none"
        ) as writer:
            for text_columns, values in batches:
                arrays = list(map(pa.array, text_columns))
                if list_name:
                    arrays.append(
                        pa.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1])
                    )
                else:  # from_pandas converts NaN to null
                    arrays += [pa.array(column, from_pandas=True) for column in values.T]
                writer.write_table(pa.table(arrays, schema=arrow_schema))


def _build_arrow_schema(schema: OutputSchema, list_name: str | None) -> pa.Schema:
    """Convert `schema` to Arrow's. With `list_name`, the numbers are one column of lists."""
    integer_names = schema.integer_names
    types = [pa.int64() if name in integer_names else pa.string() for name in schema.text_names]
    if list_name:
        names = [*schema.text_names, list_name]
        types.append(pa.list_(pa.float64(), len(schema.number_names)))
    else:
        names = [*schema.text_names, *schema.number_names]
        types += [
            pa.int64() if name in integer_names else pa.float64() for name in schema.number_names
        ]
    return pa.schema(zip(deduplicate_names(names), types))
