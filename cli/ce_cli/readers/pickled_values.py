"""The values that a pickle may contain: NumPy's arrays and scalars, and plain containers.

The substitutes for their globals receive untrusted arguments. An array becomes a `LazyArray`.
"""

import math
import re
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np

from ce_cli.errors import CliError
from ce_cli.readers.memory_map import LazyArray
from ce_cli.readers.unpickler import (
    PendingObject,
    PickledBytes,
    UnsupportedGlobalError,
    UnsupportedPickleError,
    unpickle_inert,
)
from ce_core.arrays import Array

MAX_NDIM = 32

_READABLE_DTYPE_PATTERN = r"b1|[iu][1248]|f(?:2|4|8|16)|[US][1-9]\d{0,7}"
_UNREADABLE_DTYPE_NAMES = frozendict(
    c="complex", M="datetime64", m="timedelta64", V="structured (save each field as an array)"
)
# How to convert a pickle that refers to a global, by the global's package.
_CONVERSION_HINTS = frozendict(
    {
        "pandas": "convert it with pd.read_pickle({name!r}).to_parquet('table.parquet')",
        "torch": "save dense tensors, or containers of them, with torch.save",
    }
)
_EXPORT_HINT = "export the numbers with np.savez('scores.npz', logits=logits, labels=labels)"


@dataclass(frozen=True, repr=False)
class _PickledDtype:
    """A dtype's `code`, such as f8, and its `dtype` if it is readable."""

    code: str
    dtype: np.dtype[Any] | None


def unpickle_data(
    source_name: str,
    data: Array,
    extra_substitutes: Mapping[str, Any],
    load_persistent: Callable[[Any], Any] | None = None,
) -> Any:
    """Decode the pickle in the uint8 array `data`; see `unpickle_inert` for the other arguments."""
    # Without the caches, each reference to a long string would copy it.
    encode_string = cache(_encode_string)
    substitutes = {
        **_SUBSTITUTES,
        r"_codecs\.encode": encode_string,
        r"numpy\._?core\.multiarray\.scalar": cache(_build_scalar),
        r"numpy\._?core\.multiarray\._reconstruct": lambda *_: PendingObject(
            partial(_build_array, encode_string)
        ),
        **extra_substitutes,
    }
    try:
        return unpickle_inert(data, substitutes, load_persistent)
    except UnsupportedGlobalError as error:
        hint = _CONVERSION_HINTS.get(error.dotted_name.partition(".")[0], _EXPORT_HINT)
        raise CliError(
            f"{source_name}: the pickle {error}, and only arrays and plain containers are read, "
            f"because other objects can run code; {hint.format(name=source_name)}"
        ) from None
    except UnsupportedPickleError as error:
        raise CliError(f"{source_name}: the pickle {error}; {_EXPORT_HINT}") from None
    except (ValueError, TypeError, LookupError, OverflowError) as error:
        raise CliError(f"{source_name}: the pickle is truncated or corrupt: {error}") from None


def _encode_string(text: Any, encoding: Any = None) -> PickledBytes:
    """Return the bytes that protocols before 3 store as the Latin-1 string `text`."""
    return PickledBytes(np.frombuffer(str.encode(text, "latin-1"), np.uint8))


def _build_dtype(code: Any, state: Any) -> _PickledDtype:
    """Build the dtype of `code` with the byte order in `state`."""
    if not (isinstance(code, str) and state[1] in ("<", ">", "|", "=")):
        raise TypeError("a dtype has an invalid code or byte order")
    is_readable = re.fullmatch(_READABLE_DTYPE_PATTERN, code, re.ASCII)
    return _PickledDtype(code, np.dtype(state[1] + code) if is_readable else None)


def _build_array(encode_string: Callable[[str], PickledBytes], state: Any) -> Any:
    """Build the array of `state`. An array of objects becomes nested lists, or its only item."""
    _version, shape, dtype, is_fortran, data = state
    if isinstance(data, str):  # written by Python 2
        data = encode_string(data)
    if not isinstance(data, list):
        return _view_buffer(data, dtype, shape, "F" if is_fortran else "C")
    shape = _validate_shape(shape)
    items = np.fromiter(data, object, len(data))
    data.clear()  # each reference to the list would otherwise copy it
    return items.reshape(shape).tolist() if len(items) else []


def _view_buffer(
    buffer: Any, dtype: Any, shape: Any, order: Any = "C", axis_order: Any = None
) -> LazyArray:
    """View `buffer` with `dtype`, `shape` and memory `order`, transposed to any `axis_order`."""
    if not (isinstance(buffer, PickledBytes) and isinstance(dtype, _PickledDtype)):
        raise TypeError("an array has an invalid buffer or dtype")
    shape = _validate_shape(shape)
    if dtype.dtype is None:
        return LazyArray((), _UNREADABLE_DTYPE_NAMES.get(dtype.code[:1], "an unsupported dtype"))
    if math.prod(shape) * dtype.dtype.itemsize != len(buffer.data):
        raise ValueError(f"an array of shape {shape} has {len(buffer.data):,} bytes")
    if not len(buffer.data):
        return LazyArray(shape, "an empty array")
    array = np.ndarray(shape, dtype.dtype, buffer.data, order="F" if order == "F" else "C")
    is_text = array.dtype.kind == "U"
    if is_text and buffer.data.view(array.dtype.byteorder + "u4").max() > sys.maxunicode:
        raise ValueError("a string has an invalid code point")
    return LazyArray.from_array(array.transpose(axis_order) if axis_order else array)


def _build_scalar(dtype: Any, buffer: Any) -> Any:
    """Convert a NumPy scalar to a Python value, or to None if its `dtype` is unreadable."""
    scalar = _view_buffer(buffer, dtype, ())
    return scalar.array.item() if scalar.is_readable else None


def _validate_shape(shape: Any) -> tuple[int, ...]:
    """Return `shape` if it is a valid tuple of lengths."""
    is_tuple = type(shape) is tuple and len(shape) <= MAX_NDIM
    if not (is_tuple and all(type(length) is int and length >= 0 for length in shape)):
        raise ValueError("an array has an invalid shape")
    return tuple(shape)


_SUBSTITUTES: frozendict[str, Any] = frozendict(
    {
        r"numpy\.dtype": lambda code, *_: PendingObject(partial(_build_dtype, code)),
        r"numpy\._?core\.numeric\._frombuffer": _view_buffer,
        r"(builtins|__builtin__)\.bytes": partial(_encode_string, ""),
        # Opcodes set the items of these. A ModelOutput is an OrderedDict.
        r"collections\.(OrderedDict|defaultdict)|transformers\.(model|generation)[\w.]*Output\w*": (
            lambda *_: {}
        ),
        r"transformers\.[\w.]+\.Batch(Encoding|Feature)": lambda: PendingObject(
            lambda state: state["data"]
        ),
        r"transformers\.trainer_utils\.PredictionOutput": lambda *fields: dict(
            zip(("predictions", "label_ids", "metrics"), fields)
        ),
        # Types that are only arguments, such as the factory of a defaultdict.
        r"numpy\.(ndarray|bool_?|(float|u?int)\d+)": None,
        r"(builtins|__builtin__)\.(list|dict|int|long|float)": None,
        # Objects that accompany scores, and are discarded.
        r"(builtins|__builtin__)\.set|collections\.Counter|argparse\.Namespace"
        r"|tokenizers\.Encoding|transformers\.cache_utils\.\w+": lambda *_: None,
    }
)
