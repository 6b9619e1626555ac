"""Merging and serialization of declared states."""

import json
import math
from typing import Annotated, NamedTuple

import numpy as np
import pytest

from ce_core import InputError
from ce_core.state import (
    All,
    Combine,
    Count,
    ExactNumber,
    ExactSum,
    First,
    Maximum,
    Minimum,
    Nested,
    Sum,
    deserialize_state,
    merge_states,
    round_to_float,
    serialize_state,
    sum_exactly,
    to_exact,
)


class ValueRange(NamedTuple):
    minimum: Annotated[float, Minimum("min")]
    maximum: Annotated[float, Maximum("max")]


class SampleState(NamedTuple):
    row_count: Annotated[int, Count("rows")]
    total: Annotated[ExactNumber, ExactSum("sums.total")]
    is_positive: Annotated[bool, All("sums.positive")]
    value_range: Annotated[ValueRange, Nested(ValueRange, "")]
    location: Annotated[str | None, First("place")] = None
    squares: Annotated[float | None, Sum("sums.squares")] = None
    trace: Annotated[str, Combine(str.__add__)] = ""


def create_state(value, **fields):
    return SampleState(1, to_exact(value), value > 0, ValueRange(value, value), **fields)


def test_each_field_is_merged_by_its_reducer_in_order():
    states = [
        create_state(1e30, squares=1.0, trace="a"),
        create_state(1.0, squares=2.0, trace="b", location="second"),
        create_state(-1e30, squares=4.0, trace="c", location="third"),
    ]
    assert merge_states(states) == (3, 1, False, (-1e30, 1e30), "second", 7.0, "abc")


def test_field_is_none_if_any_state_lacks_it():
    states = [create_state(1.0, squares=squares) for squares in (1.0, None, 1.0)]
    assert merge_states(states).squares is None


def test_lists_of_states_are_merged_elementwise():
    sweeps = [[ValueRange(1, 2), ValueRange(5, 6)], [ValueRange(0, 1), ValueRange(7, 8)]]
    assert merge_states(sweeps) == [(0, 2), (5, 8)]


def test_no_states_give_the_default_or_an_error():
    assert merge_states([], ValueRange(0, 1)) == (0, 1)
    with pytest.raises(InputError, match="no rows"):
        merge_states([])


def test_state_is_stored_under_its_declared_keys():
    state = create_state(0.5, squares=0.25)
    expected = {
        "rows": 1,
        "sums": {"total": 0.5, "positive": True, "squares": 0.25},
        "min": 0.5,
        "max": 0.5,
        "place": None,
    }
    assert json.loads(json.dumps(serialize_state(state))) == expected
    assert deserialize_state(SampleState, expected) == state


def test_only_fields_that_default_to_none_may_be_absent():
    record = {"rows": 1, "sums": {"total": "inf", "positive": True}, "min": 0, "max": 1}
    state = deserialize_state(SampleState, record)
    assert (state.total, state.squares) == (math.inf, None)
    with pytest.raises(KeyError, match="rows"):
        deserialize_state(SampleState, record | {"rows": None})


def test_exact_sum_does_not_overflow():
    with np.errstate(over="ignore"):
        total = sum_exactly(np.array([1e308, 1e308]))
    assert (round_to_float(total), round_to_float(total / 2)) == (math.inf, 1e308)
