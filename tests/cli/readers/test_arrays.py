"""Arrays with sequence and class axes, in every format that can store them."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose

import oracle
from samples import (
    SAMPLE_CLASS_NAMES,
    SAMPLE_CSV,
    SAMPLE_LABELS,
    SAMPLE_LOGITS,
    SAMPLE_LOSS,
    encode_safetensors,
    make_predictions,
    write_file,
)

pytestmark = pytest.mark.usefixtures("each_buffer_size")

# (sequences, positions, classes), rounded so that float16 stores them exactly.
SEQUENCE_LOGITS = make_predictions(15, 4)[0].reshape(3, 5, 4).astype("float16").astype(float)
SEQUENCE_LABELS = np.array([[1, 2, 0, 3, 1], [0, 0, 2, -100, -100], [3, 1, 1, 2, -100]])
SHIFTED_LOSS = oracle.compute_mean_loss(
    SEQUENCE_LOGITS[:, :-1].reshape(-1, 4), SEQUENCE_LABELS[:, 1:].ravel()
)


def write_json_lines(path, values):
    write_file(path, "\n".join(map(json.dumps, values)))


def test_every_container_of_scores_and_labels_gives_the_same_loss(ce):
    logits, labels, class_names = SAMPLE_LOGITS, SAMPLE_LABELS, SAMPLE_CLASS_NAMES
    np.savez_compressed(
        "named.npz", out=logits, y=labels, class_names=class_names, config=np.array({}, object)
    )
    np.save("matrix.npy", np.column_stack([logits, labels]))
    np.save("structured.npy", np.rec.fromarrays([*logits.T, labels], names=[*class_names, "label"]))
    write_file(
        "bfloat16.safetensors",
        encode_safetensors(logits=logits.astype("float32"), labels=np.array(labels)),
    )
    label_names = [class_names[label] for label in labels]
    pq.write_table(pa.table({**dict(zip(class_names, logits.T)), "y": label_names}), "wide.parquet")
    pq.write_table(
        pa.table({"id": list("abcd"), "out": logits.tolist(), "y": labels}), "lists.parquet"
    )
    for arguments in (
        "named.npz",
        "matrix.npy --label-column last",
        "structured.npy",
        "bfloat16.safetensors",
        "wide.parquet",
        "lists.parquet",
    ):
        assert ce.get_values(f"loss {arguments}") == pytest.approx(SAMPLE_LOSS, 1e-13), arguments


def test_every_form_of_sequences_gives_the_same_shifted_loss(ce):
    np.save("logits.npy", SEQUENCE_LOGITS)
    np.save("transposed.npy", SEQUENCE_LOGITS.swapaxes(1, 2).copy())
    np.save("labels.npy", SEQUENCE_LABELS)
    np.savetxt("labels.txt", SEQUENCE_LABELS, "%d")
    write_file(
        "model.safetensors",
        encode_safetensors(
            logits=SEQUENCE_LOGITS.astype("float16"),
            labels=SEQUENCE_LABELS,
            input_ids=SEQUENCE_LABELS,
        ),
    )
    unpadded_records = [
        {"logits": logits[labels >= 0].tolist(), "labels": labels[labels >= 0].tolist()}
        for logits, labels in zip(SEQUENCE_LOGITS, SEQUENCE_LABELS)
    ]
    write_json_lines("unpadded.jsonl", unpadded_records)
    pq.write_table(pa.Table.from_pylist(unpadded_records), "unpadded.parquet")
    write_json_lines("matrices.jsonl", SEQUENCE_LOGITS.tolist())
    for field, array in (("logits", SEQUENCE_LOGITS), ("labels", SEQUENCE_LABELS)):
        records = [{"id": index, field: values} for index, values in enumerate(array.tolist())]
        write_json_lines(f"{field}.jsonl", records)
    write_file("logits.json", json.dumps(SEQUENCE_LOGITS.tolist()))

    for arguments in (
        "logits.npy --labels labels.npy",
        "logits.npy --labels labels.txt",
        "logits.npy --labels labels.jsonl",
        "transposed.npy --labels labels.npy --class-axis 1",
        "logits.json --labels labels.npy",
        "model.safetensors",
        "unpadded.jsonl",
        "unpadded.parquet",
        "matrices.jsonl --labels labels.txt",
        "logits.jsonl --labels labels.jsonl",
        "logits.jsonl --labels labels.txt",
        "logits.jsonl --labels labels.npy",
    ):
        loss = ce.get_values(f"loss {arguments} --shift")
        assert loss == pytest.approx(SHIFTED_LOSS, 1e-13), arguments


def test_shift_treats_a_flat_table_as_one_sequence(ce):
    expected = oracle.compute_mean_loss(SAMPLE_LOGITS[:-1], SAMPLE_LABELS[1:])
    assert ce.get_values("loss --shift", SAMPLE_CSV) == pytest.approx(expected)


def test_shift_rejects_a_flat_table_with_several_sequence_ids(ce):
    assert "sequence" in ce.get_error("loss --shift", "seq_id,a,b,y\n1,1,2,0\n1,1,2,0\n2,1,2,0\n")


@pytest.mark.parametrize("class_axis", [0, 1, 2])
def test_npy_output_has_the_axes_of_the_input(ce, class_axis):
    np.save("logits.npy", np.moveaxis(SEQUENCE_LOGITS, -1, class_axis))
    ce(f"softmax logits.npy --class-axis {class_axis} -o softmax.npy")
    ce(f"logsumexp logits.npy --class-axis {class_axis} -o logsumexp.npy")
    exponentials = np.exp(SEQUENCE_LOGITS)
    sums = exponentials.sum(axis=-1)
    probabilities = np.moveaxis(np.load("softmax.npy"), class_axis, -1)
    assert_allclose(probabilities, exponentials / sums[..., None])
    assert_allclose(np.load("logsumexp.npy"), np.log(sums))


def test_vector_is_one_row_by_default_and_one_column_if_binary(ce):
    vector = SAMPLE_LOGITS[0]
    np.save("logits.npy", vector)
    row_loss = oracle.compute_mean_loss([vector], [1])
    assert ce.get_values("loss logits.npy -t 1") == pytest.approx(row_loss)
    column_loss = oracle.compute_mean_loss([[0, logit] for logit in vector], [1, 0, 1])
    assert ce.get_values("loss logits.npy --binary --labels 1,0,1") == pytest.approx(column_loss)


def test_nan_label_in_a_sequence_is_an_error(ce):
    np.save("logits.npy", SEQUENCE_LOGITS)
    write_file("labels.txt", "0 1 2 3 0\n1 nan 0 0 0\n2 2 2 2 2\n")
    message = ce.get_error("loss logits.npy --labels labels.txt")
    assert "labels.txt, line 2: the label is NaN" in message


def test_error_for_transposed_labels_states_their_shape(ce):
    np.save("logits.npy", SEQUENCE_LOGITS)
    np.save("labels.npy", SEQUENCE_LABELS.T)
    write_json_lines("logits.jsonl", [{"logits": logits} for logits in SEQUENCE_LOGITS.tolist()])
    assert "(5, 3)" in ce.get_error("loss logits.npy --labels labels.npy")
    assert "(5, 3)" in ce.get_error("loss logits.jsonl --labels labels.npy")


def test_class_axis_is_rejected_for_records(ce):
    write_json_lines("logits.jsonl", [{"logits": logits} for logits in SEQUENCE_LOGITS.tolist()])
    assert "--class-axis" in ce.get_error("softmax logits.jsonl --class-axis 1")
