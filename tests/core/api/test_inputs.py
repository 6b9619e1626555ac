"""The validation of the public functions' arguments."""

import numpy as np
import pytest

from ce_core import InputError, cross_entropy


@pytest.mark.parametrize(
    ("scores", "targets", "options", "message"),
    [
        ([[1, 2], [0, 0], [1, np.nan]], [-100, 0, 0], {}, r"scores\[2, 1\].*NaN"),
        ([np.inf, 0], 0, {"softcap": 5}, r"\+inf"),
        ([-np.inf, -np.inf], 0, {}, "every score is -inf"),
        ([1, 2], 2, {}, "one_based"),
        ([1, 2], -1, {}, "ignore_index"),
        ([1, 2], 0.5, {}, "not an integer"),
        ([1, 2], [0.5, 0.6], {}, "sum to 1.1"),
        ([1, 2], [1.5, -0.5], {}, "-0.5"),
        ([0.5, 0.4], 0, {"from_probs": True}, "sum to 0.9"),
        ([1, 2], -100, {}, "ignored"),
        ([1], 0, {}, "binary"),
        ([1, 2], 0, {"class_weights": [1, 2, 3]}, "3 `class_weights` for 2"),
        ([1, 2], 0, {"temperature": 0}, "positive"),
        ([1, 2], 0, {"weights": -1}, "negative"),
        ([1, 2], 0, {"reduction": "avg"}, "reduction"),
        ([[1, 2]] * 3, [0, 1], {}, "shape"),
        (np.ma.array([1, 2], mask=[0, 1]), 0, {}, "mask"),
        ([1j, 2], 0, {}, "real"),
        ([[1, 2], [3]], [0, 0], {}, "differ in length"),
        ([1, 2], 0, {"base": "e"}, "`base` must be a number"),
        ([1, 2], 0, {"axis": 0.5}, "`axis` must be an integer"),
        ([1, 2], 0, {"binary": "no"}, "True or False"),
        ([1, 2], 0, {"class_weights": "balanced"}, "real"),
        ([1, 2], None, {}, "requires labels"),
        ([1, 2, 3], [1, 1, 0], {}, "multi_label"),
        ([[1, 2], [3, np.nan]], [[0, 1], [1, 1]], {"multi_label": True}, r"scores\[1, 1\]"),
        ([1, 2], [0, 2], {"multi_label": True}, r"labels\[0, 1\]"),
        ([[1, 2]], None, {"teacher": [[1, np.nan]]}, r"teacher\[0, 1\]"),
        ([1, 2], 0, {"teacher": [1, 2, 3]}, "shape"),
        ([1, 2], 0, {"teacher": [1, 2], "focal": 2}, "cannot be combined"),
        ([1, 2], 0, {"clip": 0.1, "focal": 2}, "cannot be combined"),
        ([1, 2], 0, {"alpha": 0.5}, "requires `teacher`"),
    ],
)
def test_invalid_input_raises_descriptive_error(scores, targets, options, message):
    with pytest.raises(InputError, match=message):
        cross_entropy(scores, targets, **options)
