"""The macro-averaged F1 score, as scikit-learn's `f1_score(average="macro")` defines it."""

from typing import override

import numpy as np

from ce_core.arrays import Array, FloatArray
from ce_core.losses.reductions import Reduction
from ce_core.metrics.base import Metric, MetricArrays, RowValues, divide_or_nan
from ce_core.metrics.grouping import BinnedValues, GroupBinnedSum, GroupedState, GroupSum
from ce_core.metrics.predictions import PredictionBatch

MAX_GROUPED_CLASS_COUNT = 32  # each group stores two sums for each class

_HITS = GroupBinnedSum("class_hits")
_TOTALS = GroupBinnedSum("class_totals")
_MULTI_LABEL_COUNT = GroupSum("multi_label")  # the number of multi-label rows


class MacroF1Metric(Metric[PredictionBatch]):
    """The macro F1 of each group. It is undefined for more than `MAX_GROUPED_CLASS_COUNT` classes.

    That of all rows has no such limit, since it follows from their sparse `ClassStats`.
    """

    fields = (_HITS, _TOTALS, _MULTI_LABEL_COUNT)

    @override
    def compute_state(self, batch: PredictionBatch) -> RowValues:
        class_count = batch.batch_loss.class_count
        if class_count > MAX_GROUPED_CLASS_COUNT:
            return {}
        labels, top_classes = batch.labels, batch.distribution.top_class
        is_multi_label = batch.batch_loss.config.multi_label
        if is_multi_label:
            columns = np.arange(len(labels)) % class_count
            hits = BinnedValues(batch.weighted_hits * labels, columns, class_count)
            totals = BinnedValues(batch.weights * (labels + top_classes), columns, class_count)
        else:
            hits = BinnedValues(batch.weighted_hits, labels, class_count)
            classes = np.column_stack([labels, top_classes]).ravel()
            totals = BinnedValues(batch.weights.repeat(2), classes, class_count)
        multi_label_flags = np.full(len(batch.losses), is_multi_label)
        return {_HITS: hits, _TOTALS: totals, _MULTI_LABEL_COUNT: multi_label_flags}

    @override
    def compute_result(self, state: GroupedState, reduction: Reduction) -> MetricArrays:
        totals = state[_TOTALS]
        column_counts = np.where(state[_MULTI_LABEL_COUNT] > 0, totals.shape[1], 0)
        return {"macro_f1": compute_macro_f1(state[_HITS], totals, column_counts)}


def compute_macro_f1(hits: FloatArray, totals: FloatArray, column_count: Array | int) -> FloatArray:
    """Return (...) the mean of 2·hits / totals over the classes whose total is not 0.

    Args:
        hits: (..., classes) the weight of the true positives of each class.
        totals: (..., classes) the weight of its labels plus that of its predictions.
        column_count: (...) the minimum divisor. Under multi-label it is the number of columns,
            since the mean includes all of them, and one whose total is 0 scores 0.
    """
    scores = 2 * hits / np.where(totals == 0, 1, totals)
    class_count = np.maximum(np.count_nonzero(totals, axis=-1), column_count)
    return divide_or_nan(scores.sum(axis=-1), class_count)
