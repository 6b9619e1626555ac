"""Masks, sequences and --shift."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import oracle
from samples import make_predictions, write_file, write_torch_file
from tables import write_table

SEQUENCE_COUNT, SEQUENCE_LENGTH, CLASS_COUNT = 4, 6, 5
FLAT_LOGITS, FLAT_TOKEN_IDS = make_predictions(SEQUENCE_COUNT * SEQUENCE_LENGTH, CLASS_COUNT)
LOGITS = FLAT_LOGITS.reshape(SEQUENCE_COUNT, SEQUENCE_LENGTH, CLASS_COUNT)
TOKEN_IDS = FLAT_TOKEN_IDS.reshape(SEQUENCE_COUNT, SEQUENCE_LENGTH)
ATTENTION_MASK = (np.arange(SEQUENCE_LENGTH) < np.array([[6], [3], [5], [2]])).astype(int)

ARRAYS = {"logits": LOGITS, "input_ids": TOKEN_IDS, "attention_mask": ATTENTION_MASK}
RECORDS = [
    {name: array[index].tolist() for name, array in ARRAYS.items()}
    for index in range(SEQUENCE_COUNT)
]
FLAT_COLUMNS = {f"logit_{index}": FLAT_LOGITS[:, index] for index in range(CLASS_COUNT)} | {
    "label": FLAT_TOKEN_IDS
}


@pytest.fixture(autouse=True, params=[False, True], ids=["one batch", "many batches"])
def buffer_sizes(request, set_buffer_sizes):
    if request.param:
        set_buffer_sizes(chunk_bytes=100, batch_elements=32)


def compute_shifted_loss(mask=True):
    """Return the reference loss of predicting each next token where `mask` is nonzero."""
    labels = np.where(mask, TOKEN_IDS, -100)
    return oracle.compute_mean_loss(LOGITS[:, :-1].reshape(-1, CLASS_COUNT), labels[:, 1:].ravel())


def write_json_lines(name, records):
    write_file(name, "\n".join(map(json.dumps, records)))


def test_every_format_gives_the_same_shifted_loss(ce):
    write_torch_file("dump.pt", ARRAYS)
    batches = [
        {name: array[start : start + 2] for name, array in ARRAYS.items()} for start in (0, 2)
    ]
    write_torch_file("batches.pt", batches)
    np.savez("flat.npz", **ARRAYS | {"logits": FLAT_LOGITS})
    np.save("z.npy", LOGITS)
    write_json_lines("dump.jsonl", RECORDS)
    table = pa.Table.from_pylist(RECORDS)
    pq.write_table(table, "dump.parquet")
    tensors = pa.FixedShapeTensorArray.from_numpy_ndarray(LOGITS)
    pq.write_table(table.set_column(0, "logits", tensors), "tensor.parquet")

    expected = compute_shifted_loss(ATTENTION_MASK)
    for inputs in (
        "dump.pt",
        "batches.pt",
        "flat.npz",
        "dump.jsonl",
        "dump.parquet",
        "tensor.parquet",
        "z.npy --labels dump.pt",
        "z.npy --labels dump.jsonl",
    ):
        assert ce.get_values(f"loss {inputs} --shift") == pytest.approx(expected, 1e-13), inputs


def test_input_ids_without_labels_suggest_shift(ce):
    write_torch_file("dump.pt", ARRAYS)
    assert ce.get_suggestions("loss dump.pt") == ["loss dump.pt --shift"]


def test_options_select_which_masks_apply(ce):
    answer_mask = np.tile([0, 0, 1, 1, 1, 1], (SEQUENCE_COUNT, 1))
    np.savez("d.npz", **ARRAYS, answer=answer_mask)
    for options, mask in {
        "--no-mask": True,
        "--mask-column answer": answer_mask,
        "--weight-column answer": answer_mask & ATTENTION_MASK,
    }.items():
        loss = ce.get_values(f"loss d.npz --shift {options}")
        assert loss == pytest.approx(compute_shifted_loss(mask)), options


def test_all_named_masks_apply_by_default(ce):
    completion_mask = np.tile([0, 0, 1, 1, 1, 1], (SEQUENCE_COUNT, 1))
    np.savez("d.npz", **ARRAYS, completion_mask=completion_mask)
    expected = compute_shifted_loss(completion_mask & ATTENTION_MASK)
    assert ce.get_values("loss d.npz --shift") == pytest.approx(expected)


def test_mask_of_another_shape_suggests_no_mask(ce):
    np.savez("d.npz", **ARRAYS, loss_mask=ATTENTION_MASK[:, 1:])
    assert ce.get_suggestions("loss d.npz --shift") == ["loss d.npz --shift --no-mask"]


def test_additive_mask_is_rejected(ce):
    np.savez("d.npz", **ARRAYS | {"attention_mask": (ATTENTION_MASK - 1) * 10_000})
    assert "not -10000" in ce.get_error("loss d.npz --shift")


@pytest.mark.parametrize(
    "column",
    [np.repeat(list("abcd"), 6), np.repeat([7, 8, 9, 7], 6), np.tile(range(6), 4)],
    ids=["text ids", "recurring numeric ids", "positions"],
)
def test_flat_table_suggests_its_sequence_column_before_a_single_sequence(ce, column):
    path = write_table(FLAT_COLUMNS | {"where": column}, "csv")
    first_suggestion, *_, last_suggestion = ce.get_suggestions(f"loss {path} --shift")
    assert ce.get_values(first_suggestion) == pytest.approx(compute_shifted_loss())
    single_sequence_loss = oracle.compute_mean_loss(FLAT_LOGITS[:-1], FLAT_TOKEN_IDS[1:])
    assert ce.get_values(last_suggestion) == pytest.approx(single_sequence_loss)


def test_second_sequence_after_the_sample_is_detected(ce):
    path = write_table(FLAT_COLUMNS | {"doc": np.repeat(["a", "b"], [22, 2])}, "csv")
    assert "--sequence-column doc" in ce.get_error(f"loss {path} --shift")


def test_flat_scores_take_their_sequences_from_the_labels(ce):
    np.save("z.npy", FLAT_LOGITS)
    np.savetxt("z.txt", FLAT_LOGITS)
    np.save("y.npy", TOKEN_IDS)
    np.savetxt("y.txt", TOKEN_IDS, "%d")
    expected = compute_shifted_loss()
    for inputs in ("z.npy --labels y.npy", "z.txt --labels y.npy", "z.txt --labels y.txt"):
        assert ce.get_values(f"loss {inputs} --shift") == pytest.approx(expected), inputs


def test_sequence_length_mismatch_between_files_is_located(ce):
    write_json_lines("z.jsonl", [{"logits": LOGITS[0, :length].tolist()} for length in (2, 3, 1)])
    write_json_lines("y.jsonl", [{"labels": [0] * length} for length in (2, 1, 3)])
    assert "z.jsonl, line 2: this sequence" in ce.get_error("loss z.jsonl --labels y.jsonl")


def test_sequence_length_mismatch_within_a_record_is_located(ce):
    write_json_lines("d.jsonl", [RECORDS[0], RECORDS[1] | {"input_ids": [1]}])
    assert "line 2: 'input_ids' has length 1" in ce.get_error("loss d.jsonl --shift")
