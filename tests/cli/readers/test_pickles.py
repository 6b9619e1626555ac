"""Pickles of NumPy arrays and plain containers, alone or in a `.npy` or PyTorch file."""

import collections
import io
import os
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ce_cli.readers import unpickler
from processes import INTERNAL_ERROR_PHRASE
from samples import SAMPLE_LABELS, SAMPLE_LOGITS, SAMPLE_LOSS, write_file, write_torch_file

LABELS = np.array(SAMPLE_LABELS)
ARRAYS = {"logits": SAMPLE_LOGITS, "labels": LABELS}
METADATA = {
    "accuracy": np.float32(0.5),
    "name": np.str_("run"),
    "dtype": np.dtype("float16"),
    "type": np.float32,
    "empty": np.zeros(0),
    "date": np.datetime64("2020-01-01"),
    "seen": {1, 2},
    "id": np.array(list("abcd"), object),
}
PERMUTED_LOGITS = SAMPLE_LOGITS.reshape(2, 2, 3).swapaxes(0, 1).copy().swapaxes(0, 1)
SAVED_OBJECTS = {
    "dictionary": ARRAYS | METADATA,
    "Fortran order": ARRAYS | {"logits": np.asfortranarray(SAMPLE_LOGITS)},
    "permuted axes": {"logits": PERMUTED_LOGITS, "labels": LABELS.reshape(2, 2)},
    "big-endian": {"logits": SAMPLE_LOGITS.astype(">f8"), "labels": LABELS.astype(">i2")},
    "lists": {"logits": SAMPLE_LOGITS.tolist(), "labels": list(LABELS)},
    "records": [{"logits": logits, "label": label} for logits, label in zip(SAMPLE_LOGITS, LABELS)],
    "batches": collections.defaultdict(
        list, {name: np.split(array, [3]) for name, array in ARRAYS.items()}
    ),
}
PROTOCOLS = range(pickle.HIGHEST_PROTOCOL + 1)


def encode_opcodes(value):
    """Return the protocol 2 opcodes of `value`, for use inside another pickle."""
    return pickle.dumps(value, 2)[2:-1]


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("saved_object", SAVED_OBJECTS.values(), ids=SAVED_OBJECTS)
def test_pickle_gives_the_same_loss_from_a_file_and_a_pipe(ce, saved_object, protocol):
    data = pickle.dumps(saved_object, protocol)
    write_file("data", data)
    assert ce.get_values("loss data") == pytest.approx(SAMPLE_LOSS, 1e-13)
    assert ce.get_values("loss", data) == pytest.approx(SAMPLE_LOSS, 1e-13)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_bare_array_is_read(ce, protocol):
    data = pickle.dumps(SAMPLE_LOGITS, protocol)
    assert ce.get_values("loss --labels 0,1,2,0", data) == pytest.approx(SAMPLE_LOSS, 1e-13)


def test_dictionary_saved_by_numpy_is_read(ce):
    file = io.BytesIO()
    np.save(file, ARRAYS | METADATA)
    assert ce.get_values("loss", file.getvalue()) == pytest.approx(SAMPLE_LOSS, 1e-13)


@pytest.mark.parametrize(
    "template",
    [
        b"%b",
        b"ctransformers.modeling_outputs\nSequenceClassifierOutput\n)RVval\n%bs}b",
        b"ctransformers.tokenization_utils_base\nBatchEncoding\n)\x81}Vdata\n%bsb",
    ],
    ids=["dictionary", "ModelOutput", "BatchEncoding"],
)
def test_torch_file_may_contain_numpy_and_transformers_values(ce, template):
    opcodes = template % encode_opcodes(ARRAYS | METADATA)
    write_torch_file("data.pt", {"batch": opcodes, "dtype": b"ctorch\nbool\n"})
    assert ce.get_values("loss data.pt") == pytest.approx(SAMPLE_LOSS, 1e-13)


@pytest.mark.parametrize(
    ("data", "phrase"),
    [
        (b"\x80\x02cos\nmkdir\n(Vmade\ntR.", "'os.mkdir'"),
        (b"\x80\x02cpandas\nDataFrame\n)\x81.", "pd.read_pickle('data').to_parquet("),
        (pickle.dumps(ARRAYS) * 2, "followed by more data"),
        (pickle.dumps(ARRAYS)[:-40], "truncated"),
        (pickle.dumps(np.zeros(3, complex)), "complex"),
        (pickle.dumps(np.zeros((0, 3))), "no tensors or arrays"),
        (pickle.dumps(LABELS, 2).replace(b"i8", b"O8"), "unsupported dtype"),
        (pickle.dumps(np.array([2**31], "u4").view("U1")), "code point"),
    ],
    ids=[
        "function",
        "pandas",
        "two pickles",
        "truncated",
        "complex",
        "empty",
        "pointers",
        "not Unicode",
    ],
)
def test_unsupported_pickle_is_rejected_with_its_cause(ce, data, phrase):
    write_file("data", data)
    assert phrase in ce.get_error("softmax data")
    assert not os.path.exists("made")


def test_size_limits_exclude_only_memory_mapped_data(ce, monkeypatch):
    monkeypatch.setattr(unpickler, "MAX_HEADER_BYTES", 1000)
    arrays = {"logits": np.tile(SAMPLE_LOGITS, (99, 1)), "labels": np.tile(LABELS, 99)}
    assert ce.get_values("loss", pickle.dumps(arrays, 0)) == pytest.approx(SAMPLE_LOSS)
    monkeypatch.setattr(unpickler, "MAX_RECORD_BYTES", 1000)
    assert ce.get_values("loss", pickle.dumps(arrays)) == pytest.approx(SAMPLE_LOSS)
    assert "of strings" in ce.get_error("loss", pickle.dumps(arrays, 2))
    with_list = arrays | {"losses": [0.5] * 999}
    assert "without its arrays' data" in ce.get_error("loss", pickle.dumps(with_list))


@given(
    st.sampled_from(list(SAVED_OBJECTS)),
    st.sampled_from(PROTOCOLS),
    st.lists(st.tuples(st.integers(0, 1999), st.integers(0, 2), st.binary(max_size=2)), max_size=3),
)
def test_corrupt_pickle_never_causes_an_internal_error(ce, name, protocol, edits):
    data = pickle.dumps(SAVED_OBJECTS[name], protocol)
    for position, deleted_count, inserted in edits:
        offset = position % len(data)
        data = data[:offset] + inserted + data[offset + deleted_count :]
    result = ce.run_command("loss", data)
    assert result.exit_code in (0, 2), result.stderr
    assert INTERNAL_ERROR_PHRASE not in result.stderr
