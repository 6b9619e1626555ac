"""JSON and JSON Lines output."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import IO, override

import orjson

from ce_cli.writers.base import OutputBatch, OutputSchema, Report, Writer, deduplicate_names
from ce_cli.writers.numbers import enclose_lines, format_number_lines, to_strict_json


class JsonLinesWriter(Writer):
    """Writes one JSON object per line."""

    writes_field_names = True

    @override
    def write_report(self, report: Report, file: IO[bytes]) -> None:
        file.writelines(orjson.dumps(to_strict_json(record)) + b"\n" for record in report.records)

    @override
    def encode_batch(self, schema: OutputSchema, batch: OutputBatch) -> bytes:
        # Rows are filled into a %-template, which is faster than serializing a dict for each.
        lines = format_number_lines(
            batch.values, infinity_quote=b'"', trim_integers=schema.has_integer_numbers
        )
        number_keys = [schema.vector_name] if schema.vector_name else schema.number_names
        keys = [
            orjson.dumps(name).replace(b"%", b"%%")
            for name in deduplicate_names([*schema.text_names, *number_keys])
        ]
        member_templates = [key + b":%b" for key in keys]
        columns: list[Iterable[bytes]] = [
            map(str.encode, column) if name in schema.integer_names else _encode_strings(column)
            for name, column in zip(schema.text_names, batch.text_columns)
        ]
        if schema.vector_name:
            prefix = b"{" + b",".join([*member_templates[:-1], keys[-1] + b":["])
            return enclose_lines(lines, prefix, b"]}") % tuple(chain.from_iterable(zip(*columns)))

        cells = bytes(lines).replace(b",", b" ").split()
        column_count = len(schema.number_names)
        columns += [cells[column::column_count] for column in range(column_count)]
        row_template = b"{" + b",".join(member_templates) + b"}\n"
        return b"".join(row_template % row for row in zip(*columns))

    @override
    def write_rows(self, schema: OutputSchema, batches: Iterator[bytes], file: IO[bytes]) -> None:
        file.writelines(batches)


class JsonWriter(JsonLinesWriter):
    """Writes one JSON document: an object, or a list of objects."""

    @override
    def write_report(self, report: Report, file: IO[bytes]) -> None:
        document = report.records if report.is_list else report.records[0]
        file.write(orjson.dumps(to_strict_json(document), option=orjson.OPT_INDENT_2) + b"\n")

    @override
    def write_rows(self, schema: OutputSchema, batches: Iterator[bytes], file: IO[bytes]) -> None:
        prefix = b"[\n"
        for lines in batches:
            file.write(prefix + lines[:-1].replace(b"\n", b",\n"))
            prefix = b",\n"
        file.write(b"\n]\n")


def _encode_strings(strings: Sequence[str]) -> list[bytes]:
    """Encode each of `strings` as a JSON string."""
    # orjson allocates kilobytes per call, so encode one indented list and split it into its lines.
    json_list = orjson.dumps(list(strings), option=orjson.OPT_INDENT_2)
    return json_list.removeprefix(b"[\n  ").removesuffix(b"\n]").split(b",\n  ")
