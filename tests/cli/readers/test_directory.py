"""A directory of part files as one input."""

import json
import os
from pathlib import Path

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

from samples import SAMPLE_LABELS, SAMPLE_LOGITS, SAMPLE_LOSS, write_file
from test_docs import format_json_lines

TABLE = pa.table({"id": list("wxyz"), **dict(zip("abc", SAMPLE_LOGITS.T)), "label": SAMPLE_LABELS})
HEADER = "id,a,b,c,label\n"


def write_arrow_stream(table, path):
    with pa.ipc.new_stream(path, table.schema) as writer:
        writer.write_table(table)


WRITERS = {
    "parquet": pq.write_table,
    "csv": pyarrow.csv.write_csv,
    "json": lambda table, path: write_file(path, format_json_lines(table.to_pylist())),
    "arrow": write_arrow_stream,
}


def write_parts(extension, table=TABLE):
    """Write `table` as Spark does, with empty parts and in an order that is not alphabetical."""
    os.mkdir("parts")
    for name in ("_SUCCESS", ".part-1.crc"):
        write_file(f"parts/{name}", "x")
    for number, part in {
        0: table[:0],
        1: table[:2],
        2: table[2:3],
        3: table[:0],
        10: table[3:],
    }.items():
        WRITERS[extension](part, f"parts/part-{number}.{extension}")


@pytest.mark.parametrize("extension", WRITERS)
def test_parts_are_one_input_in_numerical_order(ce, extension):
    write_parts(extension)
    assert ce.get_values("loss parts") == pytest.approx(SAMPLE_LOSS, 1e-13)
    assert [record["id"] for record in ce.get_json("grad parts/")] == list("wxyz")


@pytest.mark.parametrize("extension", ["parquet", "csv"])
def test_labels_in_another_order_are_joined_from_parts(ce, extension):
    write_parts(extension, TABLE.select(["id", "label"]).take([3, 1, 0, 2]))
    pq.write_table(TABLE.drop_columns("label"), "scores.parquet")
    assert ce.get_values("loss scores.parquet --labels parts") == pytest.approx(SAMPLE_LOSS, 1e-13)


@pytest.mark.parametrize(
    ("name", "text", "phrase"),
    [
        ("part-11.csv", HEADER + "u,1.5,2.5,3.5,0\nv,1.5,x,3.5,0\n", "part-11.csv, line 3"),
        ("part-11.csv", HEADER + "u,1.5,2.5,3.5,7\n", "part-11.csv, line 2"),
        ("part-11.csv", "id,b,a,c,label\nu,1.5,2.5,3.5,0\n", "part-11.csv: the columns are"),
        ("part-11.csv", "id,a,b,label\nu,1.5,2.5,0\n", "part-11.csv: the columns are"),
        ("x-00000-of-00002.csv", HEADER, "complete set of shards"),
        ("_temporary/part-0.csv", HEADER, "_temporary"),
    ],
)
def test_error_names_the_invalid_part(ce, name, text, phrase):
    write_parts("csv")
    Path("parts", name).parent.mkdir(exist_ok=True)
    write_file(f"parts/{name}", text)
    assert phrase in ce.get_error("loss parts")


def test_part_with_another_class_count_is_rejected(ce):
    write_parts("parquet", pa.table({"logits": SAMPLE_LOGITS.tolist(), "label": SAMPLE_LABELS}))
    pq.write_table(pa.table({"logits": [[1.5, 2.5]], "label": [0]}), "parts/part-11.parquet")
    assert "part-11.parquet: the cells of 'logits' differ" in ce.get_error("loss parts")


def test_manifest_of_datasets_selects_the_parts(ce):
    write_parts("arrow")
    write_arrow_stream(TABLE[:1], "parts/cache-1.arrow")
    data_files = [{"filename": f"part-{number}.arrow"} for number in (1, 2, 10)]
    write_file("parts/state.json", json.dumps({"_data_files": data_files}))
    assert ce.get_values("loss parts") == pytest.approx(SAMPLE_LOSS, 1e-13)
    os.remove("parts/part-10.arrow")
    assert "part-10.arrow" in ce.get_error("loss parts")


def test_output_does_not_overwrite_a_part(ce):
    write_parts("csv")
    original = Path("parts/part-10.csv").read_bytes()
    assert "would overwrite" in ce.get_error("softmax parts -o parts/part-10.csv")
    assert Path("parts/part-10.csv").read_bytes() == original
