"""The classes with the highest scores in each row."""

import numpy as np

from ce_core.arrays import Array, IndexArray


def find_top_classes(scores: Array, count: int) -> IndexArray:
    """Return the (rows, count) indices of the highest of (rows, classes) `scores`, descending.

    Of equal scores, the lower index comes first. `scores` must not contain NaN.
    """
    thresholds = np.partition(scores, -count, axis=1)[:, [-count]]
    rows, columns = np.divmod(np.flatnonzero(scores >= thresholds), scores.shape[1])
    # Ties at its threshold give a row more than `count` candidates.
    order = np.lexsort((-scores[rows, columns].astype(np.float64), rows))
    row_starts = rows.searchsorted(np.arange(len(scores)))
    top_classes: IndexArray = columns[order[row_starts[:, None] + np.arange(count)]]
    return top_classes
