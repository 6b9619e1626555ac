import gzip
from pathlib import Path

import numpy as np
import pytest

import oracle
from samples import SAMPLE_LABELS, SAMPLE_LOGITS, SAMPLE_LOSS

pytestmark = pytest.mark.usefixtures("each_buffer_size")


@pytest.mark.parametrize(
    "dtype", ["float16", ">f4", "float64", "longdouble", "int8", "uint64", "bool"]
)
@pytest.mark.parametrize("order", "CF")
def test_every_real_dtype_and_memory_order_is_read(ce, dtype, order):
    logits = np.abs(SAMPLE_LOGITS).astype(dtype, order=order)
    np.save("logits.npy", logits)
    expected = pytest.approx(oracle.compute_mean_loss(logits, SAMPLE_LABELS), 1e-13)
    assert ce.get_values("loss logits.npy --labels 0,1,2,0") == expected
    compressed = gzip.compress(Path("logits.npy").read_bytes())
    assert ce.get_values("loss --labels 0,1,2,0", compressed) == expected


@pytest.mark.filterwarnings("ignore:Stored array in format 3.0")
def test_version_3_header_with_non_ascii_field_names_is_read(ce):
    class_names = np.array(["狐", "鸮", "鹿"])
    columns = [*SAMPLE_LOGITS.T, class_names[SAMPLE_LABELS]]
    np.save("records.npy", np.rec.fromarrays(columns, names=[*class_names, "label"]))
    assert ce.get_values("loss records.npy") == pytest.approx(SAMPLE_LOSS)


def test_header_that_declares_more_data_than_follows_is_rejected(ce):
    with open("logits.npy", "wb") as file:
        header = {"descr": "<f4", "fortran_order": False, "shape": (10**12, 10**6)}
        np.lib.format.write_array_header_1_0(file, header)
    assert "declares 4,000,000,000,000,000,000 bytes" in ce.get_error("softmax logits.npy")
