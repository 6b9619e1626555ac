"""Boundary cases of the vectorized paths for number formatting, JSON and per-class sums."""

import json

import numpy as np
import pytest

from ce_cli.writers.numbers import format_number_lines
from samples import write_file


@pytest.mark.parametrize("width", [1, 2, 3, 7])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_formatted_numbers_of_any_length_round_trip_by_row(width, dtype):
    candidates = np.array([0, 1, -1, 1e-7, 1e20, 0.1, 1 / 3, np.inf, 12.5], dtype)
    for row_count in range(1, 30):
        values = np.random.default_rng(row_count).choice(candidates, (row_count, width))
        lines = format_number_lines(values).decode().split("\n")
        assert lines.pop() == ""
        assert np.array_equal(np.array([line.split(",") for line in lines], dtype), values)


def test_json_lines_output_preserves_ids_that_contain_json_syntax(ce):
    ids = ['a",', 'b",\n  "c', "%b", "[\n  x", "y\n]", "\\"]
    records = [json.dumps({"id": row_id, "logits": [1.5, -2.5]}) for row_id in ids]
    write_file("p.jsonl", "\n".join(records))
    output_lines = ce("softmax p.jsonl -f jsonl").splitlines()
    assert [json.loads(line)["id"] for line in output_lines] == ids


@pytest.mark.parametrize("separator", ["\n", "\r", " "])
def test_last_json_record_needs_no_line_end_at_any_chunk_size(ce, set_buffer_sizes, separator):
    record = '{"logits": [0, 0],\n "label": 1\n}'
    for chunk_bytes in range(9, 70):
        set_buffer_sizes(chunk_bytes)
        result = ce.get_json("loss", separator.join([record] * 12))
        assert (result["rows"], result["loss"]) == (12, pytest.approx(np.log(2), 1e-12))


@pytest.mark.parametrize("class_count", [255, 256, 257, 70_000])
def test_ranks_and_class_sums_do_not_overflow_small_dtypes(ce, set_buffer_sizes, class_count):
    set_buffer_sizes(chunk_bytes=9999, batch_elements=2 * class_count)
    # The logits decrease with the class index, so the 0-based rank of a label equals the label.
    logits = np.tile(-np.arange(class_count) / class_count, (8, 1))
    last_class = class_count - 1
    labels = np.array([last_class, 0, 4, 5, last_class, 0, -100, -100])
    np.savez("p.npz", logits=logits, labels=labels)
    result = ce.get_json("eval p.npz")
    assert result["top_k_accuracy"] == 0.5
    class_sums = result["sums"]["classes"]
    assert class_sums["index"] == [0, 4, 5, last_class]
    assert (class_sums["rows"], class_sums["hits"]) == ([2, 1, 1, 2], [2, 0, 0, 0])
    assert class_sums["predicted"] == [6, 0, 0, 0]
