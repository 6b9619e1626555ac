"""The option -t: one class or one distribution as the label of every row."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ce_cli.datasets.dataset import Dataset, DatasetBatch
from ce_cli.errors import CliError, quote_text
from ce_cli.readers.numbers import parse_number
from ce_cli.schema.classes import ClassMapping
from ce_cli.schema.labels import LabelSample
from ce_cli.schema.options import InputOptions
from ce_cli.schema.sample import is_integer_valued
from ce_core.arrays import Array


def broadcast_target(dataset: Dataset, target_text: str, options: InputOptions) -> Dataset:
    """Return `dataset` with the class or distribution `target_text` as the label of every row."""
    target, classes = _parse_target(target_text, dataset.schema.classes, options)
    # As many integers as there are rows could also be meant as one label per row.
    resembles_label_list = (
        target.ndim == 1
        and target.shape == dataset.shape
        and is_integer_valued(target).all()
        and not options.multi_label
    )

    def add_labels(batches: Iterator[DatasetBatch]) -> Iterator[DatasetBatch]:
        if resembles_label_list:
            raise _make_label_list_error(target_text)
        for batch in batches:
            labels = np.broadcast_to(target, (len(batch), *target.shape))
            locators = {**batch.locators, "labels": lambda row: f"-t {target_text}"}
            yield replace(batch, arrays=batch.arrays._replace(labels=labels), locators=locators)

    dataset = replace(dataset, schema=replace(dataset.schema, classes=classes))
    return dataset.add_transform(add_labels, note=f"target {target_text}")


def _parse_target(
    text: str, classes: ClassMapping, options: InputOptions
) -> tuple[Array, ClassMapping]:
    """Parse `text` as a 0-d class index or a 1-d distribution, with the mapping that applies."""
    if text in (classes.names or ()):
        return _encode_class(text, classes, options)
    tokens = text.strip("[]() ").replace(",", " ").split()
    if len(tokens) == 1:
        return _encode_class(tokens[0], classes, options)
    values = [parse_number(token) for token in tokens]
    is_name_with_spaces = None in values and "," not in text
    if not tokens or is_name_with_spaces:
        return _encode_class(text, classes, options)

    distribution = np.array(values, np.float64)
    if None in values or (is_integer_valued(distribution).all() and len(values) != classes.count):
        raise _make_label_list_error(text)
    return distribution, classes


def _encode_class(
    label: str, classes: ClassMapping, options: InputOptions
) -> tuple[Array, ClassMapping]:
    """Return the 0-d index of `label`, and `classes` with `label` as their only sampled label."""
    label_sample = LabelSample([label], lambda row: "-t", options.ignore_index)
    classes = ClassMapping(classes.count, classes.names, options, label_sample)
    return classes.encode_texts(label_sample.texts, label_sample.locate).reshape(()), classes


def _make_label_list_error(text: str) -> CliError:
    return CliError(
        f"-t takes one class or one distribution for all rows, but {quote_text(text)} resembles "
        "one label per row; pass such labels with --labels, or a single class index with -t"
    )
