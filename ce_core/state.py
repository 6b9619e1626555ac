"""Mergeable state: the sums of a batch, which combine across batches, files and machines.

A state is a NamedTuple that annotates each field with its reducer, and with its JSON key if the
field is stored:

    class MeanState(NamedTuple):
        row_count: Annotated[int, Count("rows")]
        total: Annotated[ExactNumber, ExactSum("sums.total")]

Merging and serialization follow from that declaration.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from fractions import Fraction
from functools import cache
from typing import Any, get_type_hints, override

import numpy as np

from ce_core.arrays import Array
from ce_core.batches import BatchSource, LocatedBatch
from ce_core.errors import InputError

type ExactNumber = Fraction | int | float  # a float only if it is not finite


def to_exact(value: float) -> ExactNumber:
    """Convert `value` to a type whose sums have no rounding error."""
    return Fraction(value) if math.isfinite(value) else value


def sum_exactly(values: Array) -> ExactNumber:
    """Return the pairwise sum of `values`, in a type whose further sums are exact."""
    total = float(values.sum())
    has_overflowed = math.isinf(total) and np.isfinite(values).all()
    if has_overflowed:
        return sum(map(Fraction, values.tolist()), Fraction())
    return to_exact(total)


def round_to_float(value: ExactNumber) -> float:
    """Return the float nearest to `value`, or infinity on overflow."""
    try:
        return float(value)
    except OverflowError:
        return math.inf


class Reducer[T](ABC):
    """The rule by which one field of a state is merged and stored.

    Args:
        key: The field's path in a JSON record, with dots between the levels. A field whose key
            is None is not stored.
    """

    def __init__(self, key: str | None = None) -> None:
        self.key = key

    def create_total(self, value: T) -> T:
        """Return a running total that starts at `value`: a copy, if it is updated in place."""
        return value

    @abstractmethod
    def update_total(self, total: T, value: T) -> T:
        """Return `total` merged with the later `value`. Only `total` may be modified."""

    def update_optional_total(self, total: T | None, value: T | None) -> T | None:
        """Like `update_total`, but return None (unknown) if `total` or `value` is None."""
        return None if total is None or value is None else self.update_total(total, value)

    def serialize_value(self, value: T) -> Any:
        """Convert `value` to JSON types or NumPy arrays."""
        return value

    def deserialize_value(self, stored: Any) -> T:
        """Convert `stored`, parsed from JSON, back to the field's type."""
        raise NotImplementedError(f"{type(self).__name__} does not support deserialization")


class Count(Reducer[int]):
    """The sum of integers."""

    @override
    def update_total(self, total: int, value: int) -> int:
        return total + value

    @override
    def deserialize_value(self, stored: Any) -> int:
        return int(stored)


class Sum(Reducer[Any]):
    """The floating-point sum of scalars, or of arrays of one shape."""

    @override
    def update_total(self, total: Any, value: Any) -> Any:
        return total + value

    @override
    def deserialize_value(self, stored: Any) -> Any:
        return np.array(stored, np.float64) if isinstance(stored, list) else float(stored)


class ExactSum(Reducer[ExactNumber]):
    """A sum that does not depend on the order of its terms, and is rounded only to be stored."""

    @override
    def update_total(self, total: ExactNumber, value: ExactNumber) -> ExactNumber:
        return total + value

    @override
    def serialize_value(self, value: ExactNumber) -> float:
        return round_to_float(value)

    @override
    def deserialize_value(self, stored: Any) -> ExactNumber:
        return to_exact(float(stored))


class Maximum(Reducer[float]):
    """The maximum of scalars."""

    @override
    def update_total(self, total: float, value: float) -> float:
        return max(total, value)

    @override
    def deserialize_value(self, stored: Any) -> float:
        return float(stored)


class Minimum(Reducer[float]):
    """The minimum of scalars."""

    @override
    def update_total(self, total: float, value: float) -> float:
        return min(total, value)

    @override
    def deserialize_value(self, stored: Any) -> float:
        return float(stored)


class All(Reducer[bool]):
    """The logical AND of flags."""

    @override
    def update_total(self, total: bool, value: bool) -> bool:
        return total and value

    @override
    def deserialize_value(self, stored: Any) -> bool:
        return bool(stored)


class First(Reducer[Any]):
    """The first value that is not None."""

    @override
    def update_total(self, total: Any, value: Any) -> Any:
        return total

    @override
    def update_optional_total(self, total: Any, value: Any) -> Any:
        return value if total is None else total

    @override
    def deserialize_value(self, stored: Any) -> Any:
        return stored


class Combine[T](Reducer[T]):
    """A field that is merged by the pure `function(earlier, later)`, and is not stored."""

    def __init__(self, function: Callable[[T, T], T]) -> None:
        super().__init__()
        self._function = function

    @override
    def update_total(self, total: T, value: T) -> T:
        return self._function(total, value)


class Concatenate[T](Reducer[list[T]]):
    """The concatenation of lists. Its memory grows with the input."""

    @override
    def create_total(self, value: list[T]) -> list[T]:
        return value.copy()

    @override
    def update_total(self, total: list[T], value: list[T]) -> list[T]:
        total += value
        return total


