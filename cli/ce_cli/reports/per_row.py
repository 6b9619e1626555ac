"""Output with one row for each input row, written while it is computed."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

from ce_cli.datasets.dataset import Dataset, DatasetBatch
from ce_cli.datasets.descriptions import describe_dataset
from ce_cli.datasets.fields import (
    SEQUENCE_FIELDS,
    RowField,
    include_fields,
    make_column_field,
    resolve_fields,
)
from ce_cli.errors import CliError
from ce_cli.writers.base import OutputBatch, OutputSchema, Writer
from ce_cli.writers.destination import Destination
from ce_core.arrays import Array

# Maps a batch to its (rows, ...) results, or to an `OutputBatch` if they include text columns.
type BatchTransform = Callable[[DatasetBatch], Array | OutputBatch]


class PerRowOutput(NamedTuple):
    """A command's definition of its per-row output.

    Attributes:
        make_header: Returns the schema of the result columns for a dataset.
        make_transform: Returns the function that computes the results for a dataset's batches.
        format_footer: Describes a dataset, given the number of rows written.
        cost: The memory factor that sets the batch size, or None for the writer's.
        filter_rows: Drops the rows of a dataset that have no output, or None to write all.
    """

    make_header: Callable[[Dataset], OutputSchema]
    make_transform: Callable[[Dataset], BatchTransform]
    format_footer: Callable[[Dataset, int], str] = describe_dataset
    cost: int | None = None
    filter_rows: Callable[[Dataset], Dataset] | None = None


def write_per_row_output(
    datasets: Iterator[Dataset],
    per_row: PerRowOutput,
    destination: Destination,
    keep: str | None,
    multiple_inputs: bool,
) -> None:
    """Write the results for every row of `datasets`, preceded by the row's passthrough columns.

    Args:
        datasets: The inputs, which are opened one at a time and must have the same columns.
        per_row: The result columns, and how to compute them.
        destination: The output file and format.
        keep: The value of --keep, which names further passthrough columns.
        multiple_inputs: Whether there are several datasets, which adds a `file` column.
    """
    first_dataset = next(datasets)
    is_inline = first_dataset.source.inline_text is not None
    writer = destination.create_row_writer(is_inline)

    def build_schema(dataset: Dataset) -> OutputSchema:
        fields = _select_passthrough_fields(dataset, keep, writer)
        row_shape = None if multiple_inputs or per_row.filter_rows else dataset.shape
        return _extend_schema(per_row.make_header(dataset), fields, row_shape, multiple_inputs)

    schema = build_schema(first_dataset)

    def encode_dataset(dataset: Dataset) -> Iterator[Any]:
        if dataset is not first_dataset and build_schema(dataset) != schema:
            raise CliError(f"{dataset.name} does not have the same columns as {first_dataset.name}")
        fields = _select_passthrough_fields(dataset, keep, writer)
        transform = per_row.make_transform(dataset)

        def encode_batch(batch: DatasetBatch) -> Any:
            text_columns = [field.get_texts(batch) for field in fields]
            if multiple_inputs and writer.writes_text_columns:
                text_columns.insert(0, [dataset.name] * len(batch))
            results = transform(batch)
            if isinstance(results, OutputBatch):
                output_batch = OutputBatch([*text_columns, *results.text_columns], results.values)
            else:
                output_batch = OutputBatch(text_columns, results.reshape(len(batch), -1))
            return writer.encode_batch(schema, output_batch)

        memory_factor = per_row.cost or writer.memory_factor
        rows = include_fields(dataset, fields)  # numbers the positions before any row is dropped
        if per_row.filter_rows:
            rows = per_row.filter_rows(rows)
        return rows.map_batches(encode_batch, memory_factor)

    has_footer = not (multiple_inputs or is_inline)
    format_footer = partial(per_row.format_footer, first_dataset) if has_footer else None
    encoded_batches = chain.from_iterable(map(encode_dataset, chain([first_dataset], datasets)))
    destination.write_rows(
        writer, schema._replace(is_inline=is_inline, format_footer=format_footer), encoded_batches
    )


def make_class_header(dataset: Dataset, vector_name: str, class_axis: int = -1) -> OutputSchema:
    """Return a schema with one column for each class of `dataset`.

    The columns form the list `vector_name` in JSON, and lie along `class_axis` in an array.
    """
    classes = dataset.schema.classes
    column_names = classes.names or [f"class_{name}" for name in classes.display_names]
    if dataset.schema.binary:
        class_axis = -1
    return OutputSchema((), column_names, vector_name, class_axis=class_axis)


def get_sweep_column_names(metric_name: str, values: Sequence[float]) -> list[str]:
    """Return `metric_name` alone, or suffixed with each of `values` if there are several."""
    if len(values) == 1:
        return [metric_name]
    return [f"{metric_name}_{value:.15g}" for value in values]


def _select_passthrough_fields(
    dataset: Dataset, keep: str | None, writer: Writer
) -> list[RowField]:
    """Return the id, text, sequence and `keep` fields of `dataset` that `writer` can write."""
    if not writer.writes_text_columns:
        return []
    fields = [make_column_field(dataset, column) for column in dataset.schema.passthrough_columns]
    if writer.writes_field_names and dataset.has_sequences:
        column_names = {field.name for field in fields}
        fields += [RowField(name) for name in SEQUENCE_FIELDS if name not in column_names]
    if keep:
        fields += resolve_fields(dataset, keep, "--keep")
    return list(dict.fromkeys(fields))


def _extend_schema(
    result_schema: OutputSchema,
    fields: Sequence[RowField],
    row_shape: tuple[int, ...] | None,
    multiple_inputs: bool,
) -> OutputSchema:
    """Add the `file` column, the passthrough `fields` and `row_shape` to `result_schema`."""
    # Writers recognize columns by name, so a passthrough column must not share a result's.
    result_names = {*result_schema.text_names, *result_schema.integer_names}
    if not result_schema.vector_name:
        result_names.update(result_schema.number_names)
    field_names = [
        f"{field.name}_" if field.name in result_names else field.name for field in fields
    ]
    file_names = ["file"] if multiple_inputs else []
    index_names = [field.name for field in fields if field.column is None]

    class_axis = result_schema.class_axis
    if row_shape is None and class_axis:
        class_axis = -1  # The rows are flattened, so the input's axis numbers do not apply.
    return result_schema._replace(
        text_names=[*file_names, *field_names, *result_schema.text_names],
        integer_names=[*result_schema.integer_names, *index_names],
        row_shape=row_shape,
        class_axis=class_axis,
    )
