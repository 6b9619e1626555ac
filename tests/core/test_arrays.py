"""The shared array operations."""

import numpy as np

from ce_core.arrays import append_array, grow_array


def test_growing_array_keeps_its_values_and_is_padded_with_zeros():
    values = np.empty(0, int)
    for start in range(0, 100, 7):
        values = append_array(values, np.arange(start, start + 7))
    assert grow_array(values, 108).tolist() == [*range(105), 0, 0, 0]
