"""ce eval --reduction none."""

import json

import numpy as np
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose

import oracle
from samples import make_predictions, write_file

TOKENS = ["the", " cat", "7", 'a,"b', "é"]
LOGITS, LABELS = make_predictions(12)
PROBABILITIES = np.array([oracle.softmax(row) for row in LOGITS], float)
NUMBER_NAMES = ["confidence", "label_probability", "rank", "entropy", "loss"]


def compute_expected_numbers(row, label):
    probabilities = PROBABILITIES[row]
    rank = 1 + (probabilities > probabilities[label]).sum()
    entropy = -probabilities @ np.log(probabilities)
    return [probabilities.max(), probabilities[label], rank, entropy, -np.log(probabilities[label])]


@pytest.mark.parametrize("batch_elements", [10, 10_000])
@pytest.mark.parametrize("extension", ["parquet", "jsonl", "npy"])
def test_shifted_rows_keep_their_positions(ce, set_buffer_sizes, batch_elements, extension):
    set_buffer_sizes(chunk_bytes=4096, batch_elements=batch_elements)
    mask = np.array([0, 0, 0, 1, 1, 1, 1, 1, 1, 1, 0, 0])
    arrays = {"input_ids": LABELS.reshape(2, 6), "attention_mask": mask.reshape(2, 6)}
    np.savez("dump.npz", logits=LOGITS.reshape(2, 6, 5), **arrays)
    write_file("vocab.json", json.dumps({token: index for index, token in enumerate(TOKENS)}))
    ce(f"eval dump.npz --shift --names vocab.json --reduction none -o rows.{extension}")

    rows = [2, 3, 4, 6, 7, 8]
    classes = [(LABELS[row + 1], LOGITS[row].argmax()) for row in rows]
    numbers = [compute_expected_numbers(row, LABELS[row + 1]) for row in rows]
    if extension == "npy":
        assert_allclose(np.load("rows.npy"), np.hstack([classes, numbers]), rtol=1e-12)
        return
    if extension == "parquet":
        records = pq.read_table("rows.parquet").to_pylist()
    else:
        with open("rows.jsonl", encoding="utf-8") as file:
            records = list(map(json.loads, file))
        positions = [(record["sequence"], record["position"]) for record in records]
        assert positions == [divmod(row, 6) for row in rows]
    names = [(record["label"], record["prediction"]) for record in records]
    assert names == [(TOKENS[label], TOKENS[prediction]) for label, prediction in classes]
    assert_allclose([[record[name] for name in NUMBER_NAMES] for record in records], numbers, 1e-12)
    assert type(records[0]["rank"]) is int


def test_ignored_rows_are_omitted_with_their_ids(ce):
    text = "id,cat,dog,label\nr0,0.5,0.5,1\nr1,2.5,0.5,-100\nr2,0.5,0.5,0\n"
    lines = ce("eval --from logits --reduction none --base 2", text).splitlines()
    assert lines == [
        "id,label,prediction,confidence,label_probability,rank,entropy,loss",
        "r0,dog,cat,0.5,0.5,2,1,1",
        "r2,cat,cat,0.5,0.5,1,1,1",
    ]


def test_unnamed_classes_are_numbered_like_the_labels(ce):
    values = ce.get_values("eval 0 0 3 -t 2 --one-based --reduction none")
    assert values[:2].tolist() == [2, 3]


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ("-t 1,0 --multi-label", "one label per row"),
        ("-t -100", "every row is ignored"),
        ("-t 0 --auroc", "--auroc"),
    ],
)
def test_inputs_without_row_details_are_rejected(ce, options, expected_message):
    assert expected_message in ce.get_error(f"eval 1 2 --reduction none {options}")
