"""Decoding the pickle of `torch.save` without PyTorch. Each tensor becomes a `LazyArray`."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np

from ce_cli.errors import CliError
from ce_cli.readers.memory_map import BFLOAT16, LazyArray
from ce_cli.readers.pickled_values import MAX_NDIM, unpickle_data
from ce_cli.readers.unpickler import UnsupportedPickleError
from ce_core.arrays import Array

_MAX_INDEX = 2**56  # so that an offset or a stride in bytes fits in 64 bits
# A view with zero strides may have this many more elements than its storage has bytes.
_MAX_BROADCAST_ELEMENTS = 1 << 20

# The substitutes for PyTorch's globals that do not depend on the file.
_STATIC_SUBSTITUTES: frozendict[str, Any] = frozendict(
    {
        r"torch\.DoubleStorage": np.dtype("<f8"),
        r"torch\.FloatStorage": np.dtype("<f4"),
        r"torch\.HalfStorage": np.dtype("<f2"),
        r"torch\.BFloat16Storage": BFLOAT16,
        r"torch\.LongStorage": np.dtype("<i8"),
        r"torch\.IntStorage": np.dtype("<i4"),
        r"torch\.ShortStorage": np.dtype("<i2"),
        r"torch\.CharStorage": np.dtype("i1"),
        r"torch\.(ByteStorage|storage\.UntypedStorage)": np.dtype("u1"),
        r"torch\.BoolStorage": np.dtype(bool),
        # These dtypes have no storage class, so a tensor names them directly.
        r"torch\.uint16": np.dtype("<u2"),
        r"torch\.uint32": np.dtype("<u4"),
        r"torch\.uint64": np.dtype("<u8"),
        # The other dtypes are supported only in metadata, such as a saved configuration.
        r"torch\.(bool|(b?float|complex|q?u?int)\d\w*)": None,
        r"torch\.(Size|device)": lambda *_: None,
        r"torch\._utils\._rebuild_parameter": lambda tensor, *_: tensor,
    }
)


@dataclass(frozen=True, eq=False, repr=False)
class _TensorStorage:
    """The data of one or more tensors. It is not a tuple, so a pickle cannot build or unpack it."""

    dtype: np.dtype[Any]
    read_bytes: Callable[[], Array]


def unpickle_tensors(source_name: str, read_member: Callable[[str], Array]) -> Any:
    """Return the saved object: tensors, scalars, and containers of them.

    Args:
        source_name: The input's name, for error messages.
        read_member: Returns the bytes of an archive member, named relative to the pickle.
    """
    read_member = cache(read_member)  # views share a storage, whose checksum is verified once

    def load_storage(persistent_id: Any) -> _TensorStorage:
        _tag, dtype, key, _device, _size = persistent_id
        if not (isinstance(dtype, np.dtype) and isinstance(key, str)):
            raise TypeError("a storage has an invalid dtype or key")
        return _TensorStorage(dtype, partial(read_member, f"data/{key}"))

    substitutes = {
        **_STATIC_SUBSTITUTES,
        r"torch\._utils\._rebuild_tensor_v2": partial(_rebuild_tensor_v2, source_name),
        r"torch\._utils\._rebuild_tensor_v3": partial(_rebuild_tensor_v3, source_name),
    }
    return unpickle_data(source_name, read_member("data.pkl"), substitutes, load_storage)


def _rebuild_tensor_v2(
    source_name: str,
    storage: Any,
    offset: Any,
    shape: Any,
    strides: Any,
    requires_grad: Any = False,
    backward_hooks: Any = None,
    metadata: Any = None,
    *_: Any,
) -> LazyArray:
    """Substitute for PyTorch's function of this name. All but `source_name` are untrusted.

    The tensor is a view of `storage`, with `offset` and `strides` counted in elements.
    """
    if not (isinstance(storage, _TensorStorage) and isinstance(storage.dtype, np.dtype)):
        raise TypeError("a tensor has an invalid storage or dtype")
    if not len(shape) == len(strides) <= MAX_NDIM or not all(
        type(index) is int and 0 <= index < _MAX_INDEX for index in (offset, *shape, *strides)
    ):
        raise ValueError("a tensor has an invalid shape, stride or offset")
    if metadata:
        raise UnsupportedPickleError("contains a negated or conjugated view")
    # Later opcodes could modify a list that has passed validation, so keep immutable copies.
    shape, strides = tuple(shape), tuple(strides)
    if math.prod(shape) == 0:
        return LazyArray(shape, "an empty tensor")
    load = partial(_view_storage, source_name, storage, offset, shape, strides)
    return LazyArray.from_loader(shape, storage.dtype, load)


def _rebuild_tensor_v3(
    source_name: str,
    storage: Any,
    offset: Any,
    shape: Any,
    strides: Any,
    requires_grad: Any,
    backward_hooks: Any,
    dtype: Any,
    metadata: Any = None,
    *_: Any,
) -> LazyArray:
    """Substitute for PyTorch's function of this name, which views an untyped storage as `dtype`."""
    if not isinstance(storage, _TensorStorage):
        raise TypeError("a tensor has an invalid storage")
    if dtype is None:
        return LazyArray((), "an unsupported dtype, such as float8")
    typed_storage = _TensorStorage(dtype, storage.read_bytes)
    return _rebuild_tensor_v2(source_name, typed_storage, offset, shape, strides, metadata=metadata)


def _view_storage(
    source_name: str,
    storage: _TensorStorage,
    offset: int,
    shape: tuple[int, ...],
    strides: tuple[int, ...],
) -> Array:
    """Check the bounds of `offset`, `shape` and `strides`, and return that view of `storage`."""
    data = storage.read_bytes()
    item_size = storage.dtype.itemsize
    last_index = offset + sum((length - 1) * stride for length, stride in zip(shape, strides))
    is_out_of_bounds = (last_index + 1) * item_size > len(data)
    if is_out_of_bounds or math.prod(shape) > len(data) + _MAX_BROADCAST_ELEMENTS:
        raise CliError(f"{source_name}: this PyTorch file is corrupt: a tensor exceeds its storage")
    byte_strides = [stride * item_size for stride in strides]
    return np.ndarray(shape, storage.dtype, data, offset * item_size, byte_strides)
