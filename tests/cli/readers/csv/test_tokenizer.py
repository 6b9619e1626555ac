"""The CSV tokenizer, compared with Python's csv module."""

import csv
import io

from hypothesis import given
from hypothesis import strategies as st

from ce_cli.readers.csv.tokenizer import TextChunk, tokenize_chunk

cell_texts = st.text(" ,;\"'\n#=[]{}\\ab1é", max_size=6)


@given(st.lists(st.lists(cell_texts, min_size=2, max_size=3), min_size=1, max_size=4))
def test_tokenizer_recovers_the_cells_that_the_csv_module_wrote(rows):
    buffer = io.StringIO()
    csv.writer(buffer).writerows(rows)
    tokens = tokenize_chunk(TextChunk.from_bytes(buffer.getvalue().encode()), ",")
    # The csv module quotes a cell with one of these characters. Other cells are stripped.
    expected = [[cell if set(cell) & set(',"\n') else cell.strip() for cell in row] for row in rows]
    assert [tokens.decode_line(index) for index in range(tokens.line_count)] == expected


def test_unequal_widths_are_detected_when_their_mean_is_an_integer():
    tokens = tokenize_chunk(TextChunk.from_bytes(b"1,2\n3\n4,5,6\n"), ",")
    assert tokens.cell_counts.tolist() == [2, 1, 3]
