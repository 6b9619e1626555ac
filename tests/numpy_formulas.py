"""Textbook formulas in NumPy, from which tests build correct and incorrect losses."""

import numpy as np


def compute_log_softmax(logits, axis=-1):
    return logits - np.logaddexp.reduce(logits, axis=axis, keepdims=True)


def compute_softmax(logits):
    return np.exp(compute_log_softmax(logits))


def compute_nll(log_probabilities, labels):
    return -np.take_along_axis(log_probabilities, labels[..., None], axis=-1)[..., 0]


def compute_cross_entropy(logits, labels):
    return compute_nll(compute_log_softmax(logits), labels)


def round_to_bfloat16(values):
    """Round to the upper 16 bits of a float32, with ties to even. The result is float32."""
    bits = np.array(values, "float32", ndmin=1).view("uint32")
    return ((bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000).view("float32")
