"""Behavior that spans formats: compression, truncation, comments, unused fields and ids."""

import bz2
import gzip
import json
import lzma
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from samples import (
    SAMPLE_CLASS_NAMES,
    SAMPLE_CSV,
    SAMPLE_LABELS,
    SAMPLE_LOGITS,
    SAMPLE_LOSS,
    encode_safetensors,
    format_sample_rows,
    write_file,
)

SAMPLE_RECORDS = [
    dict(zip(SAMPLE_CLASS_NAMES, logits)) | {"label": label}
    for logits, label in zip(SAMPLE_LOGITS.tolist(), SAMPLE_LABELS)
]


@pytest.fixture(autouse=True, params=[None, 64, 150])
def each_chunk_size(request, set_buffer_sizes):
    """Runs a test with the default chunk size, and with chunks of a few lines."""
    if request.param:
        set_buffer_sizes(chunk_bytes=request.param)


def format_json_lines(records):
    return "\n".join(map(json.dumps, records))


@pytest.mark.parametrize("row_id", ["##ing", "# 1", "// x", "#"])
@pytest.mark.parametrize("line_end", ["\n", ",\n"])
def test_complete_row_with_a_comment_prefix_is_data(ce, row_id, line_end):
    text = format_sample_rows("r{i},{a},{b},{c},{y}", "id,a,b,c,y", line_end)
    text = text.replace("r0", row_id).replace("r2", row_id)
    assert ce.get_values("loss", text) == pytest.approx(SAMPLE_LOSS)


def test_first_row_with_a_comment_prefix_is_data_without_a_header(ce):
    text = format_sample_rows("r{i},{a},{b},{c},{y}").replace("r0", "##ing")
    assert ce.get_values("loss --label-column last", text) == pytest.approx(SAMPLE_LOSS)


def test_commented_out_row_is_an_error(ce):
    assert "not a comment" in ce.get_error("loss", SAMPLE_CSV.replace("\n-2.5", "\n#-2.5"))


@pytest.mark.parametrize("tokens", ['"x"x', 'x"x"', '""""', '"xxx', ['"He', "x", 'so"', "x"]])
@pytest.mark.parametrize("template", ["{token}\t{cells}\n", "{cells}\t{token}\n"])
def test_unescaped_quotes_in_tsv_do_not_merge_rows(ce, tokens, template):
    rows = format_sample_rows("{a}\t{b}\t{c}\t{y}").splitlines()
    header = template.format(token="token", cells="a\tb\tc\ty")
    body = "".join(template.format(token=token, cells=row) for token, row in zip(tokens, rows))
    result = ce.get_json("loss", header + body * 5)
    assert (result["rows"], result["loss"]) == (20, pytest.approx(SAMPLE_LOSS))


def test_unnamed_index_columns_in_csv_are_not_scores(ce):
    text = format_sample_rows("{i}.5,{i},{a},{b},{c},{y}", ",,a,b,c,y")
    assert ce.get_values("loss", text) == pytest.approx(SAMPLE_LOSS)


def test_unused_nested_fields_of_records_do_not_affect_the_loss(ce):
    records = [
        record | {"boxes": [[1, 2]] * length, "history": [0.5] * length, "meta": {"n": length}}
        for record, length in zip(SAMPLE_RECORDS, (1, 3, 2, 4))
    ] * 5
    assert ce.get_values("loss", format_json_lines(records)) == pytest.approx(SAMPLE_LOSS)
    timestamps = pa.array(range(len(records)), pa.timestamp("ns"))
    pq.write_table(pa.Table.from_pylist(records).append_column("at", timestamps), "data.parquet")
    assert ce.get_values("loss data.parquet") == pytest.approx(SAMPLE_LOSS)


def test_unused_lists_in_a_json_document_do_not_affect_the_loss(ce):
    document = {
        "history": [{"loss": 1}] * 2,
        "logits": SAMPLE_LOGITS.tolist(),
        "labels": SAMPLE_LABELS,
        "lr": [0.1, 0.2],
    }
    assert ce.get_values("loss", json.dumps(document)) == pytest.approx(SAMPLE_LOSS)


@pytest.mark.parametrize("level", [1, 5, 9])
def test_bzip2_is_detected_at_any_compression_level(ce, level):
    compressed = bz2.compress(SAMPLE_CSV.encode(), level)
    assert ce.get_values("loss", compressed) == pytest.approx(SAMPLE_LOSS)


@pytest.mark.parametrize(
    ("content", "format_name"),
    [(lzma.compress(SAMPLE_CSV.encode()), "xz"), (b"\x89HDF\r\n\x1a\n\0", "HDF5")],
    ids=["xz", "HDF5"],
)
def test_error_names_an_unsupported_binary_format(ce, content, format_name):
    message = ce.get_error("loss", content)
    assert format_name in message
    assert "--encoding" not in message


@pytest.mark.parametrize("extension", ["npy", "npz", "safetensors", "parquet", "csv.gz", "csv.zst"])
@pytest.mark.parametrize("fraction", [0.1, 0.5, 0.97])
def test_truncated_file_is_reported_as_truncated(ce, extension, fraction):
    np.save("data.npy", SAMPLE_LOGITS)
    np.savez("data.npz", SAMPLE_LOGITS)
    write_file("data.safetensors", encode_safetensors(logits=SAMPLE_LOGITS.astype("float32")))
    pq.write_table(pa.table({"logits": SAMPLE_LOGITS.tolist()}), "data.parquet")
    write_file("data.csv.gz", gzip.compress(SAMPLE_CSV.encode()))
    write_file("data.csv.zst", pa.compress(SAMPLE_CSV.encode(), "zstd", asbytes=True))
    path = Path(f"data.{extension}")
    content = path.read_bytes()
    path.write_bytes(content[: int(fraction * len(content))])
    assert "truncated" in ce.get_error(f"loss {path} -t 0").lower()


def test_long_integer_ids_and_leading_spaces_are_preserved(ce):
    row_ids = [10**24 + row for row in range(20)]
    text = format_json_lines(
        record | {"id": row_id, "token": " the"}
        for row_id, record in zip(row_ids, SAMPLE_RECORDS * 5)
    )
    actual = [(record["id"], record["token"]) for record in ce.get_json("softmax", text)]
    assert actual == [(str(row_id), " the") for row_id in row_ids]
    ce("log-softmax -o data.parquet", text)
    assert ce.get_json("softmax", ce("log-softmax data.parquet"))[0]["token"] == " the"


def test_id_that_was_escaped_as_a_formula_joins_with_the_original(ce):
    ce("log-softmax -o logits.csv", format_sample_rows("=r{i},{a},{b},{c}", "id,a,b,c"))
    labels = [{"id": f"=r{row}", "y": SAMPLE_LABELS[row]} for row in (3, 1, 0, 2)]
    write_file("labels.jsonl", format_json_lines(labels))
    assert ce.get_values("loss logits.csv --labels labels.jsonl") == pytest.approx(SAMPLE_LOSS)
