"""The options under which an input gets the schema of a dataset with no inference."""

import shlex
from collections.abc import Iterable
from typing import Any

from ce_cli.datasets.dataset import Dataset
from ce_cli.errors import Suggestion
from ce_cli.readers.csv.table import CsvTable
from ce_cli.schema.column_specs import format_column_spec
from ce_cli.schema.options import DEFAULT_IGNORE_INDEX, InputOptions
from ce_cli.schema.sample import TableSample


def build_fixed_options(dataset: Dataset, options: InputOptions) -> Suggestion:
    """Return the options that fix each role in `dataset`, which was opened with `options`."""
    schema, classes = dataset.schema, dataset.schema.classes
    sample = schema.sample
    labels = dataset.joined.get("labels")
    fixed: dict[str, Any] = {}
    # --names takes every word up to the next option, so it must not come last.
    has_names = options.names and not options.vocabulary
    if has_names or (schema.binary and classes.names):
        fixed["names"] = tuple(classes.display_names)
    elif classes.is_signed:
        fixed["names"] = tuple(classes.label_texts)
    if isinstance(table := dataset.table, CsvTable):
        fixed["header"] = bool(sample.names)
    if sample.names or table.is_streamed:
        fixed["columns"] = _format_spec(sample, schema.score_columns)
    fixed["from_"] = "probs" if schema.from_probs else "logits"
    if schema.from_logprobs:
        fixed["from_"] = "logprobs"
    if schema.label_columns:
        fixed["label_column"] = _format_spec(sample, schema.label_columns)
    elif labels and labels.schema.sample.names:
        fixed["label_column"] = _format_spec(labels.schema.sample, labels.schema.score_columns)
    if schema.label_columns or labels:
        is_by_name = classes.is_signed or (classes.labels_are_names and classes.names)
        fixed["labels_as"] = "names" if is_by_name else "indices"
    if (key := dataset.join_key) and not key.is_order_check:
        fixed["join"] = options.join or sample.format_column_spec(key.left_columns)
    elif labels:
        fixed["by_position"] = True
    if schema.mask_columns:
        fixed["mask_column"] = _format_spec(sample, schema.mask_columns)
    elif labels and labels.schema.mask_columns:
        fixed["mask_column"] = _format_spec(labels.schema.sample, labels.schema.mask_columns)
    else:
        fixed["mask"] = False
    fixed["shift"] = bool(options.shift)

    given = {
        "binary": schema.binary,
        "multi_label": options.multi_label,
        "one_based": options.one_based,
        "allow_unmatched": options.allow_unmatched,
        "weight_column": options.weight_column,
        "sequence_column": options.sequence_column,
        "delimiter": options.delimiter,
        "encoding": options.encoding,
    }
    fixed |= {key: value for key, value in given.items() if value}
    if options.class_axis != -1:
        fixed["class_axis"] = options.class_axis
    if options.ignore_index != DEFAULT_IGNORE_INDEX:
        fixed["ignore_index"] = options.ignore_index
    if options.labels_header is not None:
        fixed["labels_header"] = options.labels_header
    return fixed


def _format_spec(sample: TableSample, columns: Iterable[int]) -> str:
    """Return a spec that survives `$(...)`: by number if the names would need shell quotes."""
    indices = [int(column) for column in columns]
    spec = sample.format_column_spec(indices)
    return spec if shlex.quote(spec) == spec else format_column_spec((), indices)
