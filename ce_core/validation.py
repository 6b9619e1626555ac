"""Conversion and validation of arguments: lists, NumPy's types and other libraries' tensors.

Each `validate_*` function returns `value` as a builtin type, or raises an `InputError` that names
the keyword `name`.
"""

import math
import operator
from typing import Any

import numpy as np

from ce_core.arrays import Array, Precision
from ce_core.errors import InputError

type ArrayLike = Any  # whatever np.asarray accepts, or a tensor of PyTorch, JAX or TensorFlow

_REAL_DTYPE_KINDS = "biuf"  # boolean, signed, unsigned and floating-point
_NON_NUMPY_FLOAT_PREFIXES = ("bfloat", "float8")  # float32 represents these types exactly


def to_real_array(values: ArrayLike) -> Array:
    """Convert `values` to an array of real numbers, without a copy if possible."""
    if isinstance(values, np.ndarray):
        if hasattr(values, "mask") and np.any(values.mask):
            raise InputError("masked arrays are not supported; pass values.filled(-np.inf)")
        array = np.asarray(values)
    else:
        try:
            array = np.asarray(_detach_tensors(values))
        except (ValueError, TypeError) as error:
            reason = "its rows differ in length" if "inhomogeneous" in str(error) else error
            raise InputError(f"expected an array of real numbers, but {reason}") from None
    if array.dtype.kind in _REAL_DTYPE_KINDS:
        return array
    if array.dtype.name.startswith(_NON_NUMPY_FLOAT_PREFIXES):
        return array.astype(np.float32)
    raise InputError(f"expected real numbers, not values of type {array.dtype}")


def get_dtype_name(values: ArrayLike) -> str | None:
    """Return the name of the dtype of `values`, such as "bfloat16", or None if it has no dtype."""
    dtype = getattr(values, "dtype", None)
    return None if dtype is None else str(getattr(dtype, "name", dtype)).removeprefix("torch.")


def flatten_rows(values: ArrayLike, axis: int = -1) -> tuple[Array, tuple[int, ...]]:
    """Reshape `values`, whose classes lie along `axis`, to a matrix.

    Returns:
        The (rows, classes) matrix, and the row shape: that of `values` without `axis`.
    """
    array = to_real_array(values)
    axis = validate_integer("axis", axis)
    if not -array.ndim <= axis < array.ndim:
        raise InputError(f"an array of shape {array.shape} has no class axis {axis}")
    if axis != -1:
        array = np.moveaxis(array, axis, -1)
    if not array.shape[-1]:
        raise InputError("the class axis has length 0")
    return array.reshape(-1, array.shape[-1]), array.shape[:-1]


def unflatten_rows(rows: Array, row_shape: tuple[int, ...], axis: int = -1) -> Array:
    """Invert `flatten_rows`: reshape `rows` to `row_shape`, with the classes along `axis`."""
    array = rows.reshape(*row_shape, rows.shape[-1])
    return array if axis == -1 else np.moveaxis(array, -1, axis)


def validate_number(name: str, value: Any) -> float:
    """Return `value` as a Python float, so that a float32 keyword does not narrow the results."""
    if isinstance(value, float | int):
        return float(value)
    try:
        return float(to_real_array(value).item())
    except ValueError:
        raise InputError(f"`{name}` must be a number, not {value!r}") from None


def validate_positive(name: str, value: Any) -> float:
    """Return `value`, which must be positive and finite."""
    number = validate_number(name, value)
    if not 0 < number < math.inf:
        raise InputError(f"`{name}` must be positive and finite, not {number:g}")
    return number


def validate_base(value: Any) -> float:
    """Return `value`, the base of a logarithm, which must be finite and above 1."""
    base = validate_number("base", value)
    if not 1 < base < math.inf:
        raise InputError(f"`base` must be above 1, not {base:g}")
    return base


def validate_range(name: str, value: Any, minimum: float, maximum: float = math.inf) -> float:
    """Return `value`, which must be finite and in [`minimum`, `maximum`]."""
    number = validate_number(name, value)
    if minimum <= number <= maximum and math.isfinite(number):
        return number
    if maximum < math.inf:
        raise InputError(f"`{name}` must be in [{minimum:g}, {maximum:g}], not {number:g}")
    raise InputError(f"`{name}` must be finite and at least {minimum:g}, not {number:g}")


def validate_integer(name: str, value: Any, minimum: float = -math.inf) -> int:
    """Return `value`, which must be an integer of at least `minimum`."""
    try:
        integer = operator.index(value)
    except TypeError:
        raise InputError(f"`{name}` must be an integer, not {value!r}") from None
    if integer < minimum:
        raise InputError(f"`{name}` must be at least {minimum}, not {integer}")
    return integer


def validate_boolean(name: str, value: Any) -> bool:
    """Return `value`, which must be a boolean, 0 or 1."""
    if not (isinstance(value, int | np.bool_) and value in (0, 1)):
        raise InputError(f"`{name}` must be True or False, not {value!r}")
    return bool(value)


def validate_precision(value: Any) -> Precision:
    """Return the name of `value`, which must be float64 or float32, as a string or a NumPy type."""
    name = getattr(value, "__name__", str(value))
    if name not in ("float64", "float32"):
        raise InputError(f"`precision` must be float64 or float32, not {value!r}")
    return "float32" if name == "float32" else "float64"


def _detach_tensors(values: ArrayLike) -> ArrayLike:
    """Make a PyTorch tensor, or a list of them, convertible: detached, on the CPU, NumPy-typed."""
    if isinstance(values, list | tuple) and values and hasattr(values[0], "detach"):
        return [_detach_tensors(tensor) for tensor in values]
    if not hasattr(values, "detach"):
        return values
    tensor = values.detach().cpu()
    dtype_name = get_dtype_name(tensor) or ""
    return tensor.float() if dtype_name.startswith(_NON_NUMPY_FLOAT_PREFIXES) else tensor
