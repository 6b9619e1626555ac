"""Labels and weights: which rows are ignored, their validation, and the causal shift."""

from collections.abc import Iterable, Iterator
from itertools import chain, pairwise

import numpy as np

from ce_core.activations.links import validate_distributions
from ce_core.arrays import (
    Array,
    BoolArray,
    FloatArray,
    IndexArray,
    copy_to_compute_layout,
    find_first_true,
    union_masks,
)
from ce_core.batches import Batch
from ce_core.errors import InputError, attribute_errors_to

type SequenceBatch = tuple[Batch, BoolArray | None]  # with the mask of rows that begin a sequence


def find_unmasked_rows(
    batch: Batch, ignore_index: int, one_based: bool, multi_label: bool = False
) -> IndexArray | None:
    """Return the indices of the rows of `batch` that are not ignored, or None if none is ignored.

    A row is ignored by `ignore_mask`, or if its label is `ignore_index`. A target that is a row
    is ignored if it is the one-hot row of that class or, if there is no such class, if all its
    entries are `ignore_index`.
    """
    is_ignored = batch.ignore_mask
    if (labels := batch.labels) is not None:
        ignored_column = ignore_index - one_based
        if labels.ndim == 1:
            has_ignored_label = labels == ignore_index
        elif 0 <= ignored_column < labels.shape[1] and not multi_label:
            has_ignored_label = labels[:, ignored_column] == 1
        else:
            has_ignored_label = labels[:, 0] == ignore_index
            if has_ignored_label.any():  # the first column usually saves a pass over the others
                has_ignored_label &= (labels == ignore_index).all(axis=1)
        is_ignored = has_ignored_label if is_ignored is None else is_ignored | has_ignored_label
    if is_ignored is None or not is_ignored.any():
        return None
    return np.flatnonzero(~is_ignored)


def validate_target(labels: Array | None, class_count: int, one_based: bool) -> Array:
    """Return `labels` as (rows,) class indices from 0, or as (rows, classes) float64 rows."""
    if labels is None:
        raise InputError("this loss requires labels")
    if labels.ndim == 2:
        return _validate_soft_labels(labels, class_count)
    first_index = int(one_based)
    end_index = first_index + class_count
    if len(labels) and not (first_index <= labels.min() and labels.max() < end_index):
        raise _build_label_error(labels, class_count, first_index)
    indices = labels.astype(np.intp, copy=False)
    if labels.dtype.kind == "f" and (indices != labels).any():
        raise _build_label_error(labels, class_count, first_index)
    return indices - first_index if first_index else indices


def validate_weights(weights: Array) -> FloatArray:
    """Return (rows,) `weights` as float64. They must be finite and non-negative."""
    is_invalid = ~(np.isfinite(weights) & (weights >= 0))
    if is_invalid.any():
        (row,) = find_first_true(is_invalid)
        reason = f"a weight must be finite and non-negative, not {weights[row]:g}"
        raise InputError(reason, row, input_name="weights")
    return weights.astype(np.float64, copy=False)


def iter_shifted_batches(batches: Iterable[SequenceBatch]) -> Iterator[SequenceBatch]:
    """Give each row of `batches` the label, weight and mask of the next row, across batches.

    The last position of each sequence is ignored. Rows with no mask of sequence starts form one
    sequence.
    """
    for current, following in pairwise(chain(batches, [None])):
        assert current is not None
        batch, sequence_starts = current
        # The last row of the input is ignored, so any row can serve as its successor.
        next_batch, next_starts = following or current
        is_sequence_end = np.zeros(len(batch.scores), bool)
        if sequence_starts is not None:
            is_sequence_end[:-1] = sequence_starts[1:]
        is_sequence_end[-1:] = following is None or (next_starts is not None and next_starts[0])
        ignore_mask = _shift_rows(batch.ignore_mask, next_batch.ignore_mask)
        shifted_batch = batch._replace(
            labels=_shift_rows(batch.labels, next_batch.labels),
            weights=_shift_rows(batch.weights, next_batch.weights),
            ignore_mask=union_masks([is_sequence_end, ignore_mask]),
        )
        yield shifted_batch, sequence_starts


def _shift_rows(values: Array | None, next_values: Array | None) -> Array | None:
    """Drop the first row of `values`, and append the first row of `next_values`."""
    if values is None or next_values is None:
        return None
    return np.concatenate([values[1:], next_values[:1]])


def _validate_soft_labels(labels: Array, class_count: int) -> FloatArray:
    """Return (rows, classes) `labels` as distributions in the compute layout."""
    if labels.shape[1] != class_count:
        raise InputError(
            f"a target has {labels.shape[1]} entries, but there are {class_count} classes"
        )
    target = copy_to_compute_layout(labels)
    try:
        with attribute_errors_to("labels"):
            validate_distributions(target, "the target's probabilities")
    except InputError as error:
        if error.row is not None and set(target[error.row].tolist()) <= {0, 1}:
            error.reason += "; if a row may have any number of classes, pass `multi_label`"
        raise
    return target


def _build_label_error(labels: Array, class_count: int, first_index: int) -> InputError:
    """Return the error for the first of `labels` that is not a class index from `first_index`."""
    values = labels.astype(np.float64)
    last_index = first_index + class_count - 1
    is_valid = (values >= first_index) & (values <= last_index) & (values % 1 == 0)
    (row,) = find_first_true(~is_valid)
    value = values[row]
    if np.isnan(value):
        return InputError("the label is NaN or empty", row, input_name="labels")
    label = f"{value:.15g}"
    if value % 1:
        return InputError(f"label {label} is not an integer", row, input_name="labels")
    if value == class_count and not (values == 0).any():
        hint = "if classes count from 1, pass `one_based`"
    elif value == 0:
        hint = "if classes count from 0, omit `one_based`"
    else:
        hint = f"to ignore such rows, pass `ignore_index` {label}"
    reason = f"label {label} is outside the classes {first_index} to {last_index}; {hint}"
    return InputError(reason, row, input_name="labels")
