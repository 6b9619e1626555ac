"""Sums for each class, and counts of confused pairs of classes."""

from typing import Any, NamedTuple, Self, override

import numpy as np

from ce_core.arrays import FloatArray
from ce_core.metrics.counting import SparseCounter
from ce_core.metrics.grouping import Grouped, GroupedState, GroupField, GroupIndex, GroupSum
from ce_core.metrics.predictions import PredictionBatch

_ROW_COUNT = GroupSum("rows")
_WEIGHT = GroupSum("weight")
_CROSS_ENTROPY = GroupSum("cross_entropy")
_HITS = GroupSum("hits")
_PREDICTED_WEIGHT = GroupSum("predicted")
_FIELDS = (_ROW_COUNT, _WEIGHT, _CROSS_ENTROPY, _HITS, _PREDICTED_WEIGHT)


class ClassStats(NamedTuple):
    """Sums over the rows with each label, indexed by class up to the last one that occurs."""

    row_count: FloatArray
    weight: FloatArray
    cross_entropy: FloatArray
    hits: FloatArray
    predicted_weight: FloatArray  # of the rows whose top class it is; NaN if unknown

    @classmethod
    def from_state(cls, state: GroupedState) -> Self:
        """Return the arrays of `state`, a merged result of `compute_class_sums`."""
        return cls._make(state[field] for field in _FIELDS)


class ClassSums(Grouped):
    """A state whose groups are classes. Only the classes that occur are stored."""

    @override
    def serialize_value(self, value: GroupedState) -> dict[str, Any]:
        classes = np.flatnonzero((value[_ROW_COUNT] > 0) | (value[_PREDICTED_WEIGHT] > 0))
        return {"index": classes, **{field.key: value[field][classes] for field in _FIELDS}}

    @override
    def deserialize_value(self, stored: Any) -> GroupedState:
        classes = np.array(stored["index"], np.intp)
        arrays: dict[GroupField, FloatArray] = {}
        for field in _FIELDS:
            entries = field.deserialize_value(stored.get(field.key, np.nan))
            if not np.isnan(entries).any():  # an unknown sum is unknown for every class
                arrays[field] = np.zeros(classes.max(initial=0) + 1)
                arrays[field][classes] = entries
        return GroupedState(arrays)


def compute_class_sums(batch: PredictionBatch) -> GroupedState:
    """Return the sums of the classes in `batch`, which for a large vocabulary are few."""
    label_index, prediction_index = _index_classes(batch)
    arrays: dict[GroupField, FloatArray] = {
        _ROW_COUNT: label_index.count_rows(),
        _WEIGHT: label_index.sum_values(batch.weights),
        _CROSS_ENTROPY: label_index.sum_values(batch.apply_weights(batch.nll)),
        _HITS: label_index.sum_values(batch.weighted_hits),
        _PREDICTED_WEIGHT: prediction_index.sum_values(batch.weights),
    }
    is_class = label_index.group_ids < batch.batch_loss.class_count
    class_arrays = {field: array[is_class] for field, array in arrays.items()}
    return GroupedState(class_arrays, label_index.group_ids[is_class])


def count_confusions(batch: PredictionBatch) -> SparseCounter | None:
    """Count the wrong predictions by label·classes + top class; None under multi-label."""
    if batch.batch_loss.config.multi_label:
        return None
    wrong_indices = np.flatnonzero(~batch.is_correct)
    labels, top_classes = batch.labels[wrong_indices], batch.distribution.top_class[wrong_indices]
    return SparseCounter.from_keys(labels * batch.batch_loss.class_count + top_classes)


def _index_classes(batch: PredictionBatch) -> tuple[GroupIndex, GroupIndex]:
    """Group the predictions by label and by top class, with the same group ids for both.

    Under multi-label, a positive belongs to its column, and a negative to one extra group.
    """
    labels, top_classes = batch.labels, batch.distribution.top_class
    if batch.batch_loss.config.multi_label:
        class_count = batch.batch_loss.class_count
        group_ids, columns = np.arange(class_count + 1), np.arange(len(labels)) % class_count
        label_indices = np.where(labels, columns, class_count)
        prediction_indices = np.where(top_classes, columns, class_count)
    else:
        group_ids, indices = GroupIndex.from_ids(np.concatenate([labels, top_classes]))
        label_indices, prediction_indices = np.split(indices, 2)
    return GroupIndex(group_ids, label_indices), GroupIndex(group_ids, prediction_indices)
