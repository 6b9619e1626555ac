"""Delimiters and line ends."""

import pytest

from ce_cli.readers.csv import tokenizer
from ce_cli.readers.csv.dialect import detect_delimiter


@pytest.mark.parametrize(
    ("text", "delimiter"),
    [
        (b"1\tQ0\tA\t1\t2.5 bm25\n1 Q0 B 2 1e-3\tbm25\n", " "),
        (b"1\tQ0\tA\t1\t2.5\tbm25\n", " "),
        (b"q1\t0\td1 1\nq1 0\td2\t0\n", " "),
        (b"q 1\tQ0\tA\t1\t2.5\tbm25\n", "\t"),
        (b"1\t0\t2\t1\n", "\t"),
    ],
)
def test_only_trec_files_are_split_on_any_whitespace(text, delimiter):
    assert detect_delimiter(text) == delimiter


@pytest.mark.parametrize("line_end", [b"\n", b"\r", b"\r\n"])
@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ([b"id,a,b", b"x,0.5,1.5", b"y,0.5,1.5", b"Total,1.0,3.0"], "summary row"),
        ([b"id,a,b", b"x,0.5,1.5", b"\xff,0.5,1.5"], "line 3"),
        ([b"# comment", b'{"logits": [1, 2]}', b"stray", b'{"logits": [1, 2]}'], "line 3"),
        ([b"{", b'"logits":', b"[1 2]}"], "line 3"),
    ],
)
def test_errors_do_not_depend_on_the_line_end(ce, lines, message, line_end):
    assert message in ce.get_error("loss -t 0", line_end.join([*lines, b""]))


@pytest.mark.parametrize("line_end", [b"\n", b"\r", b"\r\n"])
def test_literal_quotes_do_not_merge_rows(line_end):
    data = line_end.join([b'"\t1\t2', b"a\t1\t2", b'"\t1\t2', b"b\t1\t2", b""])
    assert len(tokenizer.find_enclosing_quotes(data, "\t")) == 0


def test_multiline_cell_is_inspected_once(monkeypatch):
    offsets = []
    monkeypatch.setattr(tokenizer, "_is_in_valid_row", lambda _, start, __: offsets.append(start))
    tokenizer.find_enclosing_quotes(b'1,"{\n' + b' ""k"": ""v"",\n' * 9 + b'}"\n', ",")
    assert offsets == [2]
