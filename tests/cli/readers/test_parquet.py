import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from ce_cli.readers.parquet import ParquetReader
from samples import SAMPLE_CLASS_NAMES, SAMPLE_LABELS, SAMPLE_LOGITS, SAMPLE_LOSS, write_file

pytestmark = pytest.mark.usefixtures("each_buffer_size")

SCORE_COLUMNS = dict(zip(SAMPLE_CLASS_NAMES, SAMPLE_LOGITS.T.tolist()))
LABELED_COLUMNS = SCORE_COLUMNS | {"label": SAMPLE_LABELS}
RANGE_INDEX = {"kind": "range", "name": "id", "start": 50, "stop": 58, "step": 2}


def write_pandas_parquet(path, columns, index_entry):
    """Write `columns` with the metadata in which pandas describes its index."""
    metadata = {"pandas": json.dumps({"index_columns": [index_entry]})}
    pq.write_table(pa.table(columns, metadata=metadata), path)


def test_unused_string_column_is_read_only_for_the_sample(ce, monkeypatch):
    repeat_count = 99
    columns = LABELED_COLUMNS | {"text": ["x"] * len(SAMPLE_LABELS)}
    table = pa.table({name: values * repeat_count for name, values in columns.items()})
    pq.write_table(table, "data.parquet")
    text_column = table.column_names.index("text")
    iter_batches = ParquetReader.iter_batches
    text_row_counts = []

    def iter_counted_batches(reader, selected_columns, paths, batch_size):
        for arrays in iter_batches(reader, selected_columns, paths, batch_size):
            if text_column in selected_columns:
                text_row_counts.append(len(arrays[0]))
            yield arrays

    monkeypatch.setattr(ParquetReader, "iter_batches", iter_counted_batches)
    assert ce.get_values("loss data.parquet") == pytest.approx(SAMPLE_LOSS)
    assert 0 < sum(text_row_counts) < repeat_count


def test_pandas_index_column_is_not_a_score(ce):
    write_pandas_parquet("data.parquet", LABELED_COLUMNS | {"t": [0.5, 1.25, -1.5, 2.5]}, "t")
    assert ce.get_values("loss data.parquet") == pytest.approx(SAMPLE_LOSS)


def test_named_range_index_is_a_join_key(ce):
    write_pandas_parquet("logits.parquet", SCORE_COLUMNS, RANGE_INDEX)
    shuffled_lines = [f"{50 + 2 * row},{SAMPLE_LABELS[row]}\n" for row in (2, 0, 3, 1)]
    write_file("labels.csv", "id,y\n" + "".join(shuffled_lines))
    assert ce.get_values("loss logits.parquet --labels labels.csv") == pytest.approx(SAMPLE_LOSS)


def test_unnamed_range_index_is_neither_the_last_column_nor_written(ce):
    write_pandas_parquet("data.parquet", LABELED_COLUMNS, RANGE_INDEX | {"name": None})
    assert ce("softmax data.parquet --label-column last").startswith("fox,owl,elk\n")
