"""Matching the rows of scores and labels, by key or by position."""

import numpy as np
import pytest

import oracle
from samples import SAMPLE_LABELS, SAMPLE_LOGITS, SAMPLE_LOSS, format_sample_rows, write_file

SCORES_CSV = format_sample_rows("r{i},{a},{b},{c}", "id,fox,owl,elk")
SHUFFLED_ROWS = (2, 0, 3, 1)


@pytest.fixture(autouse=True, params=[False, True], ids=["one batch", "many batches"])
def buffer_sizes(request, set_buffer_sizes):
    if request.param:
        set_buffer_sizes(chunk_bytes=20)


def format_table(header, rows):
    """Return the CSV text of `header` and the cells in `rows`."""
    lines = [header, *(",".join(map(str, row)) for row in rows)]
    return "".join(f"{line}\n" for line in lines)


def shuffle_last_rows(row_count):
    """Return the indices of `row_count` rows, of which only the last four are out of order."""
    offset = row_count - len(SHUFFLED_ROWS)
    return [*range(offset), *(offset + row for row in SHUFFLED_ROWS)]


@pytest.mark.parametrize(
    ("content", "expected_phrases"),
    [
        ("id,y\nr0,0\nr1,0\nr3,0\n", ["line 4", "'r2' is missing", "--by-position"]),
        ("id,y\nr0,0\nr1,0\nr2,0\nr3,0\nr4,0\n", ["y, line 6", "'r4' is missing"]),
        ("id,y\nr0,0\nr1,0\nr2,0\nr1,0\nr3,0\n", ["y, line 5", "'r1' is repeated"]),
        ("id,y\nr3,0\nr2,9\nr1,0\nr0,0\n", ["y, line 3", "label 9"]),
    ],
)
def test_join_error_has_the_location_and_the_cause(ce, content, expected_phrases):
    write_file("y", content)
    message = ce.get_error("loss --labels y", SCORES_CSV)
    assert all(phrase in message for phrase in expected_phrases), message


def test_duplicate_id_in_the_scores_is_rejected(ce):
    write_file("y", "Id,Category\nr3,fox\nr1,owl\nr0,fox\nr2,elk\n")
    message = ce.get_error("loss --labels y", SCORES_CSV + "r0,1,2,3\n")
    assert "line 6: id 'r0' is repeated" in message


@pytest.mark.parametrize(("key", "prefix"), [("image", "r"), ("ImageId", "")])
def test_any_shared_column_is_a_key(ce, key, prefix):
    label_rows = [(f"{prefix}{row}", SAMPLE_LABELS[row]) for row in SHUFFLED_ROWS]
    write_file("y", format_table(f"{key},label", label_rows))
    scores = format_sample_rows(prefix + "{i},{a},{b},{c}", f"{key},a,b,c")
    assert ce.get_values("loss --labels y", scores) == pytest.approx(SAMPLE_LOSS)


def test_shared_column_may_have_duplicates_in_the_same_order(ce):
    write_file("y", format_sample_rows("val,{y}", "part,label"))
    scores = format_sample_rows("val,{a},{b},{c}", "part,a,b,c")
    assert ce.get_values("loss --labels y", scores) == pytest.approx(SAMPLE_LOSS)


def test_by_position_ignores_the_ids(ce):
    write_file("y", format_sample_rows("other{i},{y}", "id,y"))
    assert ce.get_values("loss --labels y --by-position", SCORES_CSV) == pytest.approx(SAMPLE_LOSS)


def test_named_key_takes_precedence_over_an_unnamed_index(ce):
    label_rows = [(index, f"f{row}", SAMPLE_LABELS[row]) for index, row in enumerate(SHUFFLED_ROWS)]
    write_file("y", format_table(",FILE,y", label_rows))
    scores = format_sample_rows("{i},f{i},{a},{b},{c}", ",file,a,b,c")
    assert ce.get_values("loss --labels y", scores) == pytest.approx(SAMPLE_LOSS)
    assert "joined on 'file'" in ce.get_json("loss --labels y", scores)["reading"]


def test_equal_values_under_different_names_are_a_key(ce):
    label_rows = [(f"f{row}", SAMPLE_LABELS[row]) for row in SHUFFLED_ROWS]
    write_file("y", format_table("path,y", label_rows))
    scores = format_sample_rows("f{i},{a},{b},{c}", "image,a,b,c")
    assert ce.get_values("loss --labels y", scores) == pytest.approx(SAMPLE_LOSS)


@pytest.mark.parametrize("repeat_count", [1, 9], ids=["within the sample", "after the sample"])
def test_unnamed_indexes_in_different_orders_are_ambiguous(ce, repeat_count):
    logits = np.tile(SAMPLE_LOGITS, (repeat_count, 1))
    row_order = shuffle_last_rows(len(logits))
    shuffled_labels = np.tile(SAMPLE_LABELS, repeat_count)[row_order].tolist()
    write_file("y", format_table(",y", zip(row_order, shuffled_labels)))
    write_file("z", format_table(",a,b,c", [(index, *row) for index, row in enumerate(logits)]))

    join_command, by_position_command = ce.get_suggestions("loss z --labels y")
    assert ce.get_values(join_command) == pytest.approx(SAMPLE_LOSS)
    expected_by_position = oracle.compute_mean_loss(logits, shuffled_labels)
    assert ce.get_values(by_position_command) == pytest.approx(expected_by_position)


def test_join_detects_id_mismatch_after_first_batch(ce):
    logits = np.tile(SAMPLE_LOGITS, (10, 1))
    one_hot_labels = np.eye(3)[np.tile(SAMPLE_LABELS, 10)]
    label_rows = [(index, *one_hot_labels[index]) for index in shuffle_last_rows(len(logits))]
    write_file("y", format_table("id,a,b,c", label_rows))
    scores = format_table("id,a,b,c", [(index, *row) for index, row in enumerate(logits)])
    assert ce.get_values("loss --labels y", scores) == pytest.approx(SAMPLE_LOSS)
