"""exp of 16-bit logits by table lookup, which is several times as fast as computing it."""

from functools import lru_cache

import numpy as np

from ce_core.arrays import COLUMN_MAJOR_MAX_WIDTH, Array, Precision

TABLE_SIZE = 1 << 16  # the number of 16-bit values


def lookup_exp(
    logits: Array, temperature: float, max_magnitude: float, precision: Precision
) -> Array | None:
    """Look up exp(logits / temperature), if `logits` are 16-bit and outnumber the table's entries.

    Args:
        logits: (rows, classes). bfloat16 is recognized as float32 whose low 16 bits are all 0.
        temperature: The divisor of the logits.
        max_magnitude: The result is NaN wherever |logit| is not below this.
        precision: The type of the result.

    Returns:
        A (rows, classes) array in the compute layout, or None if the table does not apply.
    """
    if logits.size <= TABLE_SIZE:
        return None
    if logits.dtype == np.float16:
        bits: Array = logits.view(np.uint16)
    # Testing the first row rejects most float32 input without a full pass.
    elif logits.dtype == np.float32 and _is_bfloat16(logits[:1]) and _is_bfloat16(logits):
        bits = logits.view(np.uint32) >> 16
    else:
        return None
    table = _build_exp_table(logits.dtype.name, temperature, max_magnitude, precision)
    return table.take(bits) if logits.shape[1] > COLUMN_MAJOR_MAX_WIDTH else table.take(bits.T).T


def _is_bfloat16(logits: Array) -> bool:
    """Return whether the low 16 bits of every one of the float32 `logits` are 0."""
    return not np.bitwise_or.reduce(logits.view(np.uint32), axis=None) % TABLE_SIZE


@lru_cache(maxsize=32)  # a sweep uses one table for each temperature
def _build_exp_table(
    logit_dtype: str, temperature: float, max_magnitude: float, precision: Precision
) -> Array:
    """Return the result of `lookup_exp` for every 16-bit pattern of `logit_dtype`."""
    bits = np.arange(TABLE_SIZE, dtype=np.uint16)
    if logit_dtype == "float16":
        logits = bits.view(np.float16).astype(np.float64)
    else:
        logits = (bits.astype(np.uint32) << 16).view(np.float32).astype(np.float64)
    exponents = np.where(np.abs(logits) < max_magnitude, logits / temperature, np.nan)
    return np.asarray(np.exp(exponents), precision)
