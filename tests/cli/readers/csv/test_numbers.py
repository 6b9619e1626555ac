"""Vectorized number parsing: the path for short integers, and the Arrow path for large chunks."""

import numpy as np
import pytest

import oracle
from ce_cli.readers.csv.numbers import parse_numbers
from ce_cli.readers.csv.tokenizer import TextChunk, tokenize_chunk


def parse_line(line):
    tokens = tokenize_chunk(TextChunk.from_bytes(f"{line}\n".encode()), ",")
    return parse_numbers(tokens.data, tokens.starts, tokens.ends)


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("0,7,10,99,07", [0, 7, 10, 99, 7]),
        ("1,-1,.5,5., 3", [1, -1, 0.5, 5, 3]),
        ("1,100", [1, 100]),
        ("1,,NA", [1, np.nan, np.nan]),
    ],
)
def test_short_cells_parse_to_their_values(line, expected):
    values, invalid_indices = parse_line(line)
    np.testing.assert_array_equal(values, expected)
    assert not len(invalid_indices)


@pytest.mark.parametrize("cell", [":", "/", "1:", "a1"])
def test_characters_adjacent_to_digits_in_ascii_are_invalid(cell):
    _, invalid_indices = parse_line(f"1,{cell}")
    assert invalid_indices.tolist() == [1]


@pytest.mark.parametrize("cell_template", ["{}", " {} ", '"{}"'])
def test_large_chunks_accept_every_number_notation(ce, cell_template):
    cells = ["1e-3", "+.5", "-Inf", "7.", "−2", "tensor(3.)", "0.1234567890123456789"]
    logits = [1e-3, 0.5, -np.inf, 7, -2, 3, 0.1234567890123456789]
    row = ",".join(map(cell_template.format, cells))
    text = "a,b,c,d,e,f,g,y\n" + f"{row},1\n,,NA,,,,,-100\n" * 4000
    expected = oracle.compute_mean_loss([logits], [1])
    assert ce.get_values("loss --columns 1-7", text) == pytest.approx(expected, 1e-13)


@pytest.mark.parametrize("row_count", [3, 30_000])
@pytest.mark.parametrize("cell", ["--1", "-+1", "- 1", "-", "1-", "0x1", "1e", "nan(1)"])
def test_small_and_large_chunks_reject_malformed_numbers(ce, cell, row_count):
    text = "a,b\n" + "-1.5,-2.5\n" * row_count + f"{cell},1.5\n1.5,2.5\n"
    assert f"line {row_count + 2}, column 1" in ce.get_error("loss -t 0", text)
