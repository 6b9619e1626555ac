"""Output through each writer: exact round trips, escaping of text, and invalid destinations."""

import csv
import io
import json
import os
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import oracle
from samples import SAMPLE_CLASS_NAMES, SAMPLE_CSV, SAMPLE_LOGITS, write_file

FORMULA_IDS = ["=1+1", "@SUM(A1)", "-2+3", "+cmd|x"]  # a spreadsheet would evaluate these
NON_FORMULA_IDS = ["-x7Q", "007", "a|b_{c}$&%#", "\x1b[31m", 'q"\n,', "100%b"]
SPECIAL_IDS = FORMULA_IDS + NON_FORMULA_IDS


@pytest.fixture
def special_csv():
    """A CSV input whose ids and class names need escaping in some output format."""
    buffer = io.StringIO()
    rows = [[row_id, 1.5, 2] for row_id in SPECIAL_IDS]
    csv.writer(buffer).writerows([["id", "=a", "b"], *rows])
    return buffer.getvalue()


def test_machine_readable_formats_contain_identical_values(ce, set_buffer_sizes):
    set_buffer_sizes(chunk_bytes=16)
    for extension in ("npy", "csv", "tsv", "json", "jsonl", "parquet"):
        assert ce(f"softmax -o out.{extension}", SAMPLE_CSV) == ""
    probabilities = np.load("out.npy")
    expected = np.array([oracle.softmax(logits) for logits in SAMPLE_LOGITS], float)
    assert_allclose(probabilities, expected, 1e-13)

    assert_array_equal(np.loadtxt("out.csv", delimiter=",", skiprows=1), probabilities)
    assert_array_equal(np.loadtxt("out.tsv", skiprows=1), probabilities)
    json_records = json.loads(Path("out.json").read_text())
    assert_array_equal([record["softmax"] for record in json_records], probabilities)
    json_lines = Path("out.jsonl").read_text().split()
    assert_array_equal([json.loads(line)["softmax"] for line in json_lines], probabilities)
    parquet_columns = pq.read_table("out.parquet").to_pydict()
    assert parquet_columns == dict(zip(SAMPLE_CLASS_NAMES, probabilities.T.tolist()))


def test_infinity_is_quoted_in_json_and_unquoted_in_csv(ce):
    assert ce.get_json("log-softmax 0 -inf") == [{"log_softmax": [0, "-inf"]}]
    assert ce("loss -t 0 --reduction none", "0,-inf\n-inf,0\n") == "loss\n0.0\ninf\n"


@pytest.mark.parametrize(("format_name", "delimiter"), [("csv", ","), ("tsv", "\t")])
def test_delimited_output_escapes_formulas(ce, special_csv, format_name, delimiter):
    output = ce(f"softmax -f {format_name}", special_csv)
    header, *rows = csv.reader(io.StringIO(output), delimiter=delimiter)
    assert header == ["id", "'=a", "b"]
    assert [row[0] for row in rows] == [f"'{row_id}" for row_id in FORMULA_IDS] + NON_FORMULA_IDS

    write_file("=x.csv", SAMPLE_CSV)
    assert ce(f"loss =x.csv -f {format_name}").splitlines()[1].startswith("'=x.csv")


def test_json_and_parquet_preserve_text(ce, special_csv):
    assert [record["id"] for record in ce.get_json("softmax", special_csv)] == SPECIAL_IDS
    ce("softmax -o out.parquet", special_csv)
    assert pq.read_table("out.parquet")["id"].to_pylist() == SPECIAL_IDS


@pytest.mark.parametrize("command", ["softmax", "eval -t 0 --worst 20"])
def test_tables_escape_control_characters_and_markup(ce, special_csv, command):
    table = ce(f"{command} -f table", special_csv)
    assert "\x1b" not in table
    assert r"\x1b[31m" in table
    assert "007" in table
    assert r"a\|b\_{c}\$\&%#" in ce(f"{command} -f markdown", special_csv)
    assert r"a\textbar{}b\_\{c\}\$\&\%\#" in ce(f"{command} -f latex", special_csv)


def test_error_messages_escape_control_characters(ce):
    assert "\x1b" not in ce.get_error(["softmax", "\x1b[2J.csv"])
    assert "\x1b" not in ce.get_error("loss", "a,b,y\n1,2,\x1bc\n")


def test_error_in_a_late_batch_leaves_the_output_file_unchanged(ce, set_buffer_sizes):
    set_buffer_sizes(chunk_bytes=16)
    write_file("out.csv", "original")
    ce.get_error("softmax -o out.csv", SAMPLE_CSV * 9 + "1,x,2,0\n")
    assert Path("out.csv").read_text() == "original"
    assert os.listdir() == ["out.csv"]


@pytest.mark.parametrize(
    ("options", "phrase"),
    [
        ("-o out.xlsx", "-f"),
        ("-o out.npz", "embeddings"),
        ("-o out.npy -f csv", ".npy"),
        ("-o missing/out.csv", "missing/out.csv"),
    ],
)
def test_invalid_destination_is_rejected_with_its_cause(ce, options, phrase):
    assert phrase in ce.get_error(f"softmax 1 2 {options}")
