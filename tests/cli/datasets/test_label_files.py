"""The sources of labels: a second file, inline numbers, -t and a column."""

import numpy as np
import pytest

import oracle
from samples import (
    SAMPLE_LABELS,
    SAMPLE_LOGITS,
    SAMPLE_LOSS,
    format_sample_rows,
    make_predictions,
    write_file,
)

SCORES_CSV = format_sample_rows("r{i},{a},{b},{c}", "id,fox,owl,elk")
BOOLEAN_ONE_HOT_ROWS = "".join(
    f"{label == 2},{label == 0},{label == 1}\n" for label in SAMPLE_LABELS
)
LABEL_FILES = {
    "one label per line": "0\n1\n2\n0\n",
    "one line": "0 1 2 0\n",
    "savetxt": format_sample_rows("{y:.18e}"),
    "names": format_sample_rows("{name}"),
    "names in one line": "fox,owl,elk,fox",
    "with a header": format_sample_rows("{name}", "label"),
    "any header": format_sample_rows("{y}", "truth"),
    "one-hot": "1,0,0\n0,1,0\n0,0,1\n1,0,0\n",
    "one-hot in another order": "elk,fox,owl\n0,1,0\n0,0,1\n1,0,0\n0,1,0\n",
    "get_dummies": "y_Elk,y_Fox,y_Owl\n" + BOOLEAN_ONE_HOT_ROWS,
    "json": '["fox", "owl", "elk", "fox"]',
    "json lines": format_sample_rows('{{"label": {y}}}'),
    "tensor": "tensor([0, 1, 2, 0], device='cuda:0')",
    "by id": "Id,Category\nr3,fox\nr1,owl\nr0,fox\nr2,elk\n",
    "by id with more columns": "id,label,Usage\nr3,0,Public\nr1,1,Public\nr0,0,x\nr2,2,x\n",
    "by id without a header": "r3,0\nr1,1\nr0,0\nr2,2\n",
}


@pytest.fixture(autouse=True, params=[False, True], ids=["one batch", "many batches"])
def buffer_sizes(request, set_buffer_sizes):
    if request.param:
        set_buffer_sizes(chunk_bytes=20)


@pytest.mark.parametrize("content", LABEL_FILES.values(), ids=LABEL_FILES)
def test_every_label_file_layout_gives_the_same_loss(ce, content):
    write_file("y", content)
    write_file("z", SCORES_CSV)
    assert ce.get_values("loss --labels y", SCORES_CSV) == pytest.approx(SAMPLE_LOSS)
    assert ce.get_values("loss z --labels -", content) == pytest.approx(SAMPLE_LOSS)


@pytest.mark.parametrize(
    "labels", ["0,1,2,0", "0 1 2 0", "fox,owl,elk,fox", "'[0, 1, 2, 0]'", "1,2,3,1 --one-based"]
)
def test_every_inline_label_syntax_gives_the_same_loss(ce, labels):
    assert ce.get_values(f"loss --labels {labels}", SCORES_CSV) == pytest.approx(SAMPLE_LOSS)


@pytest.mark.parametrize(
    "labels",
    [
        SAMPLE_LABELS,
        np.c_[SAMPLE_LABELS],
        np.eye(3, dtype=bool)[SAMPLE_LABELS],
        ["fox", "owl", "elk", "fox"],
    ],
    ids=["vector", "column", "one-hot", "names"],
)
def test_every_label_array_layout_gives_the_same_loss(ce, labels):
    np.save("y.npy", labels)
    assert ce.get_values("loss --labels y.npy", SCORES_CSV) == pytest.approx(SAMPLE_LOSS)


@pytest.mark.parametrize("target", ["owl", "0,1,0"])
def test_target_applies_to_every_row(ce, target):
    expected = oracle.compute_mean_loss(SAMPLE_LOGITS, [1] * 4)
    assert ce.get_values(f"loss -t {target}", SCORES_CSV) == pytest.approx(expected)


@pytest.mark.parametrize("flag", ["-t", "--labels"])
def test_inline_fractions_are_the_distribution_of_a_single_row(ce, flag):
    expected = oracle.compute_mean_loss([[1, 2]], [[0.25, 0.75]])
    assert ce.get_values(f"loss 1 2 {flag} 0.25,0.75") == pytest.approx(expected)


def test_target_that_resembles_a_label_list_is_rejected(ce):
    assert "--labels" in ce.get_error("loss -t 0,1,2,0", SCORES_CSV)
    assert "--labels" in ce.get_error("loss [[1,2],[3,4]] -t 0,1")


def test_integer_target_must_sum_to_one(ce):
    assert "sum to 2" in ce.get_error("grad 0.5 2 -1 -t 1,0,1")


def test_integer_row_weights_equal_repeated_rows(ce):
    table = format_sample_rows("{a},{b},{c},{y},{i}", "a,b,c,y,w")
    weights = range(4)
    expected = oracle.compute_mean_loss(
        SAMPLE_LOGITS.repeat(weights, axis=0), np.repeat(SAMPLE_LABELS, weights)
    )
    assert ce.get_values("loss --weight-column w", table) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("content", "expected_phrases"),
    [
        ("p,q,r\n1,0,0\n0,1,0\n0,0,1\n1,0,0\n", ["p, q, r", "--by-position"]),
        ("0\n1\n2\n", ["4 rows", "3 labels"]),
        ("0\n0\n1\n2\n0\n", ["5 labels", "--labels-header"]),
        ("0\n\n1\n5\n0\n", ["y, line 4", "label 5"]),
    ],
)
def test_invalid_label_file_is_reported_with_its_cause(ce, content, expected_phrases):
    write_file("y", content)
    message = ce.get_error("loss --labels y", SCORES_CSV)
    assert all(phrase in message for phrase in expected_phrases), message


def test_labels_header_skips_a_numeric_header(ce):
    write_file("y", "0\n0\n1\n2\n0\n")
    loss = ce.get_values("loss --labels y --labels-header", SCORES_CSV)
    assert loss == pytest.approx(SAMPLE_LOSS)


def test_labels_as_resolves_numeric_column_names(ce):
    table = format_sample_rows("{c},{a},{b},{y}", "2,0,1,y")
    assert "--labels-as" in ce.get_error("loss --columns 1-3", table)
    loss = ce.get_values("loss --columns 1-3 --labels-as names", table)
    assert loss == pytest.approx(SAMPLE_LOSS)


@pytest.mark.parametrize("class_names", [["ant", "bee", "cow"], ["0", "1", "2"]])
def test_first_suggestion_avoids_a_prediction_column_named_label(ce, class_names):
    logits, labels = make_predictions(60, 3)
    header = ",".join(["kind", "Label", *(f"Score_{name}" for name in class_names)])
    rows = [
        ",".join([class_names[label], class_names[row.argmax()], *map(repr, row.tolist())])
        for row, label in zip(logits, labels)
    ]
    write_file("p.csv", "\n".join([header, *rows]))
    first_suggestion = ce.get_suggestions("loss p.csv")[0]
    expected = oracle.compute_mean_loss(logits, labels)
    assert ce.get_values(first_suggestion) == pytest.approx(expected)
