"""Files in the format of torch.save, which these tests write without PyTorch."""

import os
import zipfile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from processes import INTERNAL_ERROR_PHRASE
from samples import SAMPLE_LABELS, SAMPLE_LOGITS, SAMPLE_LOSS, write_torch_file

LABEL_TENSOR = np.array(SAMPLE_LABELS)
LOGIT_BATCHES = [SAMPLE_LOGITS[:3], SAMPLE_LOGITS[3:]]
LABEL_BATCHES = [LABEL_TENSOR[:3], LABEL_TENSOR[3:]]
CHECKPOINT = {"logits": SAMPLE_LOGITS, "labels": LABEL_TENSOR, "epoch": 3, "config": {"lr": 0.1}}
RECORDS = [
    {"logits": logits, "label": label} for logits, label in zip(SAMPLE_LOGITS, SAMPLE_LABELS)
]
# The saved object, and the options that reading it requires.
SAVED_OBJECTS = {
    "dictionary": (CHECKPOINT, ""),
    "transposed tensor": (np.asfortranarray(SAMPLE_LOGITS), "--labels 0,1,2,0"),
    "tuple": ((SAMPLE_LOGITS, LABEL_TENSOR), "--label-column 2"),
    "nested dictionaries": ({"val": {"logits": SAMPLE_LOGITS, "labels": SAMPLE_LABELS}}, ""),
    "dictionary of batch lists": ({"logits": LOGIT_BATCHES, "labels": LABEL_BATCHES}, ""),
    "list of batches": (LOGIT_BATCHES, "--labels 0,1,2,0"),
    "list of records": (RECORDS, ""),
}

# A pickle that exceeds a limit or is not plain data, and a phrase of the expected error.
REJECTED_PICKLES = {
    "deeply nested": (b"]" * 100_000 + b"a" * 99_999 + b".", "deeper than the limit"),
    "cyclic": (b"]q\0h\0a.", "deeper than the limit"),
    "exponential expansion": (
        b"]q\0" + (b"(" + b"h\0" * 50 + b"tq\0") * 9 + b"\x86" * 9 + b".",
        "exceeds the limit",
    ),
    "oversized": (b"N" * (17 << 20), "16 MiB"),
    "tuple as a key": (b"}))s.", "key"),
}


def write_modified_checkpoint(modify_pickle):
    """Write `CHECKPOINT` with `modify_pickle` applied to its pickle, and return the path."""
    with zipfile.ZipFile(write_torch_file("original.pt", CHECKPOINT)) as original:
        members = {name: original.read(name) for name in original.namelist()}
    members["dump/data.pkl"] = modify_pickle(members["dump/data.pkl"])
    with zipfile.ZipFile("modified.pt", "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return "modified.pt"


@pytest.mark.parametrize(("saved_object", "options"), SAVED_OBJECTS.values(), ids=SAVED_OBJECTS)
def test_every_container_of_tensors_gives_the_same_loss(ce, saved_object, options):
    write_torch_file("data.pt", saved_object)
    assert ce.get_values(f"loss data.pt {options}") == pytest.approx(SAMPLE_LOSS, 1e-13)


def test_unsupported_global_is_named_in_the_error_and_never_called(ce):
    mkdir_opcodes = b"cos\nmkdir\n(X\x04\0\0\0madetR"  # os.mkdir("made")
    write_torch_file("data.pt", {"logits": SAMPLE_LOGITS, "extra": mkdir_opcodes})
    assert "'os.mkdir'" in ce.get_error("loss data.pt")
    assert not os.path.exists("made")


@pytest.mark.parametrize(("data", "phrase"), REJECTED_PICKLES.values(), ids=REJECTED_PICKLES)
def test_unsupported_pickle_is_rejected_with_its_cause(ce, data, phrase):
    path = write_modified_checkpoint(lambda original: data)
    assert phrase in ce.get_error(f"loss {path}")


def test_tensor_larger_than_its_storage_is_rejected(ce):
    stored_shape, larger_shape = b"(K\x04K\x03t", b"(K\x09K\x03t"  # (4, 3) and (9, 3)
    path = write_modified_checkpoint(lambda data: data.replace(stored_shape, larger_shape))
    assert "exceeds its storage" in ce.get_error(f"softmax {path}")


@given(
    st.lists(st.tuples(st.integers(0, 999), st.integers(0, 2), st.binary(max_size=3)), max_size=3)
)
def test_corrupt_pickle_never_causes_an_internal_error(ce, edits):
    def apply_edits(data):
        for position, deleted_count, inserted in edits:
            offset = position % len(data)
            data = data[:offset] + inserted + data[offset + deleted_count :]
        return data

    result = ce.run_command(f"loss {write_modified_checkpoint(apply_edits)}")
    assert result.exit_code in (0, 2), result.stderr
    assert INTERNAL_ERROR_PHRASE not in result.stderr
