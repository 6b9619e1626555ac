import tempfile
from pathlib import Path

import numpy as np
import pytest

from samples import SAMPLE_LABELS, SAMPLE_LOGITS, SAMPLE_LOSS, write_file

pytestmark = pytest.mark.usefixtures("each_buffer_size")


def test_unreadable_logits_are_an_error_even_if_another_array_could_be_scores(ce):
    np.savez(
        "data.npz", logits=SAMPLE_LOGITS.astype(complex), hidden=SAMPLE_LOGITS, labels=SAMPLE_LABELS
    )
    assert "complex128" in ce.get_error("loss data.npz")


def test_uncompressed_npz_needs_no_temporary_file(ce, monkeypatch):
    monkeypatch.delattr(tempfile, "TemporaryFile")
    np.savez("data.npz", logits=SAMPLE_LOGITS, labels=SAMPLE_LABELS)
    assert ce.get_values("loss data.npz") == pytest.approx(SAMPLE_LOSS)


def test_checksum_detects_corruption_at_the_end_of_an_uncompressed_member(ce):
    last_rows = -SAMPLE_LOGITS
    logits = np.vstack([SAMPLE_LOGITS] * 999 + [last_rows])
    np.savez("data.npz", logits=logits, labels=SAMPLE_LABELS * 1000)
    content = Path("data.npz").read_bytes()
    write_file("data.npz", content.replace(last_rows.tobytes(), SAMPLE_LOGITS.tobytes()))
    assert "checksum" in ce.get_error("loss data.npz")


def test_two_byte_void_dtype_is_read_as_bfloat16(ce):
    upper_halves = SAMPLE_LOGITS.astype("float32").view("V2")[:, 1::2]  # as JAX saves bfloat16
    np.savez("data.npz", logits=upper_halves, labels=SAMPLE_LABELS)
    assert ce.get_values("loss data.npz") == pytest.approx(SAMPLE_LOSS)