class Elementwise[T](Reducer[Sequence[T]]):
    """Sequences of one length, whose elements are merged by `element_reducer`."""

    def __init__(self, element_reducer: Reducer[T], key: str | None = None) -> None:
        super().__init__(key)
        self._element_reducer = element_reducer

    @override
    def create_total(self, value: Sequence[T]) -> list[T]:
        return list(map(self._element_reducer.create_total, value))

    @override
    def update_total(self, total: Sequence[T], value: Sequence[T]) -> list[T]:
        return list(map(self._element_reducer.update_total, total, value, strict=True))

    @override
    def serialize_value(self, value: Sequence[T]) -> list[Any]:
        return list(map(self._element_reducer.serialize_value, value))

    @override
    def deserialize_value(self, stored: Any) -> list[T]:
        return list(map(self._element_reducer.deserialize_value, stored))


class Nested(Reducer[Any]):
    """A state of `state_type`, whose fields are merged by their own reducers.

    If `key` is "", the fields are stored in the record of the enclosing state.
    """

    def __init__(self, state_type: Any, key: str | None = None) -> None:
        super().__init__(key)
        self._state_type = state_type
        annotations = get_type_hints(state_type, include_extras=True)
        self._reducers: dict[str, Reducer[Any]] = {
            name: annotation.__metadata__[0] for name, annotation in annotations.items()
        }

    @override
    def create_total(self, value: Any) -> Any:
        field_totals = [
            None if field_value is None else reducer.create_total(field_value)
            for reducer, field_value in zip(self._reducers.values(), value)
        ]
        return self._state_type._make(field_totals)

    @override
    def update_total(self, total: Any, value: Any) -> Any:
        field_totals = [
            reducer.update_optional_total(field_total, field_value)
            for reducer, field_total, field_value in zip(self._reducers.values(), total, value)
        ]
        return self._state_type._make(field_totals)

    @override
    def serialize_value(self, value: Any) -> dict[str, Any]:
        record: dict[str, Any] = {}
        for reducer, field_value in zip(self._reducers.values(), value):
            if reducer.key is not None:
                stored = None if field_value is None else reducer.serialize_value(field_value)
                _set_path(record, reducer.key, stored)
        return record

    @override
    def deserialize_value(self, stored: Any) -> Any:
        defaults = self._state_type._field_defaults
        field_values = {}
        for name, reducer in self._reducers.items():
            if reducer.key is None:
                continue
            stored_value = _get_path(stored, reducer.key)
            is_optional = name in defaults and defaults[name] is None
            if stored_value is not None:
                field_values[name] = reducer.deserialize_value(stored_value)
            elif not is_optional:
                raise KeyError(reducer.key)
        return self._state_type(**field_values)


def merge_states[S](states: Iterable[S], default: S | None = None) -> S:
    """Merge `states` in order, holding one running total and modifying none of them.

    Args:
        states: States of one type, or lists of states, which are merged element by element.
        default: The result if `states` is empty.

    Raises:
        InputError: If `states` is empty and `default` is None.
    """
    remaining_states = iter(states)
    first_state = next(remaining_states, default)
    if first_state is None:
        raise InputError("there are no rows")
    reducer = _infer_reducer(first_state)
    total: S = reducer.create_total(first_state)
    del first_state  # it may refer to its batch, which must not stay in memory for the whole pass
    for state in remaining_states:
        total = reducer.update_total(total, state)
    return total


def map_reduce[S](
    source: BatchSource, compute_state: Callable[[LocatedBatch], S], default: S | None = None
) -> S:
    """Apply `compute_state` to each batch of `source` on threads, and `merge_states` in order."""
    return merge_states(source.map_batches(compute_state), default)


def serialize_state(state: Any) -> dict[str, Any]:
    """Return a JSON record of the fields of `state` that have a key."""
    record: dict[str, Any] = _infer_reducer(state).serialize_value(state)
    return record


def deserialize_state[S](state_type: Callable[..., S], record: Mapping[str, Any]) -> S:
    """Read a state of `state_type` from `record`. Fields that have no key get their defaults.

    Raises:
        KeyError: If a key is absent or null, unless the default of its field is None.
    """
    state: S = _get_state_reducer(state_type).deserialize_value(record)
    return state


def _infer_reducer(state: Any) -> Reducer[Any]:
    """Return the reducer of a state, or of a non-empty list of states."""
    if isinstance(state, list):
        return Elementwise(_infer_reducer(state[0]))
    state_type: type = type(state)
    return _get_state_reducer(state_type)


@cache
def _get_state_reducer(state_type: Any) -> Nested:
    """Return the reducer of `state_type`, whose annotations are read only once."""
    return Nested(state_type)


def _get_path(record: Any, path: str) -> Any:
    """Return the value at the dotted `path` of `record`, or None if a key is absent."""
    for key in path.split(".") if path else ():
        if key not in record:
            return None
        record = record[key]
    return record


def _set_path(record: dict[str, Any], path: str, value: Any) -> None:
    """Set the dotted `path` of `record` to `value`. The empty path is `record` itself."""
    if not path:
        record.update(value)
        return
    *parent_keys, last_key = path.split(".")
    for key in parent_keys:
        record = record.setdefault(key, {})
    record[last_key] = value
