import pyarrow as pa
import pytest

from samples import SAMPLE_CLASS_NAMES, SAMPLE_LABELS, SAMPLE_LOGITS, SAMPLE_LOSS

pytestmark = pytest.mark.usefixtures("each_buffer_size")

SCORE_COLUMNS = dict(zip(SAMPLE_CLASS_NAMES, SAMPLE_LOGITS.T))


def test_dictionary_of_string_views_is_read_as_labels(ce):
    categories = pa.array(SAMPLE_CLASS_NAMES, pa.string_view())  # as polars writes them
    labels = pa.DictionaryArray.from_arrays(SAMPLE_LABELS, categories)
    table = pa.table(SCORE_COLUMNS | {"label": labels})
    with pa.ipc.new_file("data.feather", table.schema) as writer:
        writer.write(table)
    assert ce.get_values("loss data.feather") == pytest.approx(SAMPLE_LOSS)


def test_ipc_stream_is_read_from_stdin(ce):
    table = pa.table(SCORE_COLUMNS | {"label": SAMPLE_LABELS})
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table, max_chunksize=3)
    assert ce.get_values("loss", sink.getvalue().to_pybytes()) == pytest.approx(SAMPLE_LOSS)
